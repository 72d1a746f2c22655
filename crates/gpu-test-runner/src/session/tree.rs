//! Starts process trees, and ends them with nothing left running.

use std::fs;
use std::path::Path;
use std::time::Duration;

use gpu_test_process::{Exit, Output, Process, Signal, Tree};
use gpu_test_report::one_line;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::interrupt::{Limits, Target, interrupt};
use super::output::read_captured;
use super::source::Source;
use super::{Incoming, Outbox, stacks};
use crate::Event;
use crate::protocol::{CaptureFiles, Ending, ExitReport};

/// How long processes get to follow their parent by themselves, and then to obey SIGTERM.
const LEFTOVER_GRACE: Duration = Duration::from_millis(500);
/// How long after a SIGTERM to the tests the one to this program may come.
const CANCEL_DELAY: Duration = Duration::from_secs(2);
const STACKS_LIMIT: Duration = Duration::from_secs(2);
const MOST_LEAKS_LISTED: usize = 20;

pub(super) async fn start<U>(source: Source, outbox: &Outbox<U>) -> Result<(Tree, Output), Ending> {
    let action = source.action();
    match source.start().await {
        Ok(started) => Ok(started),
        Err(error) => Err(outbox.cannot(&action, &error).await),
    }
}

/// The ending of a leader that has exited. Jenkins signals children before their parents, so a death by
/// SIGTERM is no crash if the run is cancelled right after it.
pub(super) async fn ending_of(exit: Exit, end: &mut oneshot::Receiver<Ending>) -> Ending {
    if exit == Exit::Signal(Signal::TERMINATE)
        && let Ok(Ok(Ending::Interrupted)) = timeout(CANCEL_DELAY, end).await
    {
        return Ending::Interrupted;
    }
    Ending::Exited(exit)
}

/// Passes on an [`Event::Slow`], with the tree's stacks.
pub(super) async fn announce_slow<U>(tree: &Tree, mut event: Event, outbox: &Outbox<U>) {
    if let Event::Slow { stacks: text, .. } = &mut event {
        *text = Some(stacks::read(&tree.working_processes(), STACKS_LIMIT).await.text);
    }
    outbox.emit(event).await;
}

/// Ends the tree's leader if it has not ended, and then all that it left behind. The report's output is
/// only what `capture` holds.
///
/// `sessions` are the ids of the processes that run tests. `forks` is the file of `_plugin/forks.py`.
pub(super) async fn end<U>(
    mut tree: Tree,
    ending: Ending,
    sessions: &[i32],
    capture: &CaptureFiles,
    forks: &Path,
    outbox: &Outbox<U>,
) -> ExitReport {
    let mut report = ExitReport::new(ending);
    if let Some(limits) = Limits::of(&report.ending) {
        let processes = tree.working_processes();
        let sessions = processes.iter().filter(|it| sessions.contains(&it.id())).copied().collect();
        let target = Target { processes, sessions, capture: capture.clone() };
        let evidence = interrupt(&[target], limits).await.pop().unwrap_or_default();
        report.stacks = evidence.stacks;
        report.output = evidence.captured;
    } else {
        end_leaks(&mut tree, forks, outbox).await;
        report.output = read_captured(capture);
    }

    let stuck: Vec<_> = tree.kill_working().await.iter().map(|it| it.id().to_string()).collect();
    if !stuck.is_empty() {
        let warning = format!("still there after SIGKILL: pid {}", stuck.join(", "));
        outbox.emit(Event::Warning(warning)).await;
    } else if !tree.settle(Duration::ZERO).await {
        let _ = outbox.sender.send(Incoming::CleaningUp(tree.into())).await;
    }
    report
}

async fn end_leaks<U>(tree: &mut Tree, forks: &Path, outbox: &Outbox<U>) {
    // The usual case needs no look at the table of processes.
    if tree.settle(LEFTOVER_GRACE / 10).await || tree.settle_working(LEFTOVER_GRACE).await {
        return;
    }
    let leaked = tree.working_processes();
    if !leaked.is_empty() {
        let forks = fs::read(forks).unwrap_or_default();
        outbox
            .emit(Event::Warning(describe_leaks(&leaked, &String::from_utf8_lossy(&forks))))
            .await;
        for process in &leaked {
            process.signal(Signal::TERMINATE);
        }
        tree.settle_working(LEFTOVER_GRACE).await;
    }
}

fn describe_leaks(processes: &[Process], forks: &str) -> String {
    let mut lines = vec!["ended what the tests left running:".to_owned()];
    for process in processes.iter().take(MOST_LEAKS_LISTED) {
        let pid = format!("{} ", process.id());
        let forked_by = forks.lines().rev().find_map(|line| line.strip_prefix(&pid));
        let forked_by = forked_by.filter(|test| !test.is_empty()).map(String::from);
        let test = forked_by.or_else(|| process.variable("PYTEST_CURRENT_TEST"));
        let from = test.map(|test| format!(", from {}", one_line(&test, 300))).unwrap_or_default();
        let command = match process.command_line_without_values() {
            own if own.contains("_boot.py") => "a fork of the test process".into(),
            command => one_line(&command, 300),
        };
        lines.push(format!("  pid {}{from}: {command}", process.id()));
    }
    if processes.len() > MOST_LEAKS_LISTED {
        lines.push(format!("  and {} more", processes.len() - MOST_LEAKS_LISTED));
    }
    lines.join("\n")
}
