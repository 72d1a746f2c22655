//! The Action's `post` step, which finishes a run that was cancelled or killed.
//!
//! In a container job, GitHub's signal never reaches a cancelled step. The run goes on until this
//! step ends it.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use gpu_test_process::{Process, Signal};
use gpu_test_report::Journal;
use serde::{Deserialize, Serialize};

use crate::base::error::{Fault, OrFail, Result};
use crate::console::Console;
use crate::store::ResultsFolder;
use crate::store::results_dir::{self, JOURNAL};
use crate::{host, pipeline};

/// How long a cancelled run gets to write its own reports.
const GRACE: Duration = Duration::from_secs(7);

/// What the main step leaves for the `post` step.
#[derive(Serialize, Deserialize)]
struct State {
    process: Process,
    out: PathBuf,
}

/// Tells the `post` step of this process, and of the folder that its results will go to.
pub(super) fn save_state(out: &Path) -> Result<()> {
    let Some(step) = host::step() else { return Ok(()) };
    let save = || {
        let state = State { process: Process::current()?, out: std::path::absolute(out)? };
        step.save_state("run", &serde_json::to_string(&state)?)
    };
    save().or_fail_with(Fault::Infrastructure, "cannot write GITHUB_STATE")
}

/// Returns the exit code, which is always 0: the main step has the job's verdict.
pub(in crate::commands) async fn post() -> u8 {
    let console = Rc::new(Console::new(false));
    if let Err(error) = finish_run(&console).await {
        console.warning(&format!("cannot finish the run: {error:#}"));
    }
    0
}

async fn finish_run(console: &Rc<Console>) -> anyhow::Result<()> {
    let Some(state) = host::variable("STATE_run") else { return Ok(()) };
    let State { process, out } = serde_json::from_str(&state)?;
    let was_running = process.is_running();
    for signal in [Signal::TERMINATE, Signal::KILL] {
        // The run's tests end with it, whichever signal it takes.
        process.signal(signal);
        let start = Instant::now();
        while process.is_running() && start.elapsed() < GRACE {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    if !was_running && !out.join(JOURNAL).exists() {
        return Ok(());
    }
    let folder = ResultsFolder::open(&out, Fault::Infrastructure, console)?;
    let results = match if folder.has(JOURNAL) { Journal::recover(&out)? } else { None } {
        Some(mut results) => {
            console.mask_results(&mut results);
            folder.write_reports(&results)?;
            Journal::remove(&out)?;
            results
        }
        // The run finished its reports, but wrote its summary to a step that was already over.
        None if was_running => results_dir::read(&out)?,
        None => return Ok(()),
    };
    console.summary(&results, Some(&out));
    Ok(pipeline::tell_host(&results, &out)?)
}
