//! The GitHub Action: its inputs as flags, its outputs, and its `post` step.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use gpu_test_ci::github::Step;
use gpu_test_process::{Process, Signal};
use gpu_test_report::{Journal, Results, Status};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::{Cli, Command, RunArgs};
use crate::console::Console;
use crate::{hint, pipeline};

/// What a cancelled run needs to write its own reports.
const CANCELLATION: Duration = Duration::from_secs(7);

/// What the main step leaves for the `post` step.
#[derive(Serialize, Deserialize)]
struct State {
    process: Process,
    out: PathBuf,
}

pub(crate) async fn main() -> u8 {
    pipeline::run(prepare()).await
}

fn prepare() -> Result<RunArgs> {
    let mut args = arguments()?;
    args.directory = input("working-directory").map(PathBuf::from);
    if let Some(step) = Step::detect(|name| env::var(name).ok()) {
        let out = args.directory.clone().unwrap_or_default().join(&args.out);
        let state = State { process: Process::current()?, out: std::path::absolute(out)? };
        step.save_state("run", &serde_json::to_string(&state)?)
            .context("cannot write GITHUB_STATE")?;
    }
    Ok(args)
}

fn input(name: &str) -> Option<String> {
    let value = env::var(format!("INPUT_{}", name.to_uppercase())).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn arguments() -> Result<RunArgs> {
    if let Some(command) = input("command").filter(|command| command != "run") {
        return Err(hint::error(
            format!("input `command`: unknown command `{command}`"),
            "the only command is `run`",
        ));
    }
    let mut words = vec!["gpu-test".to_owned(), "run".into()];
    for name in ["config", "platform", "python", "device", "env-json", "setup-script"] {
        words.extend(input(name).map(|value| format!("--{name}={value}")));
    }
    let job = input("job").or_else(|| matrix_label(&serde_json::from_str(&input("matrix")?).ok()?));
    words.extend(job.map(|job| format!("--job={job}")));
    if env::var("RUNNER_DEBUG").is_ok_and(|debug| debug == "1") {
        words.push("--verbose".into());
    }
    // A flag in `args` comes later, and so overrides an input.
    words.extend(shell_words::split(&input("args").unwrap_or_default()).context("input `args`")?);

    let cli = Cli::try_parse_from(words).map_err(|error| {
        let text = error.to_string();
        let problem = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        hint::error(
            format!("input `args`: {problem}"),
            "these are flags of `gpu-test run`; pytest's go after `--`",
        )
    })?;
    let Command::Run(mut args) = cli.command else {
        return Err(anyhow!("input `args`: not a run"));
    };
    if args.selection.include.is_empty() {
        let suites = input("suites").unwrap_or_default().replace(',', " ");
        args.selection.include = suites.split_whitespace().map(String::from).collect();
    }
    Ok(*args)
}

/// The matrix's values, as GitHub names a job. Shards of one job share its label.
fn matrix_label(value: &Value) -> Option<String> {
    let parts: Vec<String> = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().filter_map(matrix_label).collect(),
        Value::Object(map) => map
            .iter()
            .filter(|(key, _)| *key != "shard")
            .filter_map(|(_, item)| matrix_label(item))
            .collect(),
        other => vec![other.to_string()],
    };
    Some(parts.join(", ")).filter(|label| !label.is_empty())
}

/// Sets the step's outputs and summary. A `run:` step gets them too.
pub(crate) fn publish(step: &Step, results: &Results, out: &Path) -> io::Result<()> {
    let counts = results.counts();
    step.set_output("status", &results.status.to_string())?;
    step.set_output("results-dir", &std::path::absolute(out)?.to_string_lossy())?;
    step.set_output("passed", &counts.passed.to_string())?;
    step.set_output("failed", &(counts.failed + counts.errors).to_string())?;
    step.set_output("flaky", &counts.flaky.to_string())?;
    step.add_summary(|room| gpu_test_report::markdown(results, room))
}

/// In a container job no signal reaches a cancelled step, which so runs on until this ends it.
pub(crate) async fn post() -> u8 {
    let mut console = Console::new(false);
    if let Err(error) = finish_run(&mut console).await {
        console.warning(&format!("cannot finish the run: {error:#}"));
    }
    0
}

async fn finish_run(console: &mut Console) -> Result<()> {
    let Ok(state) = env::var("STATE_run") else { return Ok(()) };
    let State { process, out } = serde_json::from_str(&state)?;
    let was_running = process.is_running();
    for signal in [Signal::TERMINATE, Signal::KILL] {
        // However it ends, its tests end with it.
        process.signal(signal);
        let start = Instant::now();
        while process.is_running() && start.elapsed() < CANCELLATION {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    let results = match Journal::recover(&out)? {
        Some(journal) => {
            let duration = journal.results().suites.iter().map(|suite| suite.duration).sum();
            journal.finish(Status::Cancelled, Some("gpu-test was killed".into()), duration)?
        }
        // It wrote its summary to a step that was already over.
        None if was_running => serde_json::from_slice(&std::fs::read(out.join("results.json"))?)?,
        None => return Ok(()),
    };
    if let Some(step) = Step::detect(|name| env::var(name).ok()) {
        publish(&step, &results, &out)?;
    }
    console.verdict(&results, &out);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_labelled_by_its_matrix_values_without_the_shard() {
        let matrix = json!({"python": "3.10", "shard": "1/4", "gpu": {"name": "h100", "count": 8}});
        assert_eq!(matrix_label(&matrix).unwrap(), "3.10, h100, 8");
        assert_eq!(matrix_label(&json!(null)), None);
    }
}
