//! What can go wrong. No message holds a variable's value, which may be secret.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_process::Exit;

use crate::system::VENV_PYTHON;

/// Why an environment could not be built, or a step did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An expansion uses this variable, which is not set.
    #[error("${0} is not set")]
    Unset(String),
    /// This text is not a valid variable name.
    #[error("`{0}` cannot name a variable")]
    Name(String),
    /// A variable cannot have the value that it was given.
    #[error("`{name}` {problem}")]
    #[non_exhaustive]
    Value {
        /// The variable.
        name: String,
        /// What is wrong, phrased to follow the name in a sentence.
        problem: String,
    },
    /// An expansion, JSON or a step's exports are malformed in this way.
    #[error("{0}")]
    Syntax(String),
    /// No conda environment has this name or prefix.
    #[error("cannot find the conda environment `{name}`: {looked}")]
    #[non_exhaustive]
    NoConda {
        /// The name or the prefix.
        name: String,
        /// Which programs were asked, and what they printed.
        looked: String,
    },
    /// This folder is not a virtual environment.
    #[error("{} is not a virtual environment: it has no {VENV_PYTHON}", .0.display())]
    NoVenv(PathBuf),
    /// An activation script ended its shell or hung.
    #[error("cannot activate `{name}`: {problem}")]
    #[non_exhaustive]
    Activation {
        /// The environment.
        name: String,
        /// What happened, with what the scripts printed.
        problem: String,
    },
    /// This shell is not installed.
    #[error("there is no shell `{0}` on PATH")]
    NoShell(String),
    /// A step did not succeed.
    #[error("it ended with {0}")]
    Failed(Exit),
    /// A step was killed at its deadline.
    #[error("it did not end within {0:?}")]
    TimedOut(Duration),
    /// A program could not be started, or a temporary file could not be written or read.
    #[error("cannot {what}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        what: String,
        /// Why it failed.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io(what: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { what: what.into(), source }
    }

    pub(crate) fn value(name: &str, problem: impl Into<String>) -> Self {
        Self::Value { name: name.into(), problem: problem.into() }
    }
}
