//! The rule of blame: turns the end of a process into the result of whatever it was doing.

use std::path::Path;

use gpu_test_process::{Exit, Signal};
use gpu_test_report::{Attempt, Cause, Outcome, Test, elapsed};

use super::activity::Activity;
use super::results;
use super::stacks::{Frame, without_framework};
use crate::protocol::{Ending, ExitReport};

// pytest's exit codes.
pub(crate) const TESTS_FAILED: i32 = 1;
pub(super) const INTERRUPTED: i32 = 2;
pub(super) const USAGE_ERROR: i32 = 4;
pub(super) const NO_TESTS: i32 = 5;

/// The id of a fault that belongs to a session as a whole.
pub(crate) const SESSION: &str = "(session)";

const KILLED: &str = "killed by SIGKILL (perhaps for lack of memory)";

/// The result that the end of a session's process gives, if any. `root` holds the project.
///
/// `is_blameless` means that something else brought the end about, such as a cancellation or
/// another rank. A running test is then unfinished, and the caller supplies the reason.
pub(super) fn blame(
    activity: &mut Activity,
    report: &ExitReport,
    is_blameless: bool,
    root: &Path,
) -> Option<Test> {
    let is_cut_off_early = !activity.has_collected() && report.ending == Ending::Interrupted;
    let (id, when) = activity.subject();
    let (id, outcome, when) = match activity.running {
        Some(_) if is_blameless => (id, Outcome::Unfinished, ""),
        Some(_) => (id, Outcome::Failed, when),
        None if is_cut_off_early => ("(start-up)", Outcome::Unfinished, ""),
        None if is_blameless => return None,
        None => (id, Outcome::Error, when),
    };
    let id = id.to_owned();
    let failure = activity.failure.take();

    let mut attempt = failure_of(report, when, root);
    attempt.outcome = outcome;
    attempt.duration = activity.busy_for.as_secs_f64();
    if outcome == Outcome::Unfinished {
        attempt.cause = None;
        attempt.message = None;
        attempt = failure.unwrap_or(attempt);
    } else {
        if activity.exit_code == Some(USAGE_ERROR) {
            attempt.cause = None;
            attempt.message = Some("pytest could not start".into());
        }
        attempt.shared_cause = activity.shared_teardown.take();
        if let Some(traceback) = activity.internal_error.clone() {
            describe_internal_error(&mut attempt, traceback);
        }
        if let Some(failure) = failure {
            let then = attempt.traceback.as_ref().or(attempt.message.as_ref());
            attempt.traceback = then.map(|then| format!("{}\n\nThen: {then}", failure.details()));
        }
    }
    if activity.running.is_some() {
        attempt.state_changes.clone_from(&activity.state_changes);
    }
    attempt.start = activity.running.take().map(|(_, since)| since.as_secs_f64());
    Some(results::started(id, attempt))
}

pub(super) fn describe_internal_error(attempt: &mut Attempt, traceback: String) {
    let last_line = traceback.lines().next_back().unwrap_or_default();
    attempt.message = Some(format!("pytest had an internal error: {last_line}"));
    attempt.traceback = Some(traceback);
}

/// The error for a session whose exit status is not 0, although no outcome explains that. `output`
/// is the last that the session printed.
pub(super) fn failed_session(exit_code: i32, output: &str) -> Test {
    let why = match exit_code {
        NO_TESTS => "the session has no tests",
        _ => "a plugin, such as a coverage threshold, failed the session",
    };
    let mut result = Test::error(SESSION, format!("{why}: pytest exited with code {exit_code}"));
    result.last.output = without_framework(output);
    result
}

/// The error for a message from a test process that could not be parsed. The message may have
/// held a failure, so the suite must not pass.
pub(super) fn unreadable_message(error: &str) -> Test {
    Test::error(SESSION, format!("the test process sent an unreadable message: {error}"))
}

/// The result for the tests that only a later worker has collected, and that none will run.
pub(super) fn different_collections(example: &str) -> Test {
    let text = format!("not every worker has collected {example}; all must collect the same tests");
    Test::error("(workers)", text)
}

/// Describes how a process ended. `when` completes a sentence such as "crashed with SIGSEGV …".
pub(super) fn failure_of(report: &ExitReport, when: &str, root: &Path) -> Attempt {
    let (cause, what) = match &report.ending {
        Ending::Exited(Exit::Signal(Signal::KILL)) => (Cause::Crash, KILLED.into()),
        Ending::Exited(Exit::Signal(signal)) => (Cause::Crash, format!("crashed with {signal}")),
        Ending::Exited(exit) => (Cause::Crash, format!("the process ended with {exit}")),
        Ending::Vanished { signal: Some(name) } => (Cause::Crash, format!("crashed with {name}")),
        Ending::Vanished { .. } => (Cause::Crash, "the process exited or was killed".into()),
        Ending::TimedOut { after } => {
            (Cause::Timeout, format!("timed out after {}", elapsed(after.as_secs_f64())))
        }
        Ending::Interrupted => (Cause::Cancelled, "interrupted".into()),
        Ending::NotStarted { error } => (Cause::Crash, error.clone()),
    };
    let frame = project_frame(report, root);
    let function = frame.as_ref().filter(|frame| frame.function != "<module>");
    let function = function.map(|frame| format!("in {}", frame.function)).unwrap_or_default();
    let parts = [what.as_str(), &function, when].into_iter().filter(|part| !part.is_empty());
    let message = parts.collect::<Vec<_>>().join(" ");

    let mut attempt = Attempt::new(Outcome::Failed);
    attempt.cause = Some(cause);
    attempt.traceback = without_framework(&report.stacks).map(|text| format!("{message}\n{text}"));
    attempt.output = without_framework(&report.output);
    attempt.message = Some(message);
    if let Some(frame) = frame.filter(|frame| frame.file.is_absolute()) {
        attempt.file = Some(frame.file);
        attempt.line = Some(frame.line);
    }
    attempt
}

/// The innermost frame of the project's own code at the time that the process ended.
fn project_frame<'a>(report: &'a ExitReport, root: &Path) -> Option<Frame<'a>> {
    // After a crash, the stack of the thread that caused it comes last. An abort from a thread
    // that is not Python's has no such stack. Python 3.14 adds "Current thread's C stack trace", and
    // without the GIL it shows only the one stack.
    let headings = ["Current thread 0x", "Stack (most recent", "Fatal Python error: Aborted"];
    let start = headings.iter().find_map(|heading| report.output.rfind(heading));
    let fatal = start.map_or("", |start| &report.output[start..]);
    let mut frames = report.stacks.lines().chain(fatal.lines()).filter_map(Frame::parse);
    frames.find(|frame| frame.is_in_project(root))
}
