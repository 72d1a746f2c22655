//! The order of a run's stages, and the state that they share. Start reading at [`run`].

mod finish;
mod gpu_claims;
mod problems;
mod record;
mod requirements;
mod resuming;
mod running;
mod suite_observer;
mod suite_queue;
mod suite_run;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use gpu_test_env::Environment;
use gpu_test_report::{Record, Results, Status};
use tokio::time::timeout;

pub(crate) use self::finish::{Finished, announce, tell_host};
pub(crate) use self::problems::Problems;
use self::record::RunRecord;
use crate::base::error::Result;
use crate::base::values::Order;
use crate::context::Context;
use crate::environment::{EnvBuilder, Gpus};
use crate::repository::Tree;
use crate::settings::{RunEnvironments, RunSettings, RunSpec};
use crate::stages::cache::Caches;
use crate::stages::compare;
use crate::stages::coverage::{self, Measurements};
use crate::stages::execute::RunGpus;
use crate::stages::resume::{Earlier, ProgressArtifacts};
use crate::stages::select::{self, SelectedSuite};
use crate::stages::setup::{StepResources, StepRunner};
use crate::stages::upload::{ResultsKind, Uploads};
use crate::store::results_dir::SETUP_LOG;
use crate::store::{CardLocks, Failures, History, HistoryStore, LogFile, Plan};
use crate::{host, repository};

/// How long git gets to name the commit of a run that is cancelled already, or past its deadline.
const COMMIT_GRACE: Duration = Duration::from_secs(1);

/// How long a cancelled run may take to save its results for a later attempt.
const SAVE_GRACE: Duration = Duration::from_secs(2);

/// How long a run waits for git to find the commit that its failures are compared with.
const BASE_LIMIT: Duration = Duration::from_secs(20);

type SuiteRef<'a> = &'a SelectedSuite<'a>;

/// What all suites of a run share, once it is known which of them run. Each part keeps its own state
/// private, and takes `&self`.
struct Run<'a> {
    settings: &'a RunSettings,
    context: &'a Context,
    record: &'a RunRecord,
    suites: Vec<SelectedSuite<'a>>,
    /// The changed files, if a suite's `order` needs them.
    changed_files: Vec<String>,
    builder: EnvBuilder<'a>,
    gpus: RunGpus,
    /// The GPUs that each suite has seen first, by its index.
    first_gpus: RefCell<HashMap<usize, Gpus>>,
    locks: CardLocks,
    measurements: &'a Measurements,
    /// What the steps before all suites have, once it is known that any suite runs.
    shared: OnceCell<StepResources>,
    /// The run that this one resumes.
    earlier: Option<Earlier>,
    /// The project's files, unless a step may have changed them since they were read.
    tree: RefCell<Option<Tree>>,
    own_files: Vec<&'a Path>,
}

impl Run<'_> {
    /// The suites that have no verdict yet, in order.
    fn pending(&self) -> impl Iterator<Item = &SelectedSuite<'_>> {
        self.suites.iter().filter(|suite| self.record.is_pending(suite.index))
    }

    /// The files as the latest steps, or a suite with `resume: false`, have left them. What other tests write
    /// does not count.
    async fn tree(&self) -> Tree {
        let known = self.tree.borrow().clone();
        let tree = if let Some(tree) = known { tree } else { Tree::read(&self.own_files).await };
        self.tree.borrow_mut().insert(tree).clone()
    }

    fn forget_tree(&self) {
        self.tree.take();
    }
}

/// The work that follows the tests. It is gathered on the way, since it is due even if a stage fails.
#[derive(Default)]
struct AfterTests {
    measurements: Measurements,
    uploads: Option<Uploads>,
    /// These are saved only if the run passes.
    caches: Option<Caches>,
    progress: Option<ProgressArtifacts>,
    history: History,
}

/// What a run has found before it takes over its results folder.
struct Start {
    commit: Option<String>,
    tree: Option<Tree>,
    earlier: Option<Earlier>,
    environments: Result<RunEnvironments>,
}

