//! The engine for shell commands, scripts and launchers: starts each job so that any pytest or
//! unittest within it attaches to the runner.

use std::ffi::OsString;
use std::io;

use super::event_loop::{Engine, Task};
use super::limits::DetailLimit;
use crate::core::script::ScriptCore;
use crate::protocol::{AttachedSettings, GpuSettings, JobUpdate, Role, SessionUpdate, WorkerId};
use crate::session::scratch::Scratch;
use crate::session::{JobLaunch, injection, job};
use crate::{Options, Work};

pub(super) struct ScriptEngine<'a> {
    options: &'a Options,
    scratch: &'a Scratch,
    detail_limit: DetailLimit,
}

impl<'a> ScriptEngine<'a> {
    pub(super) fn new(options: &'a Options, scratch: &'a Scratch) -> io::Result<Self> {
        injection::create(scratch.path())?;
        Ok(Self { options, scratch, detail_limit: DetailLimit::default() })
    }
}

impl Engine<ScriptCore> for ScriptEngine<'_> {
    fn start(&mut self, words: Vec<OsString>, launch: JobLaunch) -> io::Result<Task> {
        let options = self.options;
        let fail_if_too_few = options.gpus.fail_if_too_few;
        let settings = AttachedSettings {
            suite: &options.name,
            directory: &options.directory,
            launcher_variables: Role::variables(),
            quarantine: &options.quarantine,
            verbose: options.verbose && matches!(options.work, Work::Scripts(_)),
            gpus: GpuSettings { installed: launch.gpu_count, fail_if_too_few },
        };
        let endpoint = self.scratch.endpoint(&launch.outbox.worker.to_string(), settings)?;
        let mut command = self.scratch.command(&words[0]);
        // If output were buffered, the last lines before a crash would be lost.
        command.args(&words[1..]).envs(&launch.lease_env).env("PYTHONUNBUFFERED", "1");
        injection::apply(self.scratch.path(), &mut command, &endpoint.settings);
        Ok(Box::pin(job::supervise(command, endpoint.listener, launch)))
    }

    fn on_update(&mut self, _: WorkerId, update: &mut JobUpdate) {
        if let SessionUpdate::Progress(progress) = &mut update.update {
            self.detail_limit.apply_to_all(progress);
        }
    }
}
