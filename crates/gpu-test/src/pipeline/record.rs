//! What has happened in a run so far: the journal, the suites that still lack a verdict, and the
//! problems that decide the run's own.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use gpu_test_report::{Journal, REPORTS, Record, Results, Status, Suite};
use gpu_test_runner::Summary;

use super::{Finished, Problems, SuiteRef};
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::context::Context;
use crate::settings::RunSettings;
use crate::stages::coverage::Conclusion;
use crate::stages::execute::junit;
use crate::stages::select::{self, NOTHING_FAILED, NOTHING_SELECTED, reason_for_skipping_all};
use crate::stages::upload::Uploads;
use crate::store::NOT_RUN;
use crate::store::ResultsFolder;
use crate::store::results_dir::JOURNAL;

pub(super) struct RunRecord {
    context: Context,
    out: Rc<ResultsFolder>,
    journal: RefCell<Journal>,
    /// The indices of the suites that have no verdict yet.
    pending: RefCell<BTreeSet<usize>>,
    problems: RefCell<Problems>,
    /// The indexes of the suites that this job has chosen to skip.
    left_out: RefCell<Vec<usize>>,
}

impl RunRecord {
    /// Takes the folder at `path` over, and starts the journal there. `results` lists the suites, none of
    /// which has run.
    pub(super) fn create(path: &Path, results: Results, context: &Context) -> Result<Self> {
        let out = ResultsFolder::open(path, Fault::Usage, &context.console)?;
        let names = || REPORTS.into_iter().chain([JOURNAL]);
        out.remove(names())?;
        out.remove_earlier()?;
        out.check(names())?;
        out.claim([JOURNAL])?;
        let pending = (0..results.suites.len()).collect();
        let mut journal = Journal::create(path, results).or_fail(Fault::Infrastructure)?;
        journal.follow(context.console.stopwatch());
        Ok(Self {
            context: context.clone(),
            out: out.into(),
            journal: RefCell::new(journal),
            pending: RefCell::new(pending),
            problems: RefCell::default(),
            left_out: RefCell::default(),
        })
    }

    pub(super) fn out(&self) -> &ResultsFolder {
        &self.out
    }

    pub(super) fn is_pending(&self, index: usize) -> bool {
        self.pending.borrow().contains(&index)
    }

    pub(super) fn first_fault(&self) -> Option<Fault> {
        self.problems.borrow().first_fault()
    }

    pub(super) fn add(&self, suite: SuiteRef<'_>, record: Record) {
        self.journal.borrow_mut().record(suite.index, record);
    }

    /// Changes the results of suites that have all ended.
    pub(super) fn with_results<T>(&self, change: impl FnOnce(&mut Results) -> T) -> T {
        change(self.journal.borrow_mut().results_mut())
    }

    pub(super) fn set_coverage(&self, Conclusion { coverage, notes, verdict }: Conclusion) {
        if let Err(failure) = verdict {
            self.fail(&failure);
        }
        self.journal.borrow_mut().set_coverage(coverage, notes);
    }

    /// Gives a suite the verdict that the runner has reached, and sees to the file that its own
    /// `--junitxml` names.
    pub(super) async fn end_with_summary(
        &self,
        suite: SuiteRef<'_>,
        summary: &Summary,
        time: Duration,
    ) {
        let fault = match summary.status {
            Status::Error if summary.out_of_gpus || summary.out_of_resources => {
                Some(Fault::Infrastructure)
            }
            Status::Error => Some(Fault::Usage),
            Status::Failed => Some(Fault::Project),
            _ => None,
        };
        let hint = summary.hint.clone();
        match (fault, summary.reason.clone()) {
            (Some(fault), Some(reason)) => self.fail(&Failure { fault, reason, hint }),
            (Some(fault), None) => self.fail_quietly(fault, None),
            (None, _) => {}
        }
        self.end(suite.index, summary.status, summary.reason.as_deref(), time);
        let written = if let Some(path) = &summary.junit {
            let results = self.journal.borrow().results().suites[suite.index].clone();
            junit::write_in_place_of_pytest(results, path, &self.context).await
        } else if let Some(path) = &summary.written_junit {
            junit::mask_secrets(path, &self.context.console)
        } else {
            Ok(())
        };
        if let Err(failure) = written {
            self.fail(&failure);
        }
    }

