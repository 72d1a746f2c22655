//! The engine for shell commands, scripts and launchers: starts each job so that any pytest or
//! unittest within it attaches to the runner.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{env, io};

use super::calls::JobCalls;
use super::event_loop::{Engine, Task};
use super::limits::DetailLimit;
use crate::core::script::ScriptCore;
use crate::junit::JunitFiles;
use crate::protocol::{
    AttachedSettings, CallUpdate, GpuSettings, Job, JobSpec, JobUpdate, Role, SessionUpdate,
    WorkerId,
};
use crate::session::job::{self, JobProcess};
use crate::session::scratch::Scratch;
use crate::session::{JobLaunch, injection};
use crate::{Event, Options, Work};

/// Names the file that a `script` suite runs, for `sitecustomize.py`.
const SCRIPT_VARIABLE: &str = "GPU_TEST_SCRIPT";
/// These repeat our hash seed, which is for the file's own Python, or for each call. The programs that
/// those start must not get it.
const SCRIPT_SEED: &str = "GPU_TEST_SCRIPT_SEED";
const CALLS_SEED: &str = "GPU_TEST_CALLS_SEED";

pub(super) struct ScriptEngine<'a> {
    /// The options for each forked call.
    options: &'a Options,
    scratch: &'a Scratch,
    detail_limit: DetailLimit,
}

impl<'a> ScriptEngine<'a> {
    pub(super) fn new(options: &'a Options, scratch: &'a Scratch) -> io::Result<Self> {
        injection::create(scratch.path())?;
        Ok(Self { options, scratch, detail_limit: DetailLimit::default() })
    }

    /// `settings` is the file with which the job's sessions attach.
    fn command(&self, job: Job, settings: &Path, leaves_pythonpath: bool) -> Command {
        let Self { options, scratch, .. } = *self;
        let is_file = matches!(options.work, Work::Scripts(_));
        let mut words = job.command_line;
        // A Python that is ours to start can still be reached.
        if leaves_pythonpath
            && !matches!(options.work, Work::Shell(_))
            && let Some(at) = words.iter().position(|word| *word == *options.python.as_os_str())
        {
            words.splice(at..at, injection::reaching_words(scratch.path()));
        }
        let mut command = scratch.command(&words[0]);
        command.args(&words[1..]);
        // If output were buffered, the last lines before a crash would be lost. By the spelling, our
        // Python side tells this value from a script's own, and keeps it from the processes of tests.
        if options.variable("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "01");
        }
        for name in [SCRIPT_VARIABLE, SCRIPT_SEED, CALLS_SEED, injection::LEAVES_PYTHONPATH] {
            command.env_remove(name);
        }
        if let Some((name, seed)) = scratch.hash_seed() {
            let is_for_script = is_file && options.launcher.is_empty();
            command
                .env(name, &seed)
                .env(if is_for_script { SCRIPT_SEED } else { CALLS_SEED }, seed);
        }
        if is_file {
            command.env(SCRIPT_VARIABLE, options.directory.join(&job.id));
        }
        injection::apply(scratch.path(), &mut command, settings);
        if leaves_pythonpath {
            injection::leave_pythonpath_alone(&mut command, options);
        }
        command
    }
}

impl Engine<ScriptCore> for ScriptEngine<'_> {
    fn start(&mut self, spec: JobSpec, launch: JobLaunch) -> io::Result<Task> {
        let Self { options, scratch, .. } = *self;
        let is_file = matches!(options.work, Work::Scripts(_));
        let fail_if_too_few = options.gpus.fail_if_too_few;
        let installed = launch.gpus.len().min(options.gpus.visible_at_once());
        let settings = AttachedSettings {
            suite: &options.name,
            directory: &options.directory,
            launcher_variables: Role::variables(),
            quarantine: &options.quarantine,
            verbose: options.verbose && is_file,
            may_fork: options.fork,
            shard: options.shard.as_ref().map(|shard| (shard.number(), shard.count())),
            done: &spec.done,
            gpus: GpuSettings { installed, fail_if_too_few },
        };
        let endpoint = scratch.endpoint(&launch.outbox.worker.to_string(), settings)?;
        let disturbed = injection::disturbed_script(&spec.job.command_line, options);
        let mut command = self.command(spec.job, &endpoint.settings, disturbed.is_some());
        command.envs(&launch.lease_env);

        let mut options = options.clone();
        if !launch.lease_env.is_empty() {
            options.gpus.ids.clone_from(&launch.gpus);
        }
        let junit = JunitFiles::new(&options);
        let calls = Arc::new(JobCalls::new(options, scratch.path(), environment_of(&command)));
        let run_call = Box::new(move |launch| Box::pin(calls.clone().run(launch)) as _);
        let process = JobProcess { command, endpoint, run_call, junit };
        Ok(Box::pin(async move {
            if let Some(script) = disturbed {
                let text = format!(
                    "{script} uses PYTHONPATH in sh or make, so gpu-test leaves that variable unset, and \
                     may not reach the tests of a virtual environment; set PYTHONPATH in `env` to get \
                     their results"
                );
                launch.outbox.emit(Event::Warning(text)).await;
            }
            job::supervise(process, launch).await
        }))
    }

    fn on_update(&mut self, _: WorkerId, update: &mut JobUpdate) {
        let results = match update {
            JobUpdate::Watched { update: SessionUpdate::Progress(progress), .. } => {
                return self.detail_limit.apply_to_all(progress);
            }
            JobUpdate::Forked { update: CallUpdate::Event(Event::Finished(test)), .. } => {
                std::slice::from_mut(&mut **test)
            }
            JobUpdate::Junit { results, .. } => results,
            _ => return,
        };
        for test in results {
            test.attempts_mut().for_each(|attempt| self.detail_limit.apply(attempt));
        }
    }
}

fn environment_of(command: &Command) -> BTreeMap<String, String> {
    let mut variables: BTreeMap<_, _> = env::vars_os().map(|(name, it)| (name, Some(it))).collect();
    variables.extend(command.get_envs().map(|(name, it)| (name.into(), it.map(Into::into))));
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    variables.into_iter().filter_map(|(name, value)| Some((text(name), text(value?)))).collect()
}
