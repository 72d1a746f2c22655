//! Why a command did not succeed, and the exit code that says so.

use crate::hint;

/// Whose fault it is. Each is its own exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A test or a set-up step failed.
    Project = 1,
    /// The usage or the configuration is wrong, or a requirement is unmet.
    Usage = 2,
    /// The machine or a service failed, so running again may help.
    Infrastructure = 3,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) fault: Fault,
    pub(crate) reason: String,
    pub(crate) hint: Option<String>,
}

impl Failure {
    pub(crate) fn new(fault: Fault, reason: impl Into<String>) -> Self {
        Self { fault, reason: reason.into(), hint: None }
    }

    /// The reason is the error with all its causes. A [`hint::error`] keeps its hint.
    pub(crate) fn of(fault: Fault, error: impl Into<anyhow::Error>) -> Self {
        let error = error.into();
        Self { fault, reason: format!("{error:#}"), hint: hint::of(&error).map(String::from) }
    }

    pub(crate) fn hinting(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Flags and the configuration are read with `anyhow`, and its errors are the user's to mend.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::of(Fault::Usage, error)
    }
}
