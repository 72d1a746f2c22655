//! Runs a suite: picks the core and the engine for its kind of work, and drives them.

mod call;
mod calls;
mod event_loop;
mod jobs;
mod lease_env;
mod limits;
mod pytest;
mod rerun;
mod script;
pub(crate) mod trials;
mod unrecorded;

use std::io;
use std::num::NonZeroUsize;

use gpu_test_process::{Exit, Tree};
use gpu_test_report::Status;

use self::pytest::PytestEngine;
use self::script::ScriptEngine;
use crate::core::pytest::PytestCore;
use crate::core::script::ScriptCore;
use crate::protocol::PlainSettings;
use crate::session::scratch::Scratch;
use crate::session::snapshot;
use crate::{Event, Isolation, Options, Share, Summary, Work};

/// The run's temporary files could not be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the settings for the tests' processes")]
pub struct Error(#[source] io::Error);

/// Runs a suite, calling `on_event` as things happen.
///
/// If `cancel` ends, with the reason, every process is ended and this returns within 7 s.
///
/// # Panics
///
/// Outside a Tokio runtime that has I/O and time enabled.
pub async fn run(
    options: &Options,
    cancel: impl Future<Output = String>,
    mut on_event: impl FnMut(Event),
) -> Result<Summary, Error> {
    let mut options = options.clone();
    options.fork &= snapshot::IS_POSSIBLE;
    let starts_own_processes = !options.is_plain_pytest();
    let is_command = matches!(options.work, Work::Shell(_));
    if starts_own_processes && !is_command && options.shard.is_some() {
        let reason = "script files and a launcher's pytest cannot be divided among shards";
        return Ok(Summary::new(Status::Error, Some(reason.into()), Some("run it on one".into())));
    }
    if starts_own_processes && let Some(warning) = drop_unusable(&mut options) {
        on_event(Event::Warning(warning));
    }
    if let Some(warning) = heed_exclusive_mode(&mut options) {
        on_event(Event::Warning(warning));
    }
    if starts_own_processes {
        options.gpus.reservation = None;
    }
    if let Some(slots) = options.gpus.slots() {
        let Some(slots) = NonZeroUsize::new(slots) else { return Ok(too_few_gpus(&options)) };
        // Each call of a command has its own GPUs to share out.
        if !is_command {
            options.workers = Some(options.workers.map_or(slots, |workers| workers.min(slots)));
        }
    } else if options.gpus.per_worker.is_some() {
        let warning = "there is no GPU to share out, so the tests run without one";
        on_event(Event::Warning(warning.into()));
    }

    let scratch = Scratch::create(&options).map_err(Error)?;
    if let Some(folder) = scratch.coverage_data() {
        on_event(Event::Measuring(folder));
    }
    let summary = if starts_own_processes {
        let (for_jobs, for_calls) = divide_options(options);
        let engine = ScriptEngine::new(&for_calls, &scratch).map_err(Error)?;
        let core = ScriptCore::new(&for_jobs, jobs::list(&for_jobs));
        event_loop::run(&for_jobs, core, engine, cancel, on_event).await
    } else {
        let engine = PytestEngine::new(&options, &scratch, None);
        event_loop::run(&options, PytestCore::new(&options), engine, cancel, on_event).await
    };
    Ok(scratch.remove(summary.map_err(Error)?).await)
}

/// Runs one pytest with no supervision, for an option such as `--collect-only`. It gets the suite's
/// folder, variables, arguments and selection, and can import `gpu_test`.
pub async fn run_plain_pytest(options: &Options, on_output: impl FnMut(&[u8])) -> io::Result<Exit> {
    let scratch = Scratch::create(options)?;
    let endpoint = scratch.endpoint("plain", PlainSettings { args: &options.pytest_args })?;
    Tree::run(scratch.python_command("plain", &endpoint), on_output).await
}

/// Returns the options for a suite's jobs, and those for each forked call within them. Files run side
/// by side and are tried again. A command runs once, and its calls get the workers.
fn divide_options(mut for_jobs: Options) -> (Options, Options) {
    let mut for_calls = for_jobs.clone();
    let is_command = matches!(for_jobs.work, Work::Shell(_));
    let alone = if is_command { &mut for_jobs } else { &mut for_calls };
    alone.workers = None;
    alone.gpus.per_worker = None;
    if is_command {
        for_jobs.retries = 0;
    }
    (for_jobs, for_calls)
}

/// Resets the options that a suite which starts its own processes cannot honour, and returns a
/// warning that names them.
fn drop_unusable(options: &mut Options) -> Option<String> {
    let is_scripts = matches!(options.work, Work::Scripts(_));
    let is_command = matches!(options.work, Work::Shell(_));
    if is_command && options.fork {
        return None;
    }
    let mut names = Vec::new();
    if !is_scripts && options.workers.take().is_some_and(|count| count.get() > 1) {
        names.push("`workers`");
    }
    if !is_scripts && options.gpus.per_worker.take().is_some() {
        names.push("`gpus-per-worker`");
    }
    if is_command && std::mem::take(&mut options.retries) > 0 {
        names.push("`retries`");
    }
    // Each script has a process of its own anyway.
    let isolation = std::mem::take(&mut options.isolation);
    if isolation == Isolation::Test || (isolation == Isolation::File && !is_scripts) {
        names.push("`isolate`");
    }
    if names.is_empty() {
        return None;
    }
    let why = if is_command { "cannot fork its pytests" } else { "starts its own processes" };
    Some(format!("this suite {why}, so it ignores {}", names.join(" and ")))
}

/// Gives each worker a whole GPU if none can be shared. Returns a warning if that costs workers.
fn heed_exclusive_mode(options: &mut Options) -> Option<String> {
    let outcome = match options.gpus.per_worker {
        _ if !options.gpus.exclusive => return None,
        Some(Share::OneAmong(workers)) if workers.get() > 1 => {
            options.gpus.per_worker = Some(Share::Whole(NonZeroUsize::MIN));
            "each worker gets a whole one"
        }
        None if options.is_parallel() => "one worker runs at a time; set `gpus-per-worker: 1`",
        _ => return None,
    };
    Some(format!("a GPU in exclusive mode cannot be shared, so {outcome}"))
}

fn too_few_gpus(Options { gpus, .. }: &Options) -> Summary {
    let each = gpus.per_worker.map_or(1, Share::gpus);
    let reason =
        format!("each worker needs {each} GPUs, and this machine has {}", gpus.visible_at_once());
    Summary::new(Status::Error, Some(reason), Some("lower `gpus-per-worker`".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_names_each_option_that_the_kind_of_work_cannot_use() {
        let ignored = |work, fork| {
            let mut options = Options::new("python", "/project");
            options.work = work;
            options.fork = fork;
            options.workers = NonZeroUsize::new(2);
            options.retries = 1;
            options.isolation = Isolation::File;
            let warning = drop_unusable(&mut options).unwrap_or_default();
            warning.rsplit("ignores ").next().unwrap().to_owned()
        };
        let command = || Work::Shell("true".into());
        assert_eq!(ignored(Work::Scripts(Vec::new()), true), "");
        assert_eq!(ignored(Work::Pytest, true), "`workers` and `isolate`");
        assert_eq!(ignored(command(), true), "");
        assert_eq!(ignored(command(), false), "`workers` and `retries` and `isolate`");
    }
}
