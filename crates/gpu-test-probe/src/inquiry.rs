//! Runs one probing child, and gathers what it tells before it ends, dies or falls silent.

use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Excerpt, Tree};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{Instant, timeout_at};

use crate::protocol::{Message, Verdict};
use crate::{Fault, FaultKind, Gpu};

/// Until the child is gone its context holds memory, and all of a card in exclusive mode.
const EXIT_LIMIT: Duration = Duration::from_secs(2);
const OUTPUT_KEPT: usize = 1000;

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) driver_version: Option<String>,
    pub(crate) cuda_version: Option<String>,
    pub(crate) notes: Vec<String>,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) lost: Vec<Fault>,
}

/// `patience` is for each step that the child announces.
pub(crate) async fn inquire(command: Command, patience: Duration) -> (Findings, Verdict) {
    let mut findings = Findings::default();
    let verdict = listen(command, patience, &mut findings).await.unwrap_or_else(Verdict::from);
    (findings, verdict)
}

async fn listen(
    command: Command,
    patience: Duration,
    findings: &mut Findings,
) -> Result<Verdict, Fault> {
    let program = command.get_program().display().to_string();
    let (mut tree, output) = Tree::spawn(command).await.map_err(|error| {
        Fault::new(FaultKind::Crash, format!("cannot start {program} to probe with: {error}"))
    })?;
    let mut lines = BufReader::new(output).split(b'\n');
    let mut noise = Excerpt::new(OUTPUT_KEPT);
    let mut doing = "starting".to_owned();
    let mut deadline = Instant::now() + patience;
    // Returning drops the tree, which kills the child and does not wait for one that cannot die.
    let hang = |doing: &str| {
        Fault::new(FaultKind::Hang, format!("no answer for {patience:?} while {doing}"))
    };

    while let Ok(Some(line)) =
        timeout_at(deadline, lines.next_segment()).await.map_err(|_| hang(&doing))?
    {
        match Message::parse(&line) {
            Some(Message::Doing(step)) => (doing, deadline) = (step, Instant::now() + patience),
            Some(Message::DriverVersion(version)) => findings.driver_version = Some(version),
            Some(Message::CudaVersion(version)) => findings.cuda_version = Some(version),
            Some(Message::Note(note)) => findings.notes.push(note),
            Some(Message::Gpu(gpu)) => findings.gpus.push(gpu),
            Some(Message::Lost(fault)) => findings.lost.push(fault),
            Some(Message::Done(verdict)) => {
                tree.settle(EXIT_LIMIT).await;
                return Ok(verdict);
            }
            None if line.is_empty() => {}
            // The timeout above only fires while there is nothing to read.
            None if Instant::now() > deadline => return Err(hang(&doing)),
            Some(Message::Sample(_)) | None => noise.push(&[&line[..], b"\n"].concat()),
        }
    }

    let exit = timeout_at(deadline, tree.wait()).await.map_err(|_| hang(&doing))?;
    let said = noise.text().split_whitespace().collect::<Vec<_>>().join(" ");
    let colon = if said.is_empty() { "" } else { ": " };
    Err(Fault::new(
        FaultKind::Crash,
        format!("the probe ended with {exit} while {doing}{colon}{said}"),
    ))
}
