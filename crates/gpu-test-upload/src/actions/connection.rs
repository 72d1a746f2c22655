//! Requests to GitHub's services and their blob storage, with retries and a limit on stalls.

use std::cell::Cell;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use gpu_test_http::{Retries, Setback, root_cause};
use reqwest::header::{CONTENT_RANGE, CONTENT_TYPE, RANGE};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::blocks::{Blocks, Packed};
use super::progress::Progress;
use crate::error::Error;
use crate::request::{self, Failure};

const STALL_LIMIT: Duration = Duration::from_mins(1);
/// GitHub's own client keeps trying for about half of this.
const OUTAGE_LIMIT: Duration = Duration::from_mins(1);
/// The time limit of a job on GitHub's own runners. Stalls are caught by `STALL_LIMIT`, so this
/// limit only ends a request that moves very slowly. A download then goes on in another.
const MAX_REQUEST_TIME: Duration = Duration::from_hours(6);
const AZURE_VERSION: &str = "2026-04-06";
const NO_TOKEN: &str = "GitHub gives this service only to an Action, not to a `run:` step";

/// A URL that grants access to a blob. It is a secret, so it has no `Debug` and no `Display`.
#[derive(Deserialize)]
pub(crate) struct SignedUrl(String);

/// The connection to one service.
pub(crate) struct Connection {
    client: Client,
    pub(crate) server: Url,
    pub(crate) token: String,
    scratch: PathBuf,
    pub(crate) stall_limit: Duration,
    /// Whether a request that fails is repeated for `OUTAGE_LIMIT`, or `stall_limit` if that is less, and
    /// not just a few times.
    pub(crate) waits_out_outages: bool,
}

