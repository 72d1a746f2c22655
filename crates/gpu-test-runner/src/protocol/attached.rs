//! The messages to and from a pytest or unittest that a script or a launcher started.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::{CaptureFiles, Offer, Progress};

/// The only message to a watched session, which waits for it after each failure.
pub(crate) const RESUME: &str = "resume";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "most messages are of the large variant")]
pub(crate) enum AttachedMessage {
    /// The first message of a pytest that may be forked.
    Offered(Offer),
    /// The parent of a forked call has been sent this signal.
    Signalled { number: i32 },
    /// The first message of a watched session, which sends all that follow.
    Joined(SessionInfo),
    /// The session is xdist's controller. Its workers report the tests, and it only the exit status.
    Delegated(()),
    /// The session runs these tests on the shard with this number, and on no other.
    Assigned { ids: Vec<String>, shard: usize },
    /// The file that pytest's `--junitxml` names.
    WritesJunit { path: PathBuf },
    /// The tests that the session is going to run.
    Announced { ids: Vec<String> },
    /// What the session is doing.
    Progress(Progress),
    /// Whole lines that one rank of a distributed test wrote.
    RankOutput { rank: usize, test: String, lines: String },
    /// See [`Event::OutsideFiles`](crate::Event::OutsideFiles). A script may send this with no session.
    OutsideFiles { names: Vec<String> },
    /// Captured lines that may declare a secret.
    Declared { lines: String },
}

#[derive(Debug, Default, Deserialize)]
pub(crate) struct SessionInfo {
    /// The values of the settings' `launcher_variables`.
    pub(crate) variables: HashMap<String, String>,
    /// Under xdist, a name that the controller and its workers share.
    pub(crate) xdist_run: Option<String>,
    /// pytest captures its tests' output, and unittest does not.
    pub(crate) captures_output: bool,
    pub(crate) capture: CaptureFiles,
    /// Where Python's `faulthandler` writes its stacks in a crash.
    pub(crate) fault_file: PathBuf,
}
