//! Joins the results of several runs, and checks that they fit together.

mod attempts;
mod phrases;
mod redemption;
mod shards;

use indexmap::IndexMap;

use self::phrases::{describe_groups, group_by_value, listed};
use self::shards::{Piece, Shard};
use crate::model::{Outcome, Part, Results, Status, Suite};
use crate::verdict::{Problem, audit, judge};

/// One run to [`merge`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Source {
    /// The name that messages use for the run, such as its folder.
    pub name: String,
    /// The run's results.
    pub results: Results,
    /// A unique id of the run's CI job, if one is known. Only a later attempt of that same job can
    /// then replace the run, so two jobs with the same labels cannot hide each other's results.
    pub origin: Option<String>,
    /// What becomes [`Part::folder`].
    #[doc(hidden)]
    pub folder: Option<String>,
}

impl Source {
    /// Creates a source with no `origin`, which any later run of the same suites replaces.
    pub fn new(name: impl Into<String>, results: Results) -> Self {
        Self { name: name.into(), results, origin: None, folder: None }
    }
}

/// The labels that all shards of one suite share. Merged suites are sorted by this key.
type SuiteKey = [Option<String>; 5];

fn suite_key(suite: &Suite) -> SuiteKey {
    let Suite { job, platform, device, name, variant, .. } = suite;
    [job.clone(), platform.clone(), device.clone(), Some(name.clone()), variant.clone()]
}

/// The result of [`merge`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// The merged results. Their `reason` lists the mismatches and the failures.
    pub results: Results,
    /// The indices of the sources that were merged. The others were duplicates, or were replaced by
    /// a later run.
    pub used: Vec<usize>,
    /// Why the sources do not make one complete run, such as a missing shard. Any mismatch makes
    /// the merged status `Failed`.
    pub mismatches: Vec<String>,
    /// A line for each part that did not pass.
    pub failures: Vec<String>,
}

/// Joins the shards of each suite into one suite, and lists all other suites side by side.
///
/// A run replaces a run of the same suites and shard that ended before it began. If the later run
/// lacks a test that the earlier one had, or skips one that failed, that is a mismatch. The order of
/// the sources does not matter. Coverage is left out, since percentages cannot be added.
///
/// ```
/// use gpu_test_report::{Outcome, Results, Source, Status, Suite, Test, merge};
///
/// let mut suite = Suite::new("unit");
/// suite.status = Status::Passed;
/// suite.shard = Some("1/2".into());
/// suite.tests.push(Test::new("test_gemm.py::test_scale", Outcome::Passed));
/// let mut results = Results::new(Status::Passed);
/// results.suites.push(suite);
///
/// let merged = merge(vec![Source::new("first", results)]);
/// assert_eq!(merged.results.status, Status::Failed);
/// assert_eq!(merged.mismatches, ["suite `unit`: shard 2/2 is missing"]);
/// ```
pub fn merge(mut sources: Vec<Source>) -> Merged {
    sources.iter_mut().flat_map(|source| &mut source.results.suites).for_each(audit);
    let mut whole = Results::new(Status::default());
    let mut mismatches = Vec::new();
    let commits = sources.iter().map(|run| (run.results.commit.as_deref(), &run.name[..]));
    let commits = group_by_value(commits);
    match &commits[..] {
        [] => mismatches.push("there are no results to merge".into()),
        [(commit, _)] => whole.commit = commit.map(String::from),
        _ => {
            let groups =
                describe_groups(&commits, |id| format!("{:.12}", id.unwrap_or("no commit")));
            mismatches.push(format!("the results are of different commits: {groups}"));
        }
    }

    let is_current = attempts::current(&sources);
    let unredeemed = redemption::unredeemed(&sources, &is_current);
    let other_requests = attempts::other_requests(&sources, &is_current);
    let (mut sources, replaced): (Vec<_>, Vec<_>) =
        sources.into_iter().enumerate().partition(|(index, _)| is_current[*index]);
    let replaced: Vec<_> = replaced.into_iter().map(|(_, source)| source).collect();
    sources.sort_by_cached_key(|(_, source)| {
        let first = source.results.suites.first();
        let shard = first.and_then(|suite| Shard::of(suite).ok());
        (first.map(suite_key), shard, source.name.clone())
    });
    let used = sources.iter().map(|(index, _)| *index).collect();

    let mut failures = Vec::new();
    let mut suites = IndexMap::<_, Vec<_>>::new();
    for (_, Source { name, mut results, folder, .. }) in sources {
        failures.extend(failure(&name, &results));
        add_part(&mut whole, &name, folder, &mut results);
        for suite in results.suites {
            let pieces = suites.entry(suite_key(&suite)).or_default();
            pieces.push(Piece { source: name.clone(), suite });
        }
    }
    whole.suites =
        suites.into_values().map(|pieces| shards::join(pieces, &mut mismatches)).collect();
    let lost = attempts::lost(&replaced, &whole.suites);
    // A run of other tests is no re-run, so it goes without saying that it has redeemed nothing.
    mismatches.extend(
        [lost, unredeemed, other_requests]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_default(),
    );
    if mismatches.is_empty() && failures.is_empty() && whole.tests().next().is_some() {
        let unrun = whole.named_tests.iter().filter(|(_, has_run)| !**has_run);
        mismatches.extend(unrun.map(|(name, _)| format!("no shard has `{name}`")));
    }

    let problems = mismatches.iter().map(|mismatch| Problem::new(Status::Failed, mismatch));
    let problems: Vec<_> = problems.chain(failures.iter().cloned()).collect();
    let failures = failures.into_iter().filter_map(|failure| failure.reason).collect();
    Merged { results: judge(whole, &problems), used, mismatches, failures }
}

