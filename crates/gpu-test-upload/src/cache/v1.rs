//! The older protocol, which GitHub Enterprise Server and act speak.

use bytes::Bytes;
use reqwest::header::{ACCEPT, CONTENT_RANGE, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::{Entry, Found, Saved, archive};
use crate::actions::{Connection, SignedUrl};
use crate::error::Error;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    cache_key: Option<String>,
    archive_location: Option<SignedUrl>,
    cache_id: Option<u64>,
}

pub(super) async fn find(connection: &Connection, entry: &Entry) -> Result<Option<Found>, Error> {
    let mut url = resource(&connection.server, "cache");
    let keys = [vec![entry.key()], entry.restore_keys()].concat().join(",");
    url.query_pairs_mut().append_pair("keys", &keys).append_pair("version", &entry.version());
    let get = || request(connection, Method::GET, &url);
    let reply: Option<Reply> =
        connection.exchange("searching the cache", get, Bytes::new()).await?;
    Ok(reply.and_then(|reply| Some(Found { key: reply.cache_key?, url: reply.archive_location? })))
}

pub(super) async fn save(connection: &Connection, entry: &Entry) -> Result<Saved, Error> {
    // Leave out `cacheSize`: it is optional, and not known until the archive has been sent.
    let message = json!({"key": entry.key(), "version": entry.version()});
    let url = resource(&connection.server, "caches");
    let id = match post(connection, "reserving the key", &url, &message).await {
        Ok(Some(Reply { cache_id: Some(id), .. })) => id,
        Err(error) if !error.is_conflict() => return Err(error),
        _ => return Ok(Saved::Taken),
    };
    let url = resource(&connection.server, &format!("caches/{id}"));
    let packed = archive::pack(entry.clone()).drain(async |offset, block| {
        let range = format!("bytes {offset}-{}/*", offset + block.len() as u64 - 1);
        let patch = || {
            request(connection, Method::PATCH, &url)
                .header(CONTENT_TYPE, "application/octet-stream")
                .header(CONTENT_RANGE, &range)
        };
        connection.exchange::<IgnoredAny>("sending the archive", patch, block).await.map(drop)
    });
    let size = packed.await?.size;
    post::<IgnoredAny>(connection, "committing the archive", &url, &json!({"size": size})).await?;
    Ok(Saved::Stored(size))
}

async fn post<T: DeserializeOwned>(
    connection: &Connection,
    what: &'static str,
    url: &Url,
    message: &Value,
) -> Result<T, Error> {
    let post = || request(connection, Method::POST, url).header(CONTENT_TYPE, "application/json");
    connection.exchange(what, post, message.to_string().into()).await
}

fn request(connection: &Connection, method: Method, url: &Url) -> RequestBuilder {
    let request = connection.authorized(method, url.clone());
    request.header(ACCEPT, "application/json;api-version=6.0-preview.1")
}

fn resource(server: &Url, name: &str) -> Url {
    let mut url = server.clone();
    url.set_path(&format!("{}/_apis/artifactcache/{name}", server.path().trim_end_matches('/')));
    url
}
