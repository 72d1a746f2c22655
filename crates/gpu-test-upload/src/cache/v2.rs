//! The calls of `CacheService`, which github.com speaks.

use serde::Deserialize;
use serde_json::json;

use super::{Entry, Found, Saved, archive};
use crate::actions::{Connection, SignedUrl};
use crate::error::Error;

const SERVICE: &str = "CacheService";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    ok: bool,
    #[serde(alias = "signedDownloadUrl")]
    signed_download_url: Option<SignedUrl>,
    #[serde(alias = "signedUploadUrl")]
    signed_upload_url: Option<SignedUrl>,
    #[serde(alias = "matchedKey")]
    matched_key: String,
    message: String,
}

pub(super) async fn find(connection: &Connection, entry: &Entry) -> Result<Option<Found>, Error> {
    let message = json!({
        "key": entry.key(),
        "restore_keys": entry.restore_keys(),
        "version": entry.version(),
    });
    let reply: Reply = connection.twirp(SERVICE, "GetCacheEntryDownloadURL", &message).await?;
    let url = reply.signed_download_url.filter(|_| reply.ok);
    Ok(url.map(|url| Found { key: reply.matched_key, url }))
}

pub(super) async fn save(connection: &Connection, entry: &Entry) -> Result<Saved, Error> {
    let declined = |method, reply: Reply| {
        let reason = if reply.message.is_empty() { "the service declined" } else { &reply.message };
        Err(Error::service(method, connection.quote(reason)))
    };
    let mut message = json!({"key": entry.key(), "version": entry.version()});
    let method = "CreateCacheEntry";
    let url = match connection.twirp(SERVICE, method, &message).await {
        Ok(Reply { ok: true, signed_upload_url: Some(url), .. }) => url,
        Ok(reply) if !reply.message.is_empty() => return declined(method, reply),
        Err(error) if !error.is_conflict() => return Err(error),
        _ => return Ok(Saved::Taken),
    };
    let blocks = archive::pack(entry.clone());
    let size = connection.upload(&url, blocks, "application/octet-stream").await?.size;
    message["size_bytes"] = size.to_string().into();
    let method = "FinalizeCacheEntryUpload";
    let reply: Reply = connection.twirp(SERVICE, method, &message).await?;
    if reply.ok { Ok(Saved::Stored(size)) } else { declined(method, reply) }
}
