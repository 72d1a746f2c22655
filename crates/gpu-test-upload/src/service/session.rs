//! Sends the requests of one upload, and keeps secrets out of their errors.

use std::time::Duration;

use gpu_test_http::{Setback, root_cause};
use reqwest::header::HeaderValue;
use reqwest::{Client, RequestBuilder, Url};

use super::{Secret, ServiceError};
use crate::request::{self, Failure};

/// The default time limit of one upload, retries included.
pub(crate) const DEADLINE: Duration = Duration::from_mins(5);
/// Each request gets this fraction of the deadline, so that a stalled one leaves time to retry.
const REQUESTS_PER_DEADLINE: u32 = 4;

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
        let client = client(deadline / REQUESTS_PER_DEADLINE)?;
        let work = work(Self { client, secrets: Vec::new() });
        tokio::time::timeout(deadline, work).await.map_err(|_| ServiceError::Late(deadline))?
    }

    /// Makes a header value from a secret, and masks that secret in all later errors.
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

    /// Sends a request once, and returns the body if the reply is a success.
    pub(crate) async fn send(
        &self,
        request: RequestBuilder,
    ) -> Result<Vec<u8>, Setback<ServiceError>> {
        let invalid = |_| Setback::Lasting(ServiceError::Invalid("a URL is not valid"));
        let request = request.build().map_err(invalid)?;
        let host = host_of(request.url());
        let reply = request::send(RequestBuilder::from_parts(self.client.clone(), request));
        let body = async { request::read_body(reply.await?).await };
        body.await.map_err(|failure| failure.classify(self.error(host, &failure)))
    }

    fn error(&self, host: String, failure: &Failure) -> ServiceError {
        match failure {
            Failure::Transport { error, .. } => {
                let cause = if error.is_timeout() { "timed out".into() } else { root_cause(error) };
                ServiceError::Unreachable { host, cause }
            }
            Failure::Status { status, body, .. } => {
                // Mask before shortening: a secret that was cut in two would not be recognised.
                let text = self.scrub(&String::from_utf8_lossy(body));
                let said = request::short_quote(text.split_whitespace());
                ServiceError::Refused { host, status: status.as_u16(), said }
            }
        }
    }
}

fn host_of(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}", url.host_str().unwrap_or_default())
}
