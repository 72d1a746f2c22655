//! Adds to each of a suite's results what the runner does not know: earlier runs, the history, and how
//! to run the test again.

use std::time::SystemTime;

use gpu_test_report::{Record, RerunLine, Test};
use gpu_test_runner::{Event, Options, Work};

use super::{Run, SuiteRef};
use crate::base::words::some_of;
use crate::stages::execute::Observer;
use crate::stages::resume::{CoverageSaver, EarlierFailures, outside_files};

pub(super) struct SuiteObserver<'a> {
    run: &'a Run<'a>,
    suite: SuiteRef<'a>,
    rerun: RerunLine,
    failures: EarlierFailures,
    /// The tests that have failed in the earlier run, and passed in this one.
    redeemed: Vec<String>,
    has_reused: bool,
    saver: Option<&'a CoverageSaver>,
    start: outside_files::Start,
}

impl<'a> SuiteObserver<'a> {
    /// Call this just before the tests.
    pub(super) fn begin(
        run: &'a Run<'a>,
        suite: SuiteRef<'a>,
        options: &Options,
        rerun: RerunLine,
        failures: EarlierFailures,
        saver: Option<&'a CoverageSaver>,
    ) -> Self {
        let now = SystemTime::now();
        let of_run = now - run.context.console.start().elapsed();
        let start = outside_files::Start { of_run, of_tests: now };
        if let Work::Shell(command) = &options.work {
            let scripts = outside_files::in_command(command, &options.directory);
            run.record.add(suite, Record::OutsideFiles(outside_files::digests(&scripts, start)));
        }
        Self { run, suite, rerun, failures, redeemed: Vec::new(), has_reused: false, saver, start }
    }

    /// Call this if the runner has passed the suite, which an earlier run may still speak against.
    pub(super) fn on_pass(&mut self) {
        self.report_vanished_failures();
        self.warn_of_passes_alone();
    }

    fn warn_of_passes_alone(&mut self) {
        if self.has_reused && !self.redeemed.is_empty() {
            let warning = format!(
                "{} failed before, and passed now that other tests were left out. If one of those is \
                 the cause, a whole run fails again.",
                some_of(&self.redeemed, 3, ", ")
            );
            self.run.context.console.warning(&warning);
            self.record(Record::Warning(warning));
        }
    }

    fn report_vanished_failures(&mut self) {
        for mut test in self.failures.take_vanished() {
            self.rerun.add_to(&mut test);
            self.record(Record::Finished(test.into()));
        }
    }
}

impl Observer for SuiteObserver<'_> {
    fn amend(&mut self, event: &mut Event) -> Vec<Test> {
        let mut hidden = Vec::new();
        if let Event::Finished(test) = event {
            if self.failures.add_to(test) {
                self.redeemed.push(test.id.clone());
            }
            self.has_reused |= test.reused.is_some();
            hidden = self.failures.hidden_by(test);
            for test in hidden.iter_mut().chain([&mut **test]) {
                test.name_suspects();
                self.rerun.add_to(test);
            }
            if let Some(history) = self.suite.history {
                history.annotate(test, false);
            }
        }
        if let Event::OutsideFiles(names) = event {
            self.record(Record::OutsideFiles(outside_files::digests(names, self.start)));
        }
        if let Some(saver) = self.saver {
            saver.note(event);
        }
        hidden
    }

    fn record(&mut self, record: Record) {
        self.run.record.add(self.suite, record);
    }
}