/// Runs the suites of `spec`, and writes and uploads the reports. If `spec` is an error, the reports
/// say so. This fails only if no report can be written to `out`. `resumed` is the folder of `--resume`,
/// and `failures` are those of `--only-failed`.
pub(crate) async fn run(
    spec: Result<RunSpec>,
    out: &Path,
    resumed: Option<&Path>,
    failures: Option<Failures>,
    context: &Context,
) -> Result<Finished> {
    let mut results = Results::new(Status::Cancelled);
    let commit = context.with_grace(COMMIT_GRACE, repository::commit()).await.flatten();
    let mut tree = None;
    if let Ok(spec) = &spec {
        tree = context.bounded(Tree::read(&spec.own_files()).map(Ok)).await.ok();
    }
    let earlier = resumed.map(|folder| (Earlier::read(folder), folder.display().to_string()));
    results.commit.clone_from(&commit);
    let started = SystemTime::now() - context.console.start().elapsed();
    // Whole microseconds come back from JSON unchanged, and the history knows a run by this time.
    let seconds = |time: Duration| (time.as_secs_f64() * 1e6).round() / 1e6;
    results.started = started.duration_since(UNIX_EPOCH).ok().map(seconds);
    results.attempt = host::attempt();
    results.ci_job = host::job().and_then(|job| job.run.job.clone());
    let is_clean = tree.as_ref().is_some_and(|tree| tree.is_clean);
    let spec = spec.map(|spec| {
        let environments = spec.environments(Environment::inherited(), &context.console);
        results.suites.extend(spec.result_entries(is_clean));
        if let Ok(environments) = &environments {
            environments.describe_overrides(&mut results.suites, &context.console);
        }
        (spec, environments)
    });
    // What has gone wrong first may be why the folder cannot be written.
    let show_first =
        |_: &_| spec.as_ref().err().into_iter().for_each(|it| context.console.error(it));
    let record = RunRecord::create(out, results, context).inspect_err(show_first)?;
    failures.iter().try_for_each(|failures| failures.keep_in(record.out()))?;
    let earlier = match earlier {
        Some((earlier, name)) => resuming::accept(earlier, &name, &record, &context.console)?,
        None => None,
    };
    let (spec, environments) = match spec {
        Ok(both) => both,
        Err(failure) => {
            record.stop(&failure);
            return record.finish(None);
        }
    };

    let mut after = AfterTests::default();
    let store = HistoryStore::open(&spec.history);
    let stages = run_stages(
        &spec,
        Start { commit, tree, earlier, environments },
        &store,
        &record,
        &mut after,
        context,
    );
    if let Err(failure) = Box::pin(stages).await {
        after.measurements.stop(|index| record.is_pending(index));
        record.stop(&failure);
    }
    if let Some(conclusion) = after.measurements.report(record.out(), spec.is_part(), context).await
    {
        record.set_coverage(conclusion);
    }
    compare_with_base(&record, &after.history, spec.base(), context).await;

    // The history comes last, since a required upload may still fail the run.
    let finished =
        record.finish(after.uploads.as_ref())?.upload(after.uploads, after.caches, context).await?;
    if let Some(progress) = &after.progress {
        // A part's results are uploaded anyway.
        let last_step = async {
            match finished.results.status {
                Status::Passed | Status::Skipped => progress.discard().await,
                _ if spec.is_part() => {}
                _ => progress.save_last(out, &context.console).await,
            }
        };
        context.with_grace_after_signal(SAVE_GRACE, last_step).await;
    }
    if spec.records_history() {
        store.record(&finished.results, true, context).await;
    }
    Ok(finished)
}

async fn compare_with_base(
    record: &RunRecord,
    history: &History,
    base: Option<&str>,
    context: &Context,
) {
    record.with_results(compare::sign_failures);
    if record.with_results(|results| compare::needs_base(results, history)) {
        let finding = timeout(BASE_LIMIT, repository::changes::base_commit(base, &context.console));
        if let Ok(Ok(Ok(commit))) = context.cancellable(finding.map(Ok)).await {
            record.with_results(|results| compare::label(results, history, &commit));
        }
    }
    record.with_results(|results| compare::name_changed_packages(results, history));
}

