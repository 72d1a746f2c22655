//! What GitHub's artifact and cache services share: the job's token, Twirp, and signed URLs.

mod background;
mod blocks;
mod connection;
mod progress;

pub(crate) use self::background::{Cancellable, in_background};
pub(crate) use self::blocks::Blocks;
pub(crate) use self::connection::{Connection, SignedUrl};

/// The deflate level. Level 2 is several times as fast as the usual 6, and unlike level 1 it does
/// not enlarge files that are already compressed, such as wheels and checkpoints.
pub(crate) const COMPRESSION_LEVEL: u8 = 2;