    /// Gives the suite at `index` its verdict.
    pub(super) fn end(&self, index: usize, status: Status, reason: Option<&str>, time: Duration) {
        self.pending.borrow_mut().remove(&index);
        let ended =
            Record::Ended { status, reason: self.masked(reason), duration: time.as_secs_f64() };
        self.journal.borrow_mut().record(index, ended);
    }

    pub(super) fn skip(&self, suite: SuiteRef<'_>, reason: &str) {
        let notice =
            format!("Suite {} is skipped: {}", suite.spec.title, reason.replace('\n', "\n  "));
        // These go without saying, and there may be many.
        if ![NOTHING_SELECTED, NOTHING_FAILED].contains(&reason) {
            self.context.console.notice(&notice);
        }
        if suite.decision.leaves_out(&suite.spec.skip_rule) {
            self.left_out.borrow_mut().push(suite.index);
        }
        self.end(suite.index, Status::Skipped, Some(reason), Duration::ZERO);
    }

    /// Skips a suite that has turned out to hold none of the tests that were asked for.
    pub(super) fn end_unselected(&self, suite: SuiteRef<'_>, time: Duration) {
        self.end(suite.index, Status::Skipped, Some(NOTHING_SELECTED), time);
    }

    /// Fails a run of some tests, in which nothing else has gone wrong, if any of those has not run.
    pub(super) fn check_selection(&self, settings: &RunSettings) {
        let mut journal = self.journal.borrow_mut();
        let results = journal.results_mut();
        let is_green = |suite: &Suite| suite.status.is_green();
        if self.first_fault().is_some() || !results.suites.iter().all(is_green) {
            return;
        }
        if let Err(failure) = select::check_all_ran(settings, results, &self.context.console) {
            self.fail(&failure);
        }
    }

    /// Passes a suite of which other shards have everything.
    pub(super) fn end_with_nothing_to_run(&self, suite: SuiteRef<'_>) {
        self.end(suite.index, Status::Passed, None, Duration::ZERO);
    }

    /// Gives one verdict to all suites that have not run.
    pub(super) fn end_pending(&self, status: Status, reason: &str) {
        for index in self.pending.take() {
            self.end(index, status, Some(reason), Duration::ZERO);
        }
    }

    /// Prints `failure`, and fails the run.
    pub(super) fn fail(&self, failure: &Failure) {
        self.context.console.error(failure);
        self.problems.borrow_mut().add(failure);
    }

    /// Fails the run for something that a suite's results show.
    pub(super) fn fail_quietly(&self, fault: Fault, reason: Option<&str>) {
        self.problems.borrow_mut().add_shown(fault, reason);
    }

    /// Ends the run early. The suites that cannot run now get the failure too, so that no report shows
    /// them green.
    pub(super) fn stop(&self, failure: &Failure) {
        self.context.console.end_step();
        if let Some(reason) = self.context.cancel.reason() {
            return self.end_pending(Status::Cancelled, &format!("{NOT_RUN}{reason}"));
        }
        self.fail(failure);
        self.end_pending(failure.fault.status(), &failure.reason);
    }

    /// Has the run judged, and writes the reports.
    pub(super) fn finish(self, uploads: Option<&Uploads>) -> Result<Finished> {
        let console = &self.context.console;
        let mut problems = self.problems.into_inner();
        problems.add_cancellation("", &self.context);
        let mut results = self.journal.into_inner().close();
        for (index, suite) in results.suites.iter_mut().enumerate() {
            suite.is_narrowed |= self.left_out.borrow().contains(&index);
        }
        if results.suites.iter().any(|suite| suite.status != Status::Skipped) {
            results.uploads_left_to_merge = uploads.map(Uploads::left_to_merge).unwrap_or_default();
        }
        results.duration = console.start().elapsed().as_secs_f64();
        let reasons: Vec<_> = results.suites.iter().map(|suite| suite.reason.as_deref()).collect();
        results.reason = reason_for_skipping_all(&reasons);
        Finished::new(results, problems, self.out, console)
    }

    fn masked(&self, text: Option<&str>) -> Option<String> {
        text.map(|text| self.context.console.mask(text).into_owned())
    }
}
