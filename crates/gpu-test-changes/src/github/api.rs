//! Requests to GitHub's REST API, within its rate limits.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gpu_test_http::{Retries, Setback, root_cause};
use octocrab::Octocrab;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::GitHub;
use crate::answer::Unknown;

const DEADLINE: Duration = Duration::from_secs(30);

pub(super) struct Api {
    client: Octocrab,
    github: GitHub,
}

pub(super) struct Reply<T> {
    pub(super) body: T,
    pub(super) has_next: bool,
}

/// A 404, with the reason to give if the caller takes that for an error.
pub(super) struct NotFound(String);

pub(super) type Found<T> = Result<Reply<T>, NotFound>;

impl Api {
    pub(super) fn new(github: &GitHub) -> Result<Self, Unknown> {
        let cannot = |why: &str| Unknown(format!("cannot ask GitHub: {why}"));
        // Octocrab panics on an address with no scheme, and on a token that no header can hold.
        let url = &github.api_url;
        let builder = Octocrab::builder().base_uri(url.as_str()).ok();
        let mut builder = builder
            .filter(|_| url.starts_with("https://") || url.starts_with("http://"))
            .ok_or_else(|| cannot(&format!("`{url}` is not an HTTP address")))?;
        if let Some(token) = &github.token {
            if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(cannot("the token has a space or another odd character in it"));
            }
            builder = builder.personal_token(token.clone());
        }
        let client = gpu_test_http::client(DEADLINE).map_err(|why| cannot(&Unknown::of(&why).0))?;
        let client = builder.build_with_reqwest(client).map_err(|why| cannot(&root_cause(&why)))?;
        Ok(Self { client, github: github.clone() })
    }

    /// Gets `route`, the part of the URL after `/repos/owner/name/`. A 404 is an error.
    pub(super) async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<Reply<T>, Unknown> {
        self.find(route).await?.map_err(|NotFound(reason)| self.masked(&reason))
    }

    /// Like [`Self::get`], but returns a 404 as [`NotFound`].
    pub(super) async fn find<T: DeserializeOwned>(&self, route: &str) -> Result<Found<T>, Unknown> {
        let GitHub { api_url, repository, .. } = &self.github;
        let url = format!("{api_url}/repos/{}/{route}", encode(repository));
        let outcome = Retries::default().run(async || self.attempt(&url).await).await;
        outcome.map_err(|reason| self.masked(&reason))
    }

    /// Masks the token in `reason`, since a server's message may quote the request.
    fn masked(&self, reason: &str) -> Unknown {
        let token = self.github.token.as_ref();
        Unknown(token.map_or(reason.into(), |token| reason.replace(token, "***")))
    }

    async fn attempt<T: DeserializeOwned>(&self, url: &str) -> Result<Found<T>, Setback<String>> {
        let transport_error = |error: octocrab::Error| {
            let reason = format!("no reply from {}: {}", self.github.api_url, root_cause(&error));
            Setback::of_transport_error(reason, &error)
        };
        let response = self.client._get(url).await.map_err(transport_error)?;
        let status = response.status();
        let headers = response.headers().clone();
        let text = self.client.body_to_string(response).await.map_err(transport_error)?;
        if !status.is_success() {
            return match self.refusal(status, &headers, &text) {
                Setback::Lasting(reason) if status == StatusCode::NOT_FOUND => {
                    Ok(Err(NotFound(reason)))
                }
                setback => Err(setback),
            };
        }
        let body = serde_json::from_str(&text)
            .map_err(|error| Setback::Lasting(format!("cannot read GitHub's reply: {error}")))?;
        let mut links = headers.get_all("link").iter().filter_map(|value| value.to_str().ok());
        Ok(Ok(Reply { body, has_next: links.any(|link| link.contains("rel=\"next\"")) }))
    }

    fn refusal(&self, status: StatusCode, headers: &HeaderMap, body: &str) -> Setback<String> {
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        let message = body["message"].as_str().unwrap_or_default();
        let reason = match message.lines().next() {
            Some(line) if Some(line) != status.canonical_reason() => {
                format!("GitHub answered {status}: {line}")
            }
            _ => format!("GitHub answered {status}"),
        };
        match (status.as_u16(), rate_limit_wait(headers, message)) {
            _ if headers.contains_key(RETRY_AFTER) => Setback::of_reply(reason, status, headers),
            (403 | 429, Some(wait)) => {
                let seconds = wait.as_secs();
                Setback::Deferred(format!("{reason} (the rate limit lifts in {seconds} s)"), wait)
            }
            (401 | 403 | 404, _) => Setback::Lasting(match self.github.token {
                Some(_) => format!("{reason} (can the token read contents and pull requests?)"),
                None => format!("{reason} (no token was given)"),
            }),
            _ => Setback::of_reply(reason, status, headers),
        }
    }
}

/// How long to wait for a rate limit that GitHub reports without a `Retry-After` header.
fn rate_limit_wait(headers: &HeaderMap, message: &str) -> Option<Duration> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    if let (Some(0), Some(reset)) = (number("x-ratelimit-remaining"), number("x-ratelimit-reset")) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        return Some(Duration::from_secs(reset).saturating_sub(now));
    }
    if message.contains("rate limit") { Some(Duration::from_mins(1)) } else { None }
}

/// Percent-encodes text for a URL's path, keeping `/`.
pub(super) fn encode(text: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(text, UNSAFE).to_string()
}