/// Describes why a run did not pass, if it did not. Checks the suites and errors too, and does not
/// rely on the run's own status.
fn failure(source: &str, results: &Results) -> Option<Problem> {
    let has_red_suite = results.suites.iter().any(|suite| !suite.status.is_green());
    let what = match results.status {
        Status::Error => "ended in an error",
        Status::Cancelled => "was cancelled",
        Status::Failed => "failed",
        Status::Passed if results.suites.is_empty() => "has no suites",
        _ if has_red_suite => "has a suite that did not pass",
        _ if !results.errors.is_empty() => "has an error",
        _ => return None,
    };
    let label = label(results).filter(|_| results.parts.is_empty());
    let who = label.map_or_else(|| source.into(), |label| format!("{label} in {source}"));
    let why = results.reason.as_deref().and_then(|reason| reason.lines().next());
    let why = why.map(|why| format!(": {why}")).unwrap_or_default();
    let problem = Problem::new(Status::Failed, format!("{who} {what}{why}"));
    Some(Problem { is_shown_by_suite: has_red_suite && results.errors.is_empty(), ..problem })
}

/// Names a run by its suites, labels and shard, such as `unit, qa (cuda) 1/4`.
fn label(results: &Results) -> Option<String> {
    let first = results.suites.first()?;
    let mut names: Vec<_> = results.suites.iter().map(|suite| &suite.name).collect();
    names.dedup();
    let mut labelled = Suite::new(listed(&names, names.len()));
    labelled.job.clone_from(&first.job);
    labelled.platform.clone_from(&first.platform);
    labelled.device.clone_from(&first.device);
    let shard = first.shard.as_ref().map(|shard| format!(" {shard}")).unwrap_or_default();
    Some(labelled.title() + &shard)
}

/// Adds `run` to the parts of `whole`, and makes its times relative to the start of the run instead
/// of the start of each suite.
fn add_part(whole: &mut Results, source: &str, folder: Option<String>, run: &mut Results) {
    let base = whole.parts.len();
    if run.parts.is_empty() {
        let gpus = run.suites.iter().map(|suite| &suite.gpus).max_by_key(|gpus| gpus.len());
        let mut gpus = gpus.cloned().unwrap_or_default();
        for gpu in &mut gpus {
            let all = run.suites.iter().flat_map(|suite| &suite.gpus);
            let mut same =
                all.filter(|it| (&it.uuid, &it.visible_as) == (&gpu.uuid, &gpu.visible_as));
            gpu.fault = same.find_map(|it| it.fault.clone());
        }
        whole.parts.push(Part {
            name: label(run).unwrap_or_else(|| source.into()),
            folder,
            status: run.status,
            started: run.started,
            duration: run.duration,
            gpus,
        });
    }
    whole.parts.append(&mut run.parts);
    whole.started = whole.started.into_iter().chain(run.started).reduce(f64::min);
    whole.base = whole.base.take().or(run.base.take());
    run.warnings.retain(|warning| !whole.warnings.contains(warning));
    whole.warnings.append(&mut run.warnings);
    for (name, has_run) in std::mem::take(&mut run.named_tests) {
        *whole.named_tests.entry(name).or_default() |= has_run;
    }
    whole.attempt = whole.attempt.max(run.attempt);
    // Use the longest part. The time from first start to last end would include the hours that
    // passed before someone asked for a re-run.
    whole.duration = whole.duration.max(run.duration);

    let renumber = |part: &mut Option<usize>| *part = Some(base.saturating_add(part.unwrap_or(0)));
    for step in &mut run.steps {
        renumber(&mut step.part);
    }
    whole.steps.append(&mut run.steps);
    for suite in &mut run.suites {
        let shift = std::mem::take(&mut suite.start);
        for worker in &mut suite.workers {
            worker.start += shift;
            worker.number_in_part.get_or_insert(worker.number);
            renumber(&mut worker.part);
        }
        for test in suite.tests.iter_mut().filter(|it| it.outcome != Outcome::Passed || it.flaky) {
            renumber(&mut test.part);
        }
        for attempt in shards::attempts(&mut suite.tests) {
            attempt.start = attempt.start.map(|start| start + shift);
        }
    }
}
