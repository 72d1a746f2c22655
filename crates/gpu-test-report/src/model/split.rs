//! The digests from which `merge` can tell that a suite's shards ran each test exactly once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How one shard divided the whole suite. If all shards have the same `total`, `collection` and
/// `assignment`, each test was assigned to exactly one of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Split {
    /// The number of tests collected, or of files or commands if those are assigned whole.
    pub total: usize,
    /// Whether `total` counts files or commands, each of which may give any number of tests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub coarse: bool,
    /// A digest of all the collected ids. Their order does not affect it.
    pub collection: String,
    /// A digest of the shard that each id was assigned to.
    pub assignment: String,
    /// The files that were divided between shards before collection, each with a digest of the
    /// tests that this shard then collected from it. A shard lists only the files of which it has a
    /// part.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cut_files: BTreeMap<String, String>,
}

impl Split {
    /// Computes the digests from pairs of a test id and the number of its shard. `coarse` is false.
    #[doc(hidden)]
    pub fn of<'a>(assignment: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let mut pairs: Vec<_> = assignment.into_iter().collect();
        pairs.sort_unstable();
        Self {
            total: pairs.len(),
            coarse: false,
            collection: digest(pairs.iter().map(|(id, _)| format!("{id}\0"))),
            assignment: digest(pairs.iter().map(|(id, shard)| format!("{id}\0{shard}\0"))),
            cut_files: BTreeMap::new(),
        }
    }
}

/// FNV-1a, which unlike the standard library's hashes is the same in every build.
fn digest(texts: impl Iterator<Item = String>) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:016x}", texts.flat_map(String::into_bytes).fold(0xcbf2_9ce4_8422_2325, step))
}
