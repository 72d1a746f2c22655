//! The one function that gives a run its status. A run passes only if all that was expected of it is
//! accounted for, and not because no failure was heard of.

use indexmap::IndexSet;

use crate::model::{Results, Status, Suite, Test, WarningCount};

/// Something that keeps a run from passing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// `Failed`, `Error` or `Cancelled`.
    pub status: Status,
    /// `None` if the tests' outcomes say it all.
    pub reason: Option<String>,
    /// Whether a suite's results show the problem, so that the reports need no other entry for it.
    pub is_shown_by_suite: bool,
}

impl Problem {
    /// A problem of the run as a whole.
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), is_shown_by_suite: false }
    }

    /// A problem that a suite's results show.
    pub fn of_suite(status: Status, reason: Option<String>) -> Self {
        Self { status, reason, is_shown_by_suite: true }
    }
}

/// Decides the status of a run, from its suites and from `problems`, which are in the order in which
/// they arose. The status that `results` comes with is ignored. Its reason is kept only as the reason
/// for skipping everything.
///
/// A cancellation outranks all else, and otherwise the first problem decides. A suite's own status is
/// only a claim, which its tests have to bear out.
pub fn judge(mut results: Results, problems: &[Problem]) -> Results {
    results.suites.iter_mut().for_each(audit);
    let suites = &results.suites;
    let red_suites = || suites.iter().filter(|suite| !suite.status.is_green());
    let is_error = |problem: &&Problem| {
        let is_shown = red_suites().any(|suite| suite.reason == problem.reason);
        problem.status != Status::Cancelled && !problem.is_shown_by_suite && !is_shown
    };
    results.errors = reasons(problems.iter().filter(is_error));

    let cancellation = problems.iter().find(|problem| problem.status == Status::Cancelled);
    let (status, reason) = if let Some(cancellation) = cancellation {
        (Status::Cancelled, cancellation.reason.clone())
    } else if let Some(first) = problems.first() {
        let status = if first.status == Status::Error { Status::Error } else { Status::Failed };
        (status, Some(reasons(problems).join("\n")).filter(|text| !text.is_empty()))
    } else if let Some(suite) = red_suites().next() {
        (Status::Failed, Some(format!("suite `{}` did not pass", suite.title())))
    } else if suites.iter().any(|suite| suite.status == Status::Passed) {
        (Status::Passed, None)
    } else if suites.is_empty() && results.reason.is_none() {
        (Status::Failed, Some("no suite ran".into()))
    } else {
        (Status::Skipped, results.reason.or(Some("every suite was skipped".into())))
    };
    Results { status, reason, ..results }
}

/// Adds an error for results that a suite lacks, and fails it if its tests do not bear out a green
/// status.
pub(crate) fn audit(suite: &mut Suite) {
    let found = suite.tests.len();
    let has_no_trace = found == 0 && suite.workers.is_empty() && suite.shard.is_none();
    let missing = match suite.expected {
        Some(expected) if found < expected => {
            Some(format!("the suite had {expected} results, and only {found} are here"))
        }
        _ if suite.status == Status::Passed && has_no_trace => Some("the suite ran nothing".into()),
        _ => None,
    };
    let excess = excess_of_warnings(suite).filter(|_| suite.status == Status::Passed);
    for (id, message) in [("(missing)", missing), ("(session)", excess)] {
        let Some(message) = message else { continue };
        suite.tests.push(Test::error(id, message));
        suite.expected = Some(suite.tests.len());
    }
    if suite.status.is_green() && suite.tests.iter().any(Test::is_red) {
        suite.status = Status::Failed;
        suite.reason = None;
    }
}

/// No one pytest has seen all warnings of a suite that shards have divided.
fn excess_of_warnings(suite: &Suite) -> Option<String> {
    let WarningCount { count, allowed } = suite.warning_count?;
    let message =
        format!("the tests gave {count} warnings, and `max_warnings` leaves them {allowed}");
    if count > allowed { Some(message) } else { None }
}

/// The distinct reasons, in order.
fn reasons<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Vec<String> {
    let reasons = problems.into_iter().filter_map(|problem| problem.reason.clone());
    reasons.collect::<IndexSet<_>>().into_iter().collect()
}
