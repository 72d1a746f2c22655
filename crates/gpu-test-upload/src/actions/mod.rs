//! What GitHub's artifact and cache services share: the job's token, Twirp, and signed URLs.

mod background;
mod blocks;
mod connection;
mod progress;

pub(crate) use self::background::{Interest, in_background};
pub(crate) use self::blocks::{Blocks, Packed, Sink};
pub(crate) use self::connection::{Connection, SignedUrl, setting};

/// Deflate's. It is several times as fast as the usual 6, and unlike 1 it does not make wheels and
/// checkpoints larger.
pub(crate) const COMPRESSION_LEVEL: u8 = 2;
