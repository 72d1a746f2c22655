//! `gpu-test merge`: one verdict and one set of reports for the parts of a run.

mod artifacts;
mod coverage;
mod expected;
mod folders;
mod keeping;
mod verdict;

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use gpu_test_report::{Results, Source};

use self::folders::Inputs;
pub(crate) use self::keeping::is_merged;
use self::verdict::Verdict;
use crate::cancel::Cancel;
use crate::cli::{DEFAULT_OUT, EnvironmentArgs};
use crate::config::Config;
use crate::console::Console;
use crate::environment::Builder;
use crate::failure::{Failure, Fault};
use crate::history::{HistoryArgs, Store};
use crate::plan::Plan;
use crate::upload::stage::{Role, Uploads};
use crate::{checkout, pipeline};

#[derive(Args)]
#[command(mut_group("Settings", |settings| settings.requires("checkout")))]
pub(crate) struct MergeArgs {
    /// Result folders, or folders that hold them one or two levels down
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Where the merged reports go
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    out: PathBuf,
    /// What `plan --json` printed; each of its jobs must have reported
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// The commit that the results must be of [default: the CI job's]
    #[arg(long, value_name = "SHA", value_parser = expected::commit_id)]
    commit: Option<String>,
    /// The configuration [default: gpu-test.yml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Apply this entry of `platforms` to the uploads
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
    /// Set the variables of a JSON object, literally
    #[arg(long, value_name = "TEXT")]
    env_json: Vec<String>,
    /// The interpreter that has coverage.py [default: $PYCMD, then the active environment's]
    #[arg(short, long, value_name = "PY")]
    python: Option<String>,
    /// Changed lines are those since the merge base with this [default: the CI event's base]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    #[command(flatten)]
    history: HistoryArgs,

    /// First check out this CI job's commit, discarding whatever is in its workspace
    #[arg(long, help_heading = "Checkout")]
    checkout: bool,
    #[command(flatten, next_help_heading = "Checkout")]
    checkout_settings: checkout::Settings,

    #[arg(skip)]
    pub(crate) action: Option<ActionInputs>,
}

/// What only the Action has. With no DIR, it merges the run's artifacts.
#[derive(Clone)]
pub(crate) struct ActionInputs {
    /// The plan's text.
    pub(crate) plan: Option<String>,
    /// The folder to work in, entered after the checkout.
    pub(crate) directory: Option<PathBuf>,
}

impl MergeArgs {
    fn plan(&self) -> anyhow::Result<Option<Plan>> {
        let text = self.action.as_ref().and_then(|action| action.plan.as_deref());
        let given = || text.map(|text| Plan::parse(text).context("input `plan`"));
        self.plan.as_deref().map(Plan::read).or_else(given).transpose()
    }

    fn environment(&self) -> EnvironmentArgs {
        EnvironmentArgs {
            config: self.config.clone(),
            platform: self.platform.clone(),
            env_json: self.env_json.clone(),
            ..EnvironmentArgs::default()
        }
    }

    async fn enter(&self, console: &mut Console) -> Result<(), Failure> {
        let folder = self.action.as_ref().and_then(|action| action.directory.as_deref());
        let settings = self.checkout.then_some(&self.checkout_settings);
        pipeline::enter(settings, folder, None, console).await
    }
}

/// Returns the exit code.
pub(crate) async fn main(args: MergeArgs) -> u8 {
    let mut console = Console::new(false);
    let outcome = Box::pin(merge_and_report(&args, &mut console)).await;
    pipeline::announce(outcome, &args.out, &mut console)
}

