//! All that keeps a run or a merge from passing, and the exit code that follows from it.

use gpu_test_report::{Problem, Results, Status, judge};

use crate::base::error::{Failure, Fault};
use crate::console::Console;
use crate::context::Context;

#[derive(Default)]
pub(crate) struct Problems {
    all: Vec<Problem>,
    first_fault: Option<Fault>,
    /// The exit code for the signal that cancelled the run, if one did.
    signal_code: Option<u8>,
}

impl Problems {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn first_fault(&self) -> Option<Fault> {
        self.first_fault
    }

    /// Adds a failure that the reports have to name, unless a suite has the same reason.
    pub(crate) fn add(&mut self, failure: &Failure) {
        self.push(failure.fault, Problem::new(failure.fault.status(), &failure.reason));
    }

    /// Adds a failure that a suite's results show.
    pub(crate) fn add_shown(&mut self, fault: Fault, reason: Option<&str>) {
        self.push(fault, Problem::of_suite(fault.status(), reason.map(String::from)));
    }

    /// Adds the cancellation, if a signal has come. `when` follows its reason.
    pub(crate) fn add_cancellation(&mut self, when: &str, context: &Context) {
        if let Some(reason) = context.cancel.reason() {
            self.all.push(Problem::new(Status::Cancelled, reason + when));
            self.signal_code = context.cancel.exit_code();
        }
    }

    /// Gives `results` their status, and masks them with all the secrets that are known by now.
    pub(super) fn judge(&self, mut results: Results, console: &Console) -> Results {
        console.add_warnings_to(&mut results);
        console.mask_results(&mut results);
        let mut problems = self.all.clone();
        for reason in problems.iter_mut().filter_map(|problem| problem.reason.as_mut()) {
            console.mask_in_place(reason);
        }
        judge(results, &problems)
    }

    /// The exit code for results that have been judged.
    pub(super) fn exit_code(&self, results: &Results) -> u8 {
        if results.status.is_green() {
            return 0;
        }
        self.signal_code.unwrap_or(self.first_fault.unwrap_or(Fault::Project).exit_code())
    }

    fn push(&mut self, fault: Fault, problem: Problem) {
        self.first_fault.get_or_insert(fault);
        self.all.push(problem);
    }
}
