//! Sends one HTTP request for any service, which turns a [`Failure`] into its own error type.

use gpu_test_http::Setback;
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response, StatusCode, Url};

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_QUOTE_CHARS: usize = 300;

/// Why a request failed. It has no `Debug`, since a reply may quote secrets.
pub(crate) enum Failure {
    /// No complete reply arrived. `error` has had its URL removed, which may be a signed one.
    Transport { host: Option<String>, error: reqwest::Error },
    /// The reply's status is not a success.
    Status { status: StatusCode, headers: Box<HeaderMap>, body: Vec<u8> },
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let host = error.url().and_then(Url::host_str).map(String::from);
        Self::Transport { host, error: error.without_url() }
    }
}

impl Failure {
    /// Marks `error`, which describes this failure, with whether to try again.
    pub(crate) fn classify<E>(&self, error: E) -> Setback<E> {
        match self {
            Self::Transport { error: cause, .. } => Setback::of_transport_error(error, cause),
            Self::Status { status, headers, .. } => Setback::of_reply(error, *status, headers),
        }
    }
}

/// Sends `request` once, and returns the reply if its status is a success.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let reply = request.send().await?;
    let status = reply.status();
    if status.is_success() {
        return Ok(reply);
    }
    let headers = Box::new(reply.headers().clone());
    Err(Failure::Status { status, headers, body: read_body(reply).await.unwrap_or_default() })
}

/// Reads a reply's body, stopping after about [`MAX_BODY_BYTES`].
pub(crate) async fn read_body(mut reply: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while body.len() < MAX_BODY_BYTES
        && let Some(chunk) = reply.chunk().await?
    {
        body.extend(chunk);
    }
    Ok(body)
}

/// Joins the words of a server's message into one short line.
pub(crate) fn short_quote<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.collect::<Vec<_>>().join(" ").chars().take(MAX_QUOTE_CHARS).collect()
}