/// Fails only if there can be no report. All else is done as far as it can be, whatever failed.
async fn merge_and_report(
    args: &MergeArgs,
    console: &mut Console,
) -> Result<(u8, Results), Failure> {
    let infrastructure = |error: anyhow::Error| Failure::of(Fault::Infrastructure, error);
    let cancel = Cancel::listen().map_err(|error| infrastructure(error.into()))?;
    let mut verdict = Verdict::new(cancel.clone());
    verdict.check(cancel.guard(Box::pin(args.enter(console))).await, console);
    let plan = verdict.check(args.plan().map_err(Failure::from), console).flatten();
    let expects_nothing = plan.as_ref().is_some_and(|plan| !plan.run);

    let mut inputs = Inputs::new(&args.out);
    let downloads = tempfile::tempdir().map_err(|error| infrastructure(error.into()))?;
    if args.action.is_some() && args.folders.is_empty() && !expects_nothing {
        let fetching = artifacts::fetch(downloads.path(), &mut inputs, console);
        verdict.check(cancel.guard(Box::pin(fetching)).await, console);
    }
    for folder in &args.folders {
        inputs.add_given(folder, expects_nothing);
    }
    let Inputs { mut parts, plans, problems, .. } = inputs;
    let plans = plan.map_or(plans, |plan| vec![plan]);
    keeping::keep(&mut parts, &plans, &args.out).map_err(infrastructure)?;

    let (mut sources, mut folders, mut mismatches) = (Vec::new(), Vec::new(), problems);
    for part in parts {
        match part.results {
            Ok(results) => {
                let mut source = Source::new(&part.name, results);
                source.origin = part.origin;
                sources.push(source);
                folders.push((part.name, part.folder));
            }
            Err(problem) => mismatches.push(format!("{}: {problem}", part.name)),
        }
    }
    mismatches.extend(expected::commits(args, &plans, &sources).await);
    mismatches.extend(plans.iter().flat_map(|plan| expected::jobs(plan, &sources)));
    let (mut results, used) = verdict.join(sources, &plans, mismatches, console);

    let environment = args.environment();
    let config = verdict.check(environment.load_config().map_err(Failure::from), console);
    let builder = Builder::new(&environment, console).map_err(Failure::from);
    let configured = config.as_ref().zip(verdict.check(builder, console));
    let settings = configured.map(|(config, builder)| {
        Settings::read(args, config, &builder, verdict.is_whole(), console)
    });
    let settings = verdict.check(settings.transpose(), console).flatten();

    let used: Vec<_> = used.into_iter().map(|index| &folders[index]).collect();
    let least = settings.as_ref().and_then(|settings| settings.fail_under);
    let reporting = coverage::report(args, &used, least, &mut results, console);
    verdict.check(cancel.guard(Box::pin(reporting)).await, console);

    // The time of half a suite would be taken for that of all of it.
    let store = settings.as_ref().map(|settings| &settings.store).filter(|_| verdict.is_whole());
    if let Some(store) = store {
        let learning = async {
            let history = store.load(console).await;
            history.annotate(&mut results);
            store.record(&results, console).await;
            Ok(())
        };
        verdict.check(cancel.guard(Box::pin(learning)).await, console);
    }

    let code = verdict.pronounce(&mut results, console);
    gpu_test_report::write_all(&results, &args.out).map_err(|it| infrastructure(it.into()))?;
    let uploads = settings.and_then(|settings| settings.uploads);
    pipeline::deliver((code, results), uploads, None, &args.out, &cancel, console).await
}

/// What `merge` takes from the configuration.
struct Settings<'a> {
    fail_under: Option<f64>,
    store: Store,
    uploads: Option<Uploads<'a>>,
}

impl<'a> Settings<'a> {
    fn read(
        args: &MergeArgs,
        config: &'a Config,
        builder: &Builder<'_>,
        is_whole: bool,
        console: &mut Console,
    ) -> Result<Self, Failure> {
        let whole = config.whole();
        builder.hide_secrets_of(&whole, console);
        let draft = builder.draft(&whole, None)?;
        let least = whole.coverage().pick(|it| it.fail_under.as_ref());
        Ok(Self {
            fail_under: draft.resolver().read(least, crate::coverage::percentage)?,
            store: Store::find(&args.history, config)?,
            uploads: Uploads::plan(&whole, draft, Role::Merge { is_whole })?,
        })
    }
}
