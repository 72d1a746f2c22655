//! Decides, before any set-up, which suites this job runs, what part of each, and in what order.

mod failed;
mod limits;
mod matching;
mod named;
mod outcome;
mod precedent;
mod shards;
mod skip;
mod when_changed;

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_test_changes::Changes;
use gpu_test_report::Suite;
use gpu_test_runner::{Options, Selection, Work};
use humantime::format_duration;

pub(crate) use self::outcome::check_all_ran;
pub(crate) use self::shards::ShardShare;
pub(crate) use self::skip::{Candidate, Decision, decide, reason_for_skipping_all};
use crate::base::error::Result;
use crate::base::values::Order;
use crate::console::Console;
use crate::repository::changes;
use crate::settings::{Narrowing, RunSettings, SuiteSpec};
use crate::store::{History, SuiteHistory};

/// Why a suite is skipped in a run of some tests.
pub(crate) const NOTHING_SELECTED: &str = "it has none of the selected tests";

pub(crate) const NOTHING_FAILED: &str = "nothing of it failed in that run";

/// A suite, with all that has been decided about it.
pub(crate) struct SelectedSuite<'a> {
    /// The suite's position in the run, and in its results.
    pub(crate) index: usize,
    pub(crate) spec: &'a SuiteSpec,
    pub(crate) history: Option<&'a SuiteHistory>,
    pub(crate) decision: Decision,
    /// `None` unless this job is a shard.
    pub(crate) share: Option<ShardShare>,
    selection: Selection,
    /// Under `--only-failed`, the suite as it has failed.
    pub(crate) failed_run: Option<&'a Suite>,
}

/// Returns one entry for each suite of the run, the skipped ones too.
pub(crate) async fn select<'a>(
    settings: &'a RunSettings,
    history: &'a History,
    console: &Console,
) -> Result<Vec<SelectedSuite<'a>>> {
    let key = |spec: &'a SuiteSpec| (spec.env.platform(), &*spec.name, spec.variant.as_deref());
    let candidate = |spec: &'a SuiteSpec| Candidate {
        rule: &spec.skip_rule,
        verdicts: history.verdicts(
            key(spec),
            spec.config_name().as_deref(),
            Some(spec.job_and_device()),
        ),
    };
    let candidates: Vec<_> = settings.suites.iter().map(candidate).collect();
    let decisions = Box::pin(decide(&candidates, &settings.skipping, console)).await;
    let mut suites = Vec::new();
    for (index, (spec, decision)) in settings.suites.iter().zip(decisions).enumerate() {
        let history = history.suite(key(spec));
        let selection = Selection::default();
        let (share, failed_run) = (None, None);
        suites.push(SelectedSuite { index, spec, history, decision, share, selection, failed_run });
    }
    narrow(settings, &mut suites)?;
    if let Some(shard) = &settings.shard {
        shards::assign(shard, &mut suites);
    }
    Ok(suites)
}

/// Applies `TEST` or `--only-failed`.
fn narrow<'a>(settings: &'a RunSettings, suites: &mut [SelectedSuite<'a>]) -> Result<()> {
    match &*settings.narrowing {
        Narrowing::None => {}
        Narrowing::Named(tests) => {
            let selections = named::assign(tests, &settings.suites, settings.suites_are_included)?;
            for (suite, selection) in suites.iter_mut().zip(selections) {
                if selection.is_all() {
                    suite.decision = Decision::Skipped(NOTHING_SELECTED.into());
                }
                suite.selection = selection;
            }
        }
        Narrowing::Failed(failed) => {
            if !settings.suites_are_chosen {
                failed::check_all_known(failed, &settings.suites)?;
            }
            for suite in suites {
                let runs = failed::runs_of(suite.spec, failed);
                suite.failed_run = runs.first().copied();
                if runs.is_empty() {
                    suite.decision = Decision::Skipped(NOTHING_FAILED.into());
                } else {
                    suite.selection =
                        failed::selection(&runs, &suite.spec.before_setup.runner.work);
                }
            }
        }
    }
    Ok(())
}

/// The changed files, from the repository's root, which `order: likely-failures` runs early. With
/// nothing to compare with, the list is empty.
pub(crate) async fn changed_files(base: Option<&str>, console: &Console) -> Vec<String> {
    match changes::files(base, None, console).await {
        Changes::Known(list) => list.files.into_iter().map(|file| file.path).collect(),
        Changes::Unknown(reason) => {
            console.notice(&format!("No file counts as changed for `order`: {reason}"));
            Vec::new()
        }
    }
}

impl SelectedSuite<'_> {
    /// Sets the order of the tests and this shard's part of them in `options`. Returns whether that
    /// leaves anything to run.
    pub(crate) fn apply(&self, changed_files: &[String], options: &mut Options) -> bool {
        options.durations = self.durations();
        let need_all_gpus = self.history.into_iter().flat_map(SuiteHistory::need_all_gpus);
        options.need_all_gpus = need_all_gpus.map(String::from).collect();
        if self.spec.order == Order::LikelyFailures {
            let failed = self.history.into_iter().flat_map(SuiteHistory::failed_last);
            options.first_tests = failed.map(String::from).collect();
            options.first_files =
                changed_files.iter().map(|path| options.root.join(path)).collect();
        }
        options.selection.clone_from(&self.selection);
        options.selection.replaces_testpaths =
            !self.selection.is_all() && self.spec.is_only_suite() && options.work == Work::Pytest;
        if let Work::Scripts(files) = &mut options.work {
            named::narrow_scripts(files, &options.directory, &mut options.selection);
        }
        let has_share = self.share.as_ref().is_none_or(|share| share.apply(options));
        options.hash_seed =
            self.failed_run.and_then(|it| it.hash_seed).or(options.draw_hash_seed());
        has_share
    }

    /// Sets the limits of `timeout: auto`, and says what they are.
    pub(crate) fn learn_limits(&self, options: &mut Options) -> String {
        limits::learn(self.history, options);
        let Some(most) = options.timeout else {
            return "no time limit yet, since the history has no pass of this suite".into();
        };
        let least =
            options.test_limits.values().min().map(|it| format!("{} to ", format_duration(*it)));
        format!(
            "time limit {}{}, from the history",
            least.unwrap_or_default(),
            format_duration(most)
        )
    }

    /// How long each test took in earlier runs.
    fn durations(&self) -> BTreeMap<String, Duration> {
        let recorded = self.history.into_iter().flat_map(SuiteHistory::durations);
        recorded.map(|(id, seconds)| (id.to_owned(), Duration::from_secs_f64(seconds))).collect()
    }
}
