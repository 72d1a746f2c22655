//! How a plan names one state of the history. Shards that read different states would divide the
//! tests differently.

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::cache::HistoryCache;
use super::{History, HistoryStore, MAX_BYTES, file};
use crate::base::error::{Failure, Fault};
use crate::host;

/// An Action's input is a variable, which Linux limits to 128 KiB, and the matrix needs room too.
const MAX_COPY_BYTES_IN_INPUT: usize = 64 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pin {
    #[default]
    None,
    /// The history itself, gzipped and in base64.
    Copy(String),
    Cache {
        prefix: String,
        digest: String,
        /// What follows `prefix` in the key, if that is not `digest`, as when another release saved it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        suffix: Option<String>,
    },
    File {
        path: PathBuf,
        digest: String,
    },
}

impl Pin {
    /// Pins `history`, which was loaded from `store`.
    pub(crate) fn of(history: &History, store: &HistoryStore) -> Self {
        let digest = history.digest();
        match store {
            _ if history.suites.is_empty() && history.commits.is_empty() => Self::None,
            HistoryStore::Nowhere => Self::None,
            HistoryStore::Cache(cache) => {
                let suffix = cache.restored.borrow().clone().filter(|suffix| *suffix != digest);
                Self::Cache { prefix: cache.prefix.clone(), digest, suffix }
            }
            HistoryStore::File(path) => {
                let copy = pack(history);
                let is_input = host::variable("GITHUB_ACTIONS").is_some();
                if is_input && copy.len() > MAX_COPY_BYTES_IN_INPUT {
                    Self::File { path: path.clone(), digest }
                } else {
                    Self::Copy(copy)
                }
            }
        }
    }

    pub(crate) async fn load(&self) -> Result<History, Failure> {
        let unchanged = |history: History, digest: &str| {
            ensure!(history.digest() == digest, "it is gone, or has changed");
            Ok(history)
        };
        let loading = async {
            match self {
                Self::None => Ok(History::default()),
                Self::Copy(text) => unpack(text),
                Self::File { path, digest } => unchanged(file::read(path)?, digest),
                Self::Cache { prefix, digest, suffix } => {
                    let cache = HistoryCache::detect_for_shard()?;
                    let found = cache.get(prefix, suffix.as_ref().unwrap_or(digest)).await?;
                    unchanged(found.transpose()?.unwrap_or_default(), digest)
                }
            }
        };
        loading.await.map_err(|error| {
            Failure::of(Fault::Infrastructure, error)
                .prefixed("cannot get the history that the plan was made with")
                .with_hint("run all jobs again, the plan too")
        })
    }
}

fn pack(history: &History) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let packed = encoder.write_all(history.to_json().as_bytes()).and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(packed.expect("writing to memory cannot fail"))
}

fn unpack(text: &str) -> Result<History> {
    let packed = BASE64_STANDARD.decode(text)?;
    let mut json = String::new();
    GzDecoder::new(&packed[..]).take(MAX_BYTES).read_to_string(&mut json)?;
    History::parse(&json)
}
