//! Runs the test once, after some others, and says whether it fails as it did.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use gpu_test_report::{Attempt, Cause, FailureKey, Status, Test, elapsed, one_line};
use gpu_test_runner::{Event, Isolation, Options, Selection, Trials};

use super::evidence::Evidence;
use super::files::WrittenFiles;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::console::MaskedIds;
use crate::context::Context;
use crate::repository::Sources;

pub(super) struct TrialRunner<'a> {
    pub(super) files: WrittenFiles<'a>,
    /// How the test ended alone, if it neither passed nor failed as it did.
    pub(super) alone: Option<String>,
    /// What has ended the search, other than its budget.
    pub(super) error: Option<Failure>,
    evidence: &'a Evidence<'a>,
    context: &'a Context,
    trials: Trials,
    replaces_testpaths: bool,
    end: Option<Instant>,
    count: usize,
}

impl<'a> TrialRunner<'a> {
    pub(super) fn new(
        mut options: Options,
        evidence: &'a Evidence<'a>,
        files: WrittenFiles<'a>,
        budget: Option<Duration>,
        context: &'a Context,
    ) -> Result<Self> {
        options.workers = Some(NonZeroUsize::MIN);
        options.isolation = Isolation::None;
        options.retries = 0;
        options.deadline = None;
        options.terminal = None;
        options.first_tests.clear();
        options.quarantine.clear();
        options.pytest_args.push("--maxfail=0".into());
        if evidence.failure.cause == Some(Cause::Timeout) && options.timeout.is_none() {
            options.timeout = Duration::try_from_secs_f64(evidence.failure.duration).ok();
        }
        let replaces_testpaths = options.selection.replaces_testpaths;
        let trials = Trials::new(options).or_fail(Fault::Infrastructure)?;
        let end = budget.map(|budget| Instant::now() + budget);
        Ok(Self {
            files,
            alone: None,
            error: None,
            evidence,
            context,
            trials,
            replaces_testpaths,
            end,
            count: 0,
        })
    }

    /// `before` has ids of tests, and of files to import. Returns `None` if no more can be run.
    pub(super) async fn try_after(&mut self, before: &[String]) -> Option<bool> {
        let start = Instant::now();
        let results = self.run(before).await;
        self.files.after_trial().await;
        let results = results.map_err(|failure| self.error = Some(failure)).ok()??;

        let attempts = || results.iter().flat_map(Test::attempts);
        let fails = attempts().any(|attempt| self.is_same_failure(attempt));
        let other =
            attempts().find_map(|it| Some(format!("{}: {}", it.outcome, it.message.as_ref()?)));
        let other = other.or(results.is_empty().then(|| "it was not collected".into()));
        let other = other
            .filter(|_| !fails)
            .map(|text| one_line(text.lines().next().unwrap_or_default(), 200));
        if before.is_empty() {
            self.alone.clone_from(&other);
        }
        self.count += 1;
        let company = match before {
            [] => "alone".into(),
            [one] => format!("after {one}"),
            many => format!("after {} others", many.len()),
        };
        let outcome = other.unwrap_or_else(|| if fails { "fails" } else { "passes" }.into());
        let time = elapsed(start.elapsed().as_secs_f64());
        self.context
            .console
            .notice(&format!("Trial {}, {company}: {outcome} ({time})", self.count));
        Some(fails)
    }

    pub(super) async fn close(self) {
        self.trials.close().await;
    }

    /// Returns the test's results, of which a script may give several, or `None` if time has run out.
    async fn run(&mut self, before: &[String]) -> Result<Option<Vec<Test>>> {
        let (id, console) = (&self.evidence.test.id, &self.context.console);
        let all = || before.iter().chain([id]).map(|id| selectable(id).to_owned());
        let selection = Selection {
            only: all().collect(),
            sequence: all().filter(|id| id.contains("::")).collect(),
            replaces_testpaths: self.replaces_testpaths,
            ..Selection::default()
        };
        let out_of_time = async {
            match self.end {
                Some(end) => tokio::time::sleep_until(end.into()).await,
                None => std::future::pending().await,
            }
        };
        let cancel = async {
            tokio::select! {
                reason = self.context.cancel.clone().wait() => reason,
                () = out_of_time => "the budget is used up".into(),
            }
        };
        let mut results = Vec::new();
        let (mut ids, mut sources) = (MaskedIds::default(), Sources::default());
        let on_event = |event| match event {
            Event::Secret(secret) => console.add_secret(&secret),
            Event::Finished(mut test) => {
                ids.mask(&mut test.id, console);
                if test.id == *id {
                    test.edit_text(|text| console.mask_in_place(text));
                    sources.sign(&mut test);
                    results.push(*test);
                }
            }
            _ => {}
        };
        let summary =
            self.trials.run(selection, cancel, on_event).await.or_fail(Fault::Infrastructure)?;
        match summary.status {
            Status::Cancelled => Ok(None),
            Status::Error => Err(Failure {
                hint: summary.hint,
                ..Failure::usage(summary.reason.unwrap_or_default())
            }),
            _ => Ok(Some(results)),
        }
    }

    fn is_same_failure(&self, attempt: &Attempt) -> bool {
        let failure = self.evidence.failure;
        // A run that was killed has signed nothing.
        if failure.signature.is_none() {
            return FailureKey::of(attempt) == FailureKey::of(failure);
        }
        attempt.signature == failure.signature
    }
}

/// An id with a masked secret can be selected only by its function.
pub(super) fn selectable(id: &str) -> &str {
    if id.contains("***") { id.split('[').next().unwrap_or(id) } else { id }
}
