//! Requests to the services and to their storage, each retried and watched for a stall.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use gpu_test_http::{Retries, Setback};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::progress::Progress;
use super::{Blocks, Packed};
use crate::Error;

const STALL_LIMIT: Duration = Duration::from_mins(1);
/// The longest that a job on GitHub's own runners lasts. It only ends a transfer that trickles.
const LONGEST_REQUEST: Duration = Duration::from_hours(6);
const LONGEST_MESSAGE: usize = 300;
const AZURE_VERSION: &str = "2026-04-06";
const NO_TOKEN: &str = "GitHub gives this service only to an Action, not to a `run:` step";

/// Whoever has it can read or write the blob, so it has no `Debug` and no `Display`.
#[derive(Deserialize)]
pub(crate) struct SignedUrl(String);

pub(crate) struct Connection {
    client: Client,
    token: String,
    scratch: PathBuf,
    pub(crate) stall_limit: Duration,
}

/// The URL in the variable `name`.
pub(crate) fn setting(variable: impl Fn(&str) -> Option<String>, name: &str) -> Result<Url, Error> {
    let url = variable(name).and_then(|text| Url::parse(&text).ok());
    url.ok_or_else(|| Error::Unavailable(format!("this server has no such service ({name})")))
}

impl Connection {
    pub(crate) fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let Some(token) = variable("ACTIONS_RUNTIME_TOKEN") else {
            let reason =
                variable("GITHUB_ACTIONS").map_or("this is not GitHub Actions", |_| NO_TOKEN);
            return Err(Error::Unavailable(reason.into()));
        };
        Ok(Self {
            client: gpu_test_http::client(LONGEST_REQUEST)?,
            token,
            scratch: variable("RUNNER_TEMP").map_or_else(std::env::temp_dir, PathBuf::from),
            stall_limit: STALL_LIMIT,
        })
    }

    pub(crate) fn token(&self) -> &str {
        &self.token
    }

    pub(crate) fn authorized(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url).bearer_auth(&self.token)
    }

    pub(crate) async fn twirp<T: DeserializeOwned>(
        &self,
        server: &Url,
        service: &str,
        method: &'static str,
        message: &Value,
    ) -> Result<T, Error> {
        let mut url = server.clone();
        url.set_path(&format!("twirp/github.actions.results.api.v1.{service}/{method}"));
        let request =
            || self.authorized(Method::POST, url.clone()).header(CONTENT_TYPE, "application/json");
        self.exchange(method, request, message.to_string().into()).await
    }

    /// An empty reply reads as JSON's `null`.
    pub(crate) async fn exchange<T: DeserializeOwned>(
        &self,
        what: &'static str,
        request: impl Fn() -> RequestBuilder,
        body: Bytes,
    ) -> Result<T, Error> {
        self.persist(what, async |progress| {
            let mut request = request();
            if !body.is_empty() {
                request = request.body(progress.body(body.clone()));
            }
            let reply = self.send(what, request).await?.bytes().await.map_err(silence(what))?;
            // The parser's own message could quote a signed URL.
            serde_json::from_slice(if reply.is_empty() { b"null" } else { &reply }).map_err(|_| {
                Setback::Passing(Error::service(what, "the reply is not what the service sends"))
            })
        })
        .await
    }

    /// Writes an Azure block blob.
    pub(crate) async fn upload(
        &self,
        url: &SignedUrl,
        blocks: Blocks,
        kind: &str,
    ) -> Result<Packed, Error> {
        // Parsing the query and writing it again could change the signature's spelling.
        let joint = if url.0.contains('?') { '&' } else { '?' };
        let put = async |query: &str, content_type: &str, body: Bytes| {
            let what = "sending the archive";
            self.persist(what, async |progress| {
                let request = (self.client.put(format!("{}{joint}{query}", url.0)))
                    .header("x-ms-version", AZURE_VERSION)
                    .header("x-ms-blob-content-type", kind)
                    .header(CONTENT_TYPE, content_type);
                self.send(what, request.body(progress.body(body.clone()))).await.map(drop)
            })
            .await
        };
        let mut list = String::from(r#"<?xml version="1.0" encoding="UTF-8"?><BlockList>"#);
        let packed = blocks.drain(async |offset, block| {
            // Ids must have one length. Base64 of 18 digits needs no escaping in a URL.
            let id = BASE64_STANDARD.encode(format!("{offset:018}"));
            list.extend(["<Latest>", &id, "</Latest>"]);
            put(&format!("comp=block&blockid={id}"), "application/octet-stream", block).await
        });
        let packed = packed.await?;
        put("comp=blocklist", "application/xml", (list + "</BlockList>").into()).await?;
        Ok(packed)
    }

    /// Into a file with no name, which is left at its start.
    pub(crate) async fn download(&self, url: &SignedUrl) -> Result<File, Error> {
        let what = "fetching the archive";
        let on_disk = |error| Setback::Lasting(Error::File(self.scratch.clone(), error));
        self.persist(what, async |progress| {
            let mut file = tempfile::tempfile_in(&self.scratch).map_err(on_disk)?;
            let mut reply = self.send(what, self.client.get(&url.0)).await?;
            while let Some(piece) = reply.chunk().await.map_err(silence(what))? {
                file.write_all(&piece).map_err(on_disk)?;
                progress.note();
            }
            file.rewind().map_err(on_disk)?;
            Ok(file)
        })
        .await
    }

    /// What a server said, on one short line, without the token or any word that may be signed.
    pub(crate) fn quote(&self, message: &str) -> String {
        let is_secret = |word: &str| word.contains("://") || word.contains("sig=");
        let message = message.replace(&self.token, "***");
        let words =
            message.split_whitespace().map(|word| if is_secret(word) { "***" } else { word });
        words.collect::<Vec<_>>().join(" ").chars().take(LONGEST_MESSAGE).collect()
    }

    async fn persist<T>(
        &self,
        what: &'static str,
        attempt: impl AsyncFn(&Progress) -> Result<T, Setback<Error>>,
    ) -> Result<T, Error> {
        let watched = async || {
            let progress = Progress::default();
            progress.watch(self.stall_limit, Box::pin(attempt(&progress))).await.unwrap_or_else(
                || {
                    let limit = humantime::format_duration(self.stall_limit);
                    Err(Setback::Passing(Error::service(
                        what,
                        format!("nothing moved for {limit}"),
                    )))
                },
            )
        };
        Retries::default().run(watched).await
    }

    async fn send(
        &self,
        what: &'static str,
        request: RequestBuilder,
    ) -> Result<Response, Setback<Error>> {
        let reply = request.send().await.map_err(silence(what))?;
        let status = reply.status();
        if status.is_success() {
            return Ok(reply);
        }
        let headers = reply.headers().clone();
        let body = reply.bytes().await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Azure's own text quotes the signature.
        let azure = headers.get("x-ms-error-code").and_then(|code| code.to_str().ok());
        let problem = match body["msg"].as_str().or(body["message"].as_str()).or(azure) {
            Some(message) => format!("{status}: {}", self.quote(message)),
            None => status.to_string(),
        };
        let error = Error::Service { request: what, status: Some(status.as_u16()), problem };
        Err(Setback::of_reply(error, status, &headers))
    }
}

fn silence(what: &'static str) -> impl Fn(reqwest::Error) -> Setback<Error> {
    move |error| {
        let host = error.url().and_then(Url::host_str).map(|host| format!("{host}: "));
        let error = error.without_url();
        let first: &dyn std::error::Error = &error;
        let cause = std::iter::successors(Some(first), |it| it.source()).last().unwrap_or(first);
        let problem = format!("{}{cause}", host.unwrap_or_default());
        Setback::of_transport_error(Error::service(what, problem), &error)
    }
}
