//! Runs a suite: picks the core and the engine for its kind of work, and drives them.

mod event_loop;
mod jobs;
mod limits;
mod pytest;
mod rerun;
mod script;
mod unrecorded;

use std::io;
use std::num::NonZeroUsize;

use gpu_test_report::Status;

use self::pytest::PytestEngine;
use self::script::ScriptEngine;
use crate::core::pytest::PytestCore;
use crate::core::script::ScriptCore;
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
    let starts_own_processes = options.work != Work::Pytest || !options.launcher.is_empty();
    if starts_own_processes && options.shard.is_some() {
        let reason = "a suite that starts its own processes cannot be divided among shards";
        return Ok(Summary::new(Status::Error, Some(reason.into()), Some("run it on one".into())));
    }
    if starts_own_processes && let Some(warning) = drop_unusable(&mut options) {
        on_event(Event::Warning(warning));
    }
    if let Some(slots) = options.gpus.slots() {
        let Some(slots) = NonZeroUsize::new(slots) else { return Ok(too_few_gpus(&options)) };
        options.workers = Some(options.workers.map_or(slots, |workers| workers.min(slots)));
    } else if options.gpus.per_worker.is_some() {
        let warning = "there is no GPU to share out, so the tests run without one";
        on_event(Event::Warning(warning.into()));
    }

    let scratch = Scratch::create(&options).map_err(Error)?;
    let summary = if starts_own_processes {
        let engine = ScriptEngine::new(&options, &scratch).map_err(Error)?;
        let core = ScriptCore::new(&options, jobs::list(&options));
        event_loop::run(&options, core, engine, cancel, on_event).await
    } else {
        let engine = PytestEngine::new(&options, &scratch);
        event_loop::run(&options, PytestCore::new(&options), engine, cancel, on_event).await
    };
    Ok(scratch.remove(summary.map_err(Error)?).await)
}

/// Resets the options that a suite which starts its own processes cannot honour, and returns a
/// warning that names them.
fn drop_unusable(options: &mut Options) -> Option<String> {
    let is_scripts = matches!(options.work, Work::Scripts(_));
    let mut names = Vec::new();
    if !is_scripts && options.workers.take().is_some_and(|count| count.get() > 1) {
        names.push("`workers`");
    }
    if !is_scripts && options.gpus.per_worker.take().is_some() {
        names.push("`gpus-per-worker`");
    }
    if matches!(options.work, Work::Shell(_)) && std::mem::take(&mut options.retries) > 0 {
        names.push("`retries`");
    }
    // Each script has a process of its own anyway.
    let isolation = std::mem::take(&mut options.isolation);
    if isolation == Isolation::Test || (isolation == Isolation::File && !is_scripts) {
        names.push("`isolate`");
    }
    if options.max_restarts.take().is_some() {
        names.push("`max-restarts`");
    }
    if names.is_empty() {
        return None;
    }
    Some(format!("this suite starts its own processes, so it ignores {}", names.join(" and ")))
}

fn too_few_gpus(Options { gpus, .. }: &Options) -> Summary {
    let each = gpus.per_worker.map_or(1, Share::gpus);
    let reason = format!("each worker needs {each} GPUs, and this machine has {}", gpus.ids.len());
    Summary::new(Status::Error, Some(reason), Some("lower `gpus-per-worker`".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_names_each_option_that_the_kind_of_work_cannot_use() {
        let ignored = |work| {
            let mut options = Options::new("python", "/project");
            options.work = work;
            options.workers = NonZeroUsize::new(2);
            options.retries = 1;
            options.isolation = Isolation::File;
            options.max_restarts = Some(3);
            drop_unusable(&mut options).unwrap().split_once("ignores ").unwrap().1.to_owned()
        };
        assert_eq!(ignored(Work::Scripts(Vec::new())), "`max-restarts`");
        assert_eq!(ignored(Work::Pytest), "`workers` and `isolate` and `max-restarts`");
        assert_eq!(
            ignored(Work::Shell("true".into())),
            "`workers` and `retries` and `isolate` and `max-restarts`"
        );
    }
}
