//! The requests of one upload, whose errors give nothing secret away.

use std::error::Error;
use std::time::Duration;

use gpu_test_http::Setback;
use reqwest::header::HeaderValue;
use reqwest::{Client, RequestBuilder, Url};

use super::{Secret, ServiceError};

/// For one upload, with all its attempts, unless its caller chooses another.
pub(crate) const DEADLINE: Duration = Duration::from_mins(5);
/// A request that stalls has to leave time for another.
const REQUESTS_IN_A_DEADLINE: u32 = 4;
const LONGEST_REPLY: usize = 1 << 20;
const LONGEST_QUOTE: usize = 300;

pub(crate) struct Session {
    pub(crate) client: Client,
    secrets: Vec<Secret>,
}

impl Session {
    /// Gives `work` a session with a client made by `client`, and drops it at the deadline.
    pub(crate) async fn within<T>(
        deadline: Duration,
        client: fn(Duration) -> Result<Client, gpu_test_http::Error>,
        work: impl AsyncFnOnce(Self) -> Result<T, ServiceError>,
    ) -> Result<T, ServiceError> {
        let client = client(deadline / REQUESTS_IN_A_DEADLINE)?;
        let work = work(Self { client, secrets: Vec::new() });
        tokio::time::timeout(deadline, work).await.map_err(|_| ServiceError::Late(deadline))?
    }

    /// The value of a header. From now on, the secret is cut out of what servers say.
    pub(crate) fn header(
        &mut self,
        prefix: &str,
        secret: &Secret,
    ) -> Result<HeaderValue, ServiceError> {
        self.secrets.push(secret.clone());
        let mut value = HeaderValue::try_from(format!("{prefix}{}", secret.0)).map_err(|_| {
            ServiceError::Invalid("a credential has a line break or a control character in it")
        })?;
        value.set_sensitive(true);
        Ok(value)
    }

    pub(crate) fn scrub(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.0.is_empty());
        secrets.fold(text.into(), |text, secret| text.replace(&secret.0, "***"))
    }

    /// Makes one attempt, and returns the body of a reply that says success.
    pub(crate) async fn send(
        &self,
        request: RequestBuilder,
    ) -> Result<Vec<u8>, Setback<ServiceError>> {
        let invalid = |_| Setback::Lasting(ServiceError::Invalid("a URL is not valid"));
        let request = request.build().map_err(invalid)?;
        let host = host_of(request.url());
        let silent = |error| silence(&host, error);
        let mut reply = self.client.execute(request).await.map_err(silent)?;
        let mut body = Vec::new();
        while body.len() < LONGEST_REPLY
            && let Some(chunk) = reply.chunk().await.map_err(silent)?
        {
            body.extend(chunk);
        }
        let status = reply.status();
        if status.is_success() {
            return Ok(body);
        }
        // Scrubbed first: once cut, a secret would not be recognised.
        let said = self.scrub(&String::from_utf8_lossy(&body));
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let said = said.chars().take(LONGEST_QUOTE).collect();
        let error = ServiceError::Refused { host, status: status.as_u16(), said };
        Err(Setback::of_reply(error, status, reply.headers()))
    }
}

fn host_of(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}", url.host_str().unwrap_or_default())
}

fn silence(host: &str, error: reqwest::Error) -> Setback<ServiceError> {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let cause = if error.is_timeout() { "timed out".into() } else { cause };
    Setback::of_transport_error(ServiceError::Unreachable { host: host.into(), cause }, &error)
}
