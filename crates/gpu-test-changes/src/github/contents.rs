//! A repository's files, without a clone.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::GitHub;
use super::api::{Api, encode};
use crate::answer::Unknown;

impl GitHub {
    /// Downloads a file of at most 1 MB, by its path from the repository's root.
    ///
    /// Returns `None` if GitHub answers 404, which it also does if the token may not see the
    /// repository. Call [`Self::has_folder`] with an empty path to tell the two cases apart.
    #[doc(hidden)]
    pub async fn file(&self, commit: &str, path: &str) -> Result<Option<Vec<u8>>, String> {
        let Some(entry) = self.contents(commit, path).await? else { return Ok(None) };
        match (entry["encoding"].as_str(), entry["content"].as_str()) {
            (Some("base64"), Some(lines)) => {
                let bytes = BASE64_STANDARD.decode(lines.split_whitespace().collect::<String>());
                bytes.map(Some).map_err(|error| format!("cannot read GitHub's reply: {error}"))
            }
            (Some("none"), _) => Err("it is larger than the limit of 1 MB".into()),
            _ => Err("it is not a file".into()),
        }
    }

    /// Whether the repository has this folder at `commit`.
    #[doc(hidden)]
    pub async fn has_folder(&self, commit: &str, path: &str) -> Result<bool, String> {
        Ok(self.contents(commit, path).await?.is_some_and(|entries| entries.is_array()))
    }

    async fn contents(&self, commit: &str, path: &str) -> Result<Option<Value>, String> {
        let route = format!("contents/{}", encode(path));
        let route = format!("{}?ref={}", route.trim_end_matches('/'), encode(commit));
        let found = async { Api::new(self)?.find(&route).await };
        Ok(found.await.map_err(|Unknown(reason)| reason)?.ok().map(|reply| reply.body))
    }
}
