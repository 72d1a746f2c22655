//! Requests to GitHub's REST API, within its rate limits.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gpu_test_http::{Retries, Setback};
use octocrab::Octocrab;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::GitHub;
use crate::answer::Doubt;

const DEADLINE: Duration = Duration::from_secs(30);

pub(super) struct Api {
    client: Octocrab,
    github: GitHub,
}

pub(super) struct Reply<T> {
    pub(super) body: T,
    pub(super) has_next: bool,
}

pub(super) struct NotFound(String);

pub(super) type Found<T> = Result<Reply<T>, NotFound>;

impl Api {
    pub(super) fn new(github: &GitHub) -> Result<Self, Doubt> {
        let cannot = |why: &str| Doubt(format!("cannot ask GitHub: {why}"));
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
        let client = gpu_test_http::client(DEADLINE).map_err(|it| cannot(&Doubt::of(&it).0))?;
        let client = builder.build_with_reqwest(client).map_err(|it| cannot(&root_cause(&it)))?;
        Ok(Self { client, github: github.clone() })
    }

    /// `route` is what follows `/repos/owner/name/`.
    pub(super) async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<Reply<T>, Doubt> {
        self.find(route).await?.map_err(|NotFound(reason)| self.doubt(&reason))
    }

    pub(super) async fn find<T: DeserializeOwned>(&self, route: &str) -> Result<Found<T>, Doubt> {
        let GitHub { api_url, repository, .. } = &self.github;
        let url = format!("{api_url}/repos/{}/{route}", encode(repository));
        let outcome = Retries::default().run(async || self.attempt(&url).await).await;
        outcome.map_err(|reason| self.doubt(&reason))
    }

    /// A server's complaint may quote the request.
    fn doubt(&self, reason: &str) -> Doubt {
        Doubt(self.github.token.as_ref().map_or(reason.into(), |it| reason.replace(it, "***")))
    }

    async fn attempt<T: DeserializeOwned>(&self, url: &str) -> Result<Found<T>, Setback<String>> {
        let silence = |error: octocrab::Error| {
            let reason = format!("no reply from {}: {}", self.github.api_url, root_cause(&error));
            Setback::of_transport_error(reason, &error)
        };
        let response = self.client._get(url).await.map_err(silence)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let text = self.client.body_to_string(response).await.map_err(silence)?;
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
        #[derive(Default, Deserialize)]
        struct Complaint {
            message: String,
        }
        let Complaint { message } = serde_json::from_str(body).unwrap_or_default();
        let reason = match message.lines().next() {
            Some(line) if Some(line) != status.canonical_reason() => {
                format!("GitHub answered {status}: {line}")
            }
            _ => format!("GitHub answered {status}"),
        };
        match (status.as_u16(), rate_limit_wait(headers, &message)) {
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

/// How long GitHub wants to be left alone, when it does not say so with `Retry-After`.
fn rate_limit_wait(headers: &HeaderMap, message: &str) -> Option<Duration> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    if let (Some(0), Some(reset)) = (number("x-ratelimit-remaining"), number("x-ratelimit-reset")) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        return Some(Duration::from_secs(reset).saturating_sub(now));
    }
    message.contains("rate limit").then_some(Duration::from_mins(1))
}

/// The layers above it only say that a request failed, and octocrab's adds a backtrace.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    cause.to_string().lines().next().unwrap_or_default().into()
}

/// Text as a part of a URL's path.
pub(super) fn encode(text: &str) -> String {
    const ODD: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(text, ODD).to_string()
}
