//! `gpu-test merge`: one verdict and one set of reports for the parts of a run.

mod archive;
mod artifacts;
mod coverage;
mod expected;
mod folders;
mod verdict;

use std::rc::Rc;

use futures_util::FutureExt;
use gpu_test_env::Environment;
use gpu_test_report::Source;

use self::folders::Inputs;
use self::verdict::Verdict;
use crate::base::error::{Fault, OrFail, Result};
use crate::cli::{EnvironmentFlags, MergeArgs};
use crate::console::Console;
use crate::context::Context;
use crate::host;
use crate::pipeline::Finished;
use crate::settings::{EnvSpec, HistoryLocation, JsonOverrides, PlanSource, load_config};
use crate::stages::checkout;
use crate::stages::upload::{ResultsKind, Uploads};
use crate::store::{History, HistoryStore, Plan, ResultsFolder};

/// Returns the exit code.
pub(super) async fn main(args: &MergeArgs) -> u8 {
    let merging = async |context: &Context| merge(args, context).await;
    super::with_reports(merging, &args.out, Console::new(false)).await
}

/// Fails only if no report can be written. After any other failure it goes on as far as it can.
async fn merge(args: &MergeArgs, context: &Context) -> Result<Finished> {
    let console = &context.console;
    let mut verdict = Verdict::new(context);
    verdict.run(checkout::enter(&args.project, None, console)).await;
    let plan = PlanSource::new(args.plan.as_ref(), args.plan_text.as_ref());
    let plan = plan.and_then(|source| verdict.check(Plan::load(&source)));
    let expects_nothing = plan.as_ref().is_some_and(|plan| !plan.run);

    let mut inputs = Inputs::new(&args.out);
    for folder in &args.folders {
        inputs.add_given(folder, expects_nothing);
    }
    let out = Rc::new(ResultsFolder::open(&args.out, Fault::Infrastructure, console)?);
    archive::take_over(&inputs.parts, &out)?;
    let downloads = tempfile::tempdir().or_fail(Fault::Infrastructure)?;
    if args.is_action && args.folders.is_empty() && !expects_nothing {
        verdict.run(artifacts::download(downloads.path(), &mut inputs, console)).await;
    }
    inputs.keep_earlier_problems(&args.folders);
    let Inputs { mut parts, plans, problems: mut mismatches, .. } = inputs;
    let plans = plan.map_or(plans, |plan| vec![plan]);
    archive::copy_parts(&mut parts, &plans, &mismatches, &out)?;

    let mut sources = Vec::new();
    let mut folders = Vec::new();
    let mut uploads_left = Vec::new();
    for part in parts {
        match part.results {
            Ok(results) => {
                uploads_left.push(results.uploads_left_to_merge.clone());
                let mut source = Source::new(&part.name, results);
                source.origin = part.origin;
                source.folder = part.folder.file_name().map(|name| name.to_string_lossy().into());
                folders.push(coverage::Part::new(part.name, part.folder, &source.results));
                sources.push(source);
            }
            Err(problem) => mismatches.push(format!("{}: {problem}", part.name)),
        }
    }
    mismatches.extend(expected::wrong_commits(args, &plans, &sources).await);
    mismatches.extend(plans.iter().flat_map(|plan| expected::missing_jobs(plan, &sources)));
    let (mut results, used) = verdict.join(sources, &plans, mismatches);
    let mut settings = verdict.check(MergeSettings::resolve(args, verdict.is_whole(), console));

    if let Some(MergeSettings { env, uploads, .. }) = &mut settings {
        let left = used.iter().flat_map(|&index| &uploads_left[index]);
        verdict.check(Uploads::require_left_to_merge(uploads.as_mut(), left));
        for &index in &used {
            folders[index].find_variables(env, console);
        }
    }
    let used: Vec<_> = used.into_iter().map(|index| &folders[index]).collect();
    let fail_under = settings.as_ref().and_then(|settings| settings.fail_under);
    let is_whole = verdict.is_whole();
    let reporting =
        coverage::report(args, &out, &used, fail_under, is_whole, &mut results, console);
    verdict.run(reporting).await;

    let (history, uploads) = settings.map(|settings| (settings.history, settings.uploads)).unzip();
    if let Some(history) = history.as_ref().filter(|_| is_whole) {
        let annotate = |earlier: History| earlier.annotate(&mut results);
        verdict.run(history.load(console).map(annotate).map(Ok)).await;
    }
    let finished = verdict.finish(results, out)?;
    let finished = finished.upload(uploads.flatten(), None, context).await?;
    if let Some(history) = history {
        history.record(&finished.results, is_whole, context).await;
    }
    Ok(finished)
}

/// What `merge` takes from the configuration.
struct MergeSettings {
    env: EnvSpec,
    fail_under: Option<f64>,
    history: HistoryStore,
    uploads: Option<Uploads>,
}

impl MergeSettings {
    fn resolve(args: &MergeArgs, is_whole: bool, console: &Console) -> Result<Self> {
        let flags = EnvironmentFlags {
            config: args.config.clone(),
            platform: args.platform.clone(),
            env_json: args.env_json.clone(),
            ..EnvironmentFlags::default()
        };
        // The secrets must be masked in the parts' errors even if the file cannot be read.
        JsonOverrides::read(&flags, console)?;
        let config = load_config(&flags)?;
        if host::job().is_some() && !config.path.exists() {
            console.notice("There is no gpu-test.yml here. If the jobs' has `upload` or `history`, check it out in this job too.");
        }
        let whole = EnvSpec::new(&flags, config.clone(), Environment::inherited(), console)?;
        Ok(Self {
            fail_under: whole.coverage_threshold(whole.before_setup()?)?,
            history: HistoryStore::open(&HistoryLocation::resolve(&args.history, &config)?),
            uploads: Uploads::new(&whole, ResultsKind::Merged { is_whole })?,
            env: whole,
        })
    }
}
