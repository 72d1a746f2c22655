//! Starts process trees, and ends them with their stacks read and nothing left running.

use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Output, Process, Signal, Tree};
use gpu_test_report::one_line;
use tokio::time::{sleep, timeout};

use super::{Outbox, stacks};
use crate::Event;
use crate::os::processes::{abort, interrupt_sessions};
use crate::protocol::{Ending, ExitReport, SessionId};

// A cancelled run has 7 s. Killing may take 2 s more, and reading what is left half a second.
const STACKS_ON_CANCEL: Duration = Duration::from_millis(1500);
const TEARDOWN_ON_CANCEL: Duration = Duration::from_secs(2);

const STACKS_ON_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an aborted Python gets to print its own stacks.
const STACKS_ON_ABORT: Duration = Duration::from_millis(200);
/// Helpers such as multiprocessing's resource tracker end by themselves just after their parent.
const WAIT_FOR_HELPERS: Duration = Duration::from_millis(500);
const MOST_LEAKS_LISTED: usize = 20;

pub(super) async fn start(command: Command) -> Result<(Tree, Output), Ending> {
    let program = command.get_program().display().to_string();
    let failed = |error| Ending::NotStarted { error: format!("cannot start {program}: {error}") };
    Tree::spawn(command).await.map_err(failed)
}

/// Ends the tree's leader if it has not ended, and then all that it left behind. The report has no
/// output yet.
///
/// `sessions` are the processes that run a job's tests. A worker runs its tests in the leader.
pub(super) async fn end<U>(
    mut tree: Tree,
    ending: Ending,
    sessions: Option<Vec<Process>>,
    outbox: &Outbox<U>,
) -> ExitReport {
    let mut report = ExitReport::new(ending);
    if let Ending::TimedOut { .. } = report.ending {
        let read = stacks::read(&tree.processes(), STACKS_ON_TIMEOUT).await;
        // Python prints its own stacks on an abort. One at a time, or they would be mixed.
        for process in read.unread {
            abort(process);
            tree.settle(STACKS_ON_ABORT).await;
        }
        report.stacks = read.text;
    } else if report.ending == Ending::Interrupted {
        report.stacks = stacks::read(&tree.processes(), STACKS_ON_CANCEL).await.text;
        // An interrupted pytest tears down its fixtures, which may hold things outside the tree.
        if let Some(sessions) = sessions {
            interrupt_sessions(&tree, &sessions);
            tree.settle(TEARDOWN_ON_CANCEL).await;
        } else {
            tree.signal(Signal::INTERRUPT);
            let _ = timeout(TEARDOWN_ON_CANCEL, tree.wait()).await;
        }
    } else if !tree.settle(WAIT_FOR_HELPERS).await {
        let leaked = tree.processes();
        if !leaked.is_empty() {
            outbox.emit(Event::Warning(describe_leaks(&leaked))).await;
            for process in &leaked {
                process.signal(Signal::TERMINATE);
            }
            tree.settle(WAIT_FOR_HELPERS).await;
        }
    }
    let stuck: Vec<_> = tree.end().await.iter().map(|process| process.id().to_string()).collect();
    if !stuck.is_empty() {
        let warning = format!("still there after SIGKILL: pid {}", stuck.join(", "));
        outbox.emit(Event::Warning(warning)).await;
    }
    report
}

/// Kills attached sessions with their descendants, and returns the stacks of each.
///
/// All stacks are read before anything is killed: the death of one rank wakes the ranks that wait.
pub(super) async fn kill_sessions(sessions: Vec<(SessionId, Process)>) -> Vec<(SessionId, String)> {
    let mut texts = Vec::new();
    let mut unread = Vec::new();
    let mut to_kill = Vec::new();
    for &(id, process) in &sessions {
        let family: Vec<_> = [process].into_iter().chain(process.descendants()).collect();
        let read = stacks::read(&family, STACKS_ON_TIMEOUT).await;
        texts.push((id, read.text));
        unread.extend(read.unread);
        to_kill.extend(family);
    }
    // Children may have been started while the stacks were being read.
    to_kill.extend(sessions.iter().flat_map(|(_, process)| process.descendants()));
    if !unread.is_empty() {
        unread.into_iter().for_each(abort);
        sleep(STACKS_ON_ABORT).await;
    }
    for process in to_kill {
        process.signal(Signal::KILL);
    }
    texts
}

fn describe_leaks(processes: &[Process]) -> String {
    let mut lines = vec!["ended what the tests left running:".to_owned()];
    for process in processes.iter().take(MOST_LEAKS_LISTED) {
        let test = process.variable("PYTEST_CURRENT_TEST");
        let from = test.map(|test| format!(", from {}", one_line(&test, 300))).unwrap_or_default();
        let command = one_line(&process.command_line(), 300);
        lines.push(format!("  pid {}{from}: {command}", process.id()));
    }
    if processes.len() > MOST_LEAKS_LISTED {
        lines.push(format!("  and {} more", processes.len() - MOST_LEAKS_LISTED));
    }
    lines.join("\n")
}
