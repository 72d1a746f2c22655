//! The messages about a *forked call*: a script's pytest that runs on the engine of a pytest suite.
//!
//! Its *parent* is the script's own process, which forks the workers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpu_test_process::Signal;
use serde::{Deserialize, Serialize};

use crate::{Event, Summary};

/// Once a script has sent its pytest one of these, no worker is started, even if none dies of it.
pub(crate) const ENDING_SIGNALS: [Signal; 4] =
    [Signal::HANGUP, Signal::INTERRUPT, Signal::KILL, Signal::TERMINATE];

/// A script is about to run pytest, and waits for [`ParentRequest`]s.
#[derive(Debug, Deserialize)]
pub(crate) struct Offer {
    pub(crate) args: Vec<String>,
    pub(crate) directory: PathBuf,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) why_not_forked: Option<String>,
    /// Why the tests have to run in one process, as long as that lives.
    pub(crate) why_not_divided: Option<String>,
}

/// All but `Fork` end the call.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ParentRequest {
    /// The descriptors of the new process's keeper and of its pipe come attached.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux forks"))]
    Fork { settings_file: PathBuf, is_snapshot: bool },
    /// The host has gone on as the program, and has exited with this code.
    Exit { code: i32 },
    /// End by this signal, as pytest has.
    Die { signal: i32 },
    /// No worker has gone on as the program, so return this status from pytest.
    Return { code: i32 },
    /// Run pytest with no fork, as a watched session.
    Watch {},
}

/// What the core of the job is told about one of its forked calls.
#[derive(Clone, Debug)]
pub(crate) enum CallUpdate {
    Began,
    Event(Event),
    /// The host has returned from pytest, and the rest of the program is running.
    Returned,
    /// The parent waits to be resumed. The summary is `None` if there was nothing to run, or if the
    /// session is to be watched.
    Ended {
        summary: Option<Box<Summary>>,
        exit_code: Option<i32>,
    },
}
