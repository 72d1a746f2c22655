//! Why a command did not succeed, and the exit code that says so.
//!
//! No other error converts to a [`Failure`] by itself. Whoever meets an error has to say whose
//! [`Fault`] it is, since CI jobs retry on one exit code and not on the others.

use std::fmt::Display;

use gpu_test_process::limits;
use gpu_test_report::Status;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// Whose fault a failure is. The discriminant is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A test or a set-up step failed.
    Project = 1,
    /// The usage or the configuration is wrong, or a requirement is unmet.
    Usage = 2,
    /// The machine or a service failed, so running again may help.
    Infrastructure = 3,
}

impl Fault {
    pub(crate) fn exit_code(self) -> u8 {
        self as u8
    }

    /// The status that reports give a run or a suite which ended with this fault.
    pub(crate) fn status(self) -> Status {
        if self == Self::Project { Status::Failed } else { Status::Error }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Failure {
    pub(crate) fault: Fault,
    pub(crate) reason: String,
    /// What the user can do about it. The console prints it after `hint:`.
    pub(crate) hint: Option<String>,
}

impl Failure {
    pub(crate) fn new(fault: Fault, reason: impl Into<String>) -> Self {
        Self { fault, reason: reason.into(), hint: None }
    }

    /// A mistake in the flags or the configuration.
    pub(crate) fn usage(reason: impl Into<String>) -> Self {
        Self::new(Fault::Usage, reason)
    }

    /// A failure whose reason is `error` followed by all of its causes. If the machine has run out of
    /// open files or processes, it is the machine's whatever `fault` says.
    pub(crate) fn of(fault: Fault, error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        match error.chain().find_map(|cause| limits::shortage(cause.downcast_ref()?)) {
            Some(shortage) => Self::new(Fault::Infrastructure, format!("{shortage}: {error:#}")),
            None => Self::new(fault, format!("{error:#}")),
        }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Puts `context` and a colon before the reason.
    pub(crate) fn prefixed(self, context: impl Display) -> Self {
        Self { reason: format!("{context}: {}", self.reason), ..self }
    }

    /// The reason and the hint as one text, for a failure that is reported only as a warning.
    pub(crate) fn as_warning(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}\nhint: {hint}", self.reason),
            None => self.reason.clone(),
        }
    }
}

/// Turns the error of a library into a [`Failure`].
pub(crate) trait OrFail<T> {
    fn or_fail(self, fault: Fault) -> Result<T>;

    /// Also says what was being done, as in "cannot write results.json".
    fn or_fail_with(self, fault: Fault, context: impl Display) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrFail<T> for Result<T, E> {
    fn or_fail(self, fault: Fault) -> Result<T> {
        self.map_err(|error| Failure::of(fault, error))
    }

    fn or_fail_with(self, fault: Fault, context: impl Display) -> Result<T> {
        self.map_err(|error| Failure::of(fault, error).prefixed(context))
    }
}