impl Connection {
    /// Reads the job's token, and the service's URL from the variable `url_name`.
    pub(crate) fn detect(
        variable: impl Fn(&str) -> Option<String>,
        url_name: &str,
    ) -> Result<Self, Error> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let Some(token) = variable("ACTIONS_RUNTIME_TOKEN") else {
            let reason =
                variable("GITHUB_ACTIONS").map_or("this is not GitHub Actions", |_| NO_TOKEN);
            return Err(Error::Unavailable(reason.into()));
        };
        let server = variable(url_name).and_then(|text| Url::parse(&text).ok());
        let absent = || Error::Unavailable(format!("this server has no such service ({url_name})"));
        Ok(Self {
            client: gpu_test_http::client(MAX_REQUEST_TIME)?,
            server: server.ok_or_else(absent)?,
            token,
            scratch: variable("RUNNER_TEMP").map_or_else(std::env::temp_dir, PathBuf::from),
            stall_limit: STALL_LIMIT,
            waits_out_outages: false,
        })
    }

    pub(crate) fn authorized(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url).bearer_auth(&self.token)
    }

    /// Calls a method of a Twirp service, which is a POST of JSON to a URL that names both.
    pub(crate) async fn twirp<T: DeserializeOwned>(
        &self,
        service: &str,
        method: &'static str,
        message: &Value,
    ) -> Result<T, Error> {
        let mut url = self.server.clone();
        url.set_path(&format!("twirp/github.actions.results.api.v1.{service}/{method}"));
        let request =
            || self.authorized(Method::POST, url.clone()).header(CONTENT_TYPE, "application/json");
        self.exchange(method, request, message.to_string().into()).await
    }

    /// Sends `body` with retries, and parses the JSON reply. An empty reply is parsed as `null`.
    /// `what` names the request in errors.
    pub(crate) async fn exchange<T: DeserializeOwned>(
        &self,
        what: &'static str,
        request: impl Fn() -> RequestBuilder,
        body: Bytes,
    ) -> Result<T, Error> {
        self.with_retries(what, async |progress| {
            let mut request = request();
            if !body.is_empty() {
                request = progress.with_body(request, &body);
            }
            let reply = self.send(what, request).await?.bytes().await;
            let reply = reply.map_err(|error| self.setback(what, &error.into()))?;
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
        // Append to the URL as text: parsing and rewriting the query could re-encode the signature.
        let separator = if url.0.contains('?') { '&' } else { '?' };
        let put = async |query: &str, content_type: &str, body: Bytes| {
            let what = "sending the archive";
            self.with_retries(what, async |progress| {
                let request = (self.client.put(format!("{}{separator}{query}", url.0)))
                    .header("x-ms-version", AZURE_VERSION)
                    .header("x-ms-blob-content-type", kind)
                    .header(CONTENT_TYPE, content_type);
                self.send(what, progress.with_body(request, &body)).await.map(drop)
            })
            .await
        };
        let mut list = String::from(r#"<?xml version="1.0" encoding="UTF-8"?><BlockList>"#);
        let packed = blocks.drain(async |offset, block| {
            // Azure needs block ids of equal length. Base64 of 18 digits is safe in a URL.
            let id = BASE64_STANDARD.encode(format!("{offset:018}"));
            list.extend(["<Latest>", &id, "</Latest>"]);
            put(&format!("comp=block&blockid={id}"), "application/octet-stream", block).await
        });
        let packed = packed.await?;
        put("comp=blocklist", "application/xml", (list + "</BlockList>").into()).await?;
        Ok(packed)
    }

    /// Downloads a blob into an unnamed temporary file, which is returned rewound. A download that
    /// breaks off goes on from where it was.
    pub(crate) async fn download(&self, url: &SignedUrl) -> Result<File, Error> {
        let what = "fetching the archive";
        let on_disk = |error| Setback::Lasting(Error::File(self.scratch.clone(), error));
        let mut file = tempfile::tempfile_in(&self.scratch).map_err(Error::at(&self.scratch))?;
        let most_bytes = Cell::new(0);
        let attempt = async |progress: &Progress| {
            match self.download_rest(what, url, &file, progress).await {
                Ok(()) => Ok(true),
                // An attempt that broke off further on than any before it does not count against the
                // limit. One that stalls does, since `with_retries` drops it.
                Err(setback @ Setback::Passing(_)) => {
                    let bytes = (&file).stream_position().map_err(on_disk)?;
                    if bytes <= most_bytes.get() {
                        return Err(setback);
                    }
                    most_bytes.set(bytes);
                    Ok(false)
                }
                Err(setback) => Err(setback),
            }
        };
        while !self.with_retries(what, &attempt).await? {}
        file.rewind().map_err(Error::at(&self.scratch))?;
        Ok(file)
    }

    /// Makes one request for the part of a blob that `file` lacks.
    async fn download_rest(
        &self,
        what: &'static str,
        url: &SignedUrl,
        mut file: &File,
        progress: &Progress,
    ) -> Result<(), Setback<Error>> {
        let on_disk = |error| Setback::Lasting(Error::File(self.scratch.clone(), error));
        let start = file.stream_position().map_err(on_disk)?;
        let mut request = self.client.get(&url.0);
        if start > 0 {
            request = request.header(RANGE, format!("bytes={start}-"));
        }
        let mut reply = self.send(what, request).await?;
        if reply.status() == StatusCode::PARTIAL_CONTENT {
            let range = reply.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
            if !range.is_some_and(|range| range.starts_with(&format!("bytes {start}-"))) {
                return Err(Setback::Lasting(Error::service(what, "the reply has another range")));
            }
        } else {
            // A server may ignore the range, and send everything.
            file.set_len(0).and_then(|()| file.rewind()).map_err(on_disk)?;
        }
        let broken_off = |error: reqwest::Error| self.setback(what, &error.into());
        while let Some(piece) = reply.chunk().await.map_err(broken_off)? {
            file.write_all(&piece).map_err(on_disk)?;
            progress.report();
        }
        Ok(())
    }

    /// Shortens a server's message to one line, and masks the token and anything like a signed URL.
    pub(crate) fn quote(&self, message: &str) -> String {
        let is_secret = |word: &str| word.contains("://") || word.contains("sig=");
        let message = message.replace(&self.token, "***");
        let words =
            message.split_whitespace().map(|word| if is_secret(word) { "***" } else { word });
        request::short_quote(words)
    }

    /// Runs `attempt` with retries. An attempt that makes no progress for `stall_limit` has failed.
    async fn with_retries<T>(
        &self,
        what: &'static str,
        attempt: impl AsyncFn(&Progress) -> Result<T, Setback<Error>>,
    ) -> Result<T, Error> {
        let watched = async || {
            let progress = Progress::default();
            tokio::select! {
                biased;
                outcome = Box::pin(attempt(&progress)) => return outcome,
                () = progress.stalled(self.stall_limit) => {}
            }
            let limit = humantime::format_duration(self.stall_limit);
            Err(Setback::Passing(Error::service(what, format!("nothing moved for {limit}"))))
        };
        let mut retries = Retries::default();
        if self.waits_out_outages {
            retries.min_duration = self.stall_limit.min(OUTAGE_LIMIT);
            retries.max_total_wait += retries.min_duration;
        }
        retries.run(watched).await
    }

    async fn send(
        &self,
        what: &'static str,
        request: RequestBuilder,
    ) -> Result<Response, Setback<Error>> {
        request::send(request).await.map_err(|failure| self.setback(what, &failure))
    }

    fn setback(&self, what: &'static str, failure: &Failure) -> Setback<Error> {
        failure.classify(match failure {
            Failure::Transport { host, error } => {
                let host = host.as_ref().map(|host| format!("{host}: ")).unwrap_or_default();
                Error::service(what, host + &root_cause(error))
            }
            Failure::Status { status, headers, body } => {
                let body: Value = serde_json::from_slice(body).unwrap_or_default();
                // Use only Azure's error code, since its message quotes the signature.
                let azure = headers.get("x-ms-error-code").and_then(|code| code.to_str().ok());
                let problem = match body["msg"].as_str().or(body["message"].as_str()).or(azure) {
                    Some(message) => format!("{status}: {}", self.quote(message)),
                    None => status.to_string(),
                };
                Error::Service { request: what, status: Some(status.as_u16()), problem }
            }
        })
    }
}
