//! Runs one probing child, and collects its messages until it finishes, crashes or hangs.

use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Excerpt, Tree, limits};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{Instant, timeout_at};

use crate::machine::{Fault, FaultKind, Gpu};
use crate::protocol::{Conclusion, Message};

/// How long to wait for a finished child to exit. Until then its context holds GPU memory, and in
/// exclusive mode the whole card.
const EXIT_LIMIT: Duration = Duration::from_secs(2);
const OUTPUT_KEPT: usize = 1000;

#[derive(Default)]
pub(crate) struct ChildReport {
    pub(crate) driver_version: Option<String>,
    pub(crate) cuda_version: Option<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) lost: Vec<Fault>,
}

/// Runs a child to its end. `step_limit` applies to each step that the child announces.
pub(crate) async fn run_child(command: Command, step_limit: Duration) -> (ChildReport, Conclusion) {
    let mut report = ChildReport::default();
    let outcome = read_messages(command, step_limit, &mut report).await;
    (report, outcome.unwrap_or_else(Conclusion::from))
}

async fn read_messages(
    command: Command,
    step_limit: Duration,
    report: &mut ChildReport,
) -> Result<Conclusion, Fault> {
    let program = command.get_program().display().to_string();
    let (mut tree, output) = Tree::spawn(command).await.map_err(|error| {
        let problem = format!("cannot start {program} to probe with: {error}");
        match limits::shortage(&error) {
            Some(shortage) => Fault::new(FaultKind::NotChecked, format!("{shortage}: {problem}")),
            None => Fault::new(FaultKind::Crash, problem),
        }
    })?;
    let mut lines = BufReader::new(output).split(b'\n');
    let mut output_excerpt = Excerpt::new(OUTPUT_KEPT);
    let mut step = "starting".to_owned();
    let mut deadline = Instant::now() + step_limit;
    // Returning drops the tree, which kills the child without waiting for it: it may be unkillable.
    let hang = |step: &str| {
        Fault::new(FaultKind::Hang, format!("no answer for {step_limit:?} while {step}"))
    };

    while let Ok(Some(line)) =
        timeout_at(deadline, lines.next_segment()).await.map_err(|_| hang(&step))?
    {
        match Message::parse(&line) {
            Some(Message::Doing(next)) => {
                step = next;
                deadline = Instant::now() + step_limit;
            }
            Some(Message::DriverVersion(version)) => report.driver_version = Some(version),
            Some(Message::CudaVersion(version)) => report.cuda_version = Some(version),
            Some(Message::Note(note)) => report.notes.push(note),
            Some(Message::Gpu(gpu)) => report.gpus.push(gpu),
            Some(Message::Lost(fault)) => report.lost.push(fault),
            Some(Message::Done(conclusion)) => {
                tree.settle(EXIT_LIMIT).await;
                return Ok(conclusion);
            }
            None if line.is_empty() => {}
            // `timeout_at` fires only while there is nothing to read, so check the deadline too.
            None if Instant::now() > deadline => return Err(hang(&step)),
            Some(Message::Sample(_) | Message::Xid { .. }) | None => {
                output_excerpt.push(&[&line[..], b"\n"].concat());
            }
        }
    }

    let exit = timeout_at(deadline, tree.wait()).await.map_err(|_| hang(&step))?;
    let printed = output_excerpt.text().split_whitespace().collect::<Vec<_>>().join(" ");
    let colon = if printed.is_empty() { "" } else { ": " };
    let reason = format!("the probe ended with {exit} while {step}{colon}{printed}");
    Err(Fault::new(FaultKind::Crash, reason))
}