/// Everything from resolving the settings to the last suite. An error is what kept the remaining suites
/// from running; the failure of a suite's tests goes to `record` instead.
async fn run_stages(
    spec: &RunSpec,
    Start { commit, tree, earlier, environments }: Start,
    store: &HistoryStore,
    record: &RunRecord,
    after: &mut AfterTests,
    context: &Context,
) -> Result<()> {
    let console = &context.console;
    let environments = environments?;
    after.uploads = Uploads::new(&environments.whole, ResultsKind::of_run(spec))?;
    let settings = &RunSettings::resolve(spec, environments)?;
    for measured in settings.suites.iter().filter_map(|suite| suite.before_setup.coverage.as_ref())
    {
        coverage::check_folder(record.out(), measured)?;
    }
    after.measurements.expect(settings);

    context.set_deadline(settings.deadline);
    let loading = async {
        match &settings.plan {
            Some(source) => Plan::load(source)?.history(commit.as_deref()).await,
            None if spec.is_part() => Ok(store.load_for_shard(console).await),
            None => Ok(store.load(console).await),
        }
    };
    after.history = context.bounded(loading).await?;
    let has_steps = settings.setup_script.is_some() || settings.env.has_steps();
    let mut run = Run {
        settings,
        context,
        record,
        suites: context.bounded(select::select(settings, &after.history, console)).await?,
        changed_files: Vec::new(),
        builder: EnvBuilder::new(&settings.env, console),
        gpus: RunGpus::default(),
        first_gpus: RefCell::default(),
        locks: CardLocks::default(),
        measurements: &after.measurements,
        shared: OnceCell::new(),
        earlier,
        tree: tree.filter(|_| !has_steps && settings.caches.is_empty()).into(),
        own_files: spec.own_files(),
    };
    end_suites_not_run_here(&run);
    run.pending().try_for_each(|suite| suite.spec.check_arguments())?;
    if run.pending().any(|suite| suite.spec.order == Order::LikelyFailures) {
        let finding = select::changed_files(settings.skipping.base.as_deref(), console);
        run.changed_files = context.bounded(finding.map(Ok)).await?;
    }
    let labels = settings.resume_labels.as_deref().filter(|_| run.pending().next().is_some());
    after.progress = labels.and_then(|labels| ProgressArtifacts::detect(labels, console));
    if let Some(progress) = after.progress.as_ref().filter(|_| run.earlier.is_none())
        && let Some(earlier) = context.bounded(progress.fetch().map(Ok)).await?
    {
        run.earlier = resuming::accept(earlier, "the earlier attempt", record, console)?;
    }
    let postponed = context.bounded(requirements::check_before_setup(&run)).await?;
    if run.pending().next().is_none() {
        record.check_selection(settings);
        return Ok(());
    }

    let shared = StepResources::new()?;
    let shared = run.shared.get_or_init(|| shared);
    after.caches = context.bounded(Caches::open(&settings.caches, None, console).map(Ok)).await?;
    if let Some(caches) = &mut after.caches {
        context.bounded(caches.restore(console).map(Ok)).await?;
    }
    let saving = async {
        match &after.progress {
            Some(progress) => progress.keep_saving(record.out().path(), console).await,
            None => std::future::pending().await,
        }
    };
    let mut outcome = tokio::select! {
        outcome = Box::pin(set_up_and_test(&run, shared, &postponed)) => outcome,
        never = Box::pin(saving) => match never {},
    };
    if outcome.is_ok() {
        record.check_selection(settings);
    }
    if let Some(uploads) = &mut after.uploads {
        // The uploads' settings may use what set-up has exported. After a failure nothing is activated
        // for them, since that may be what failed.
        let mut env = run.builder.without_activation(&settings.env);
        if outcome.is_ok() {
            let activating = run.builder.build(&settings.env, None, &shared.temp);
            env = context.bounded(activating).await.or(env);
        }
        if let Ok(env) = env {
            outcome = outcome.and(uploads.use_variables(env));
        }
    }
    shared.stop_servers().await;
    outcome
}

/// Ends the suites that are skipped or that other shards run, so that they cost no set-up.
fn end_suites_not_run_here(run: &Run<'_>) {
    let console = &run.context.console;
    for suite in &run.suites {
        suite.decision.log_match(&suite.spec.skip_rule, console);
    }
    for suite in &run.suites {
        if let Some(reason) = suite.decision.skip_reason() {
            run.record.skip(suite, reason);
        }
    }
    for suite in run.pending() {
        let Some(share) = &suite.share else { continue };
        let Some((split, description)) = share.division() else { continue };
        console.notice(&format!("Suite {}: {description}", suite.spec.title));
        run.record.add(suite, Record::Split(split));
        if share.is_empty() {
            run.record.end_with_nothing_to_run(suite);
        }
    }
}

/// `postponed` are the suites whose GPUs could not be checked before set-up.
async fn set_up_and_test(
    run: &Run<'_>,
    shared: &StepResources,
    postponed: &[SuiteRef<'_>],
) -> Result<()> {
    let Run { settings, context, builder, .. } = run;
    let steps = StepRunner::new(context, builder, LogFile::new(run.record.out(), SETUP_LOG));
    steps.begin(settings.setup_script.as_deref(), &settings.env, shared).await?;
    context.bounded(requirements::check_postponed(run, postponed, &shared.temp)).await?;
    if run.pending().next().is_some() {
        steps.run_steps(&settings.env, shared).await?;
    }
    context.bounded(requirements::check_ready_suites(run, &shared.temp)).await?;
    suite_queue::run_all(run, &steps).await
}
