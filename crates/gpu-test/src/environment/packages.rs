//! Asks a suite's Python about its packages.

use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_test_env::Environment;
use gpu_test_probe::packages::{Error, Findings, Installed, Requirements};

use super::TempResources;
use crate::base::error::{Failure, Fault, Result};
use crate::settings::{EnvSpec, Interpreter, ResolvedEnv};

/// An interpreter with the variables and the folder that a suite's tests get.
#[derive(Clone, PartialEq)]
pub(crate) struct SuitePython {
    interpreter: Interpreter,
    variables: Environment,
    directory: PathBuf,
}

impl SuitePython {
    pub(crate) fn new(spec: &EnvSpec, env: &ResolvedEnv) -> Result<Self> {
        Ok(Self {
            interpreter: spec.interpreter(env)?,
            variables: env.variables.clone(),
            directory: spec.directory(env)?,
        })
    }

    /// The versions that reports always list, such as Python's and torch's.
    pub(crate) async fn versions(&self) -> Option<Findings> {
        self.check(&Requirements::default()).await.ok()
    }

    /// `root` is the project's folder.
    pub(crate) async fn installed(&self, root: &Path) -> Result<Installed, Error> {
        Installed::list(root, || self.command()).await
    }

    fn command(&self) -> Command {
        let mut command = self.interpreter.command(&self.variables);
        command.current_dir(&self.directory).env("PWD", &self.directory);
        command
    }

    /// This Python as a key for the cache of checks, which is equal for suites that differ only in `temp`.
    pub(super) fn with_placeholders(&self, temp: &TempResources) -> Self {
        Self { variables: temp.with_placeholders(&self.variables), ..self.clone() }
    }

    pub(super) async fn check(&self, required: &Requirements) -> Result<Findings> {
        required.check(|| self.command()).await.map_err(|error| {
            let is_io = matches!(error, Error::Io(_));
            let fault = if is_io { Fault::Infrastructure } else { Fault::Usage };
            let program = self.interpreter.program.display();
            Failure::of(fault, error).prefixed(format!("cannot check the packages of {program}"))
        })
    }
}
