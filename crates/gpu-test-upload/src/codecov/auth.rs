//! How an upload proves that it belongs to its repository.

use gpu_test_http::Retries;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use serde::Deserialize;

use crate::service::{Address, Secret, ServiceError, Session};

/// How an upload proves that it belongs to its repository.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Auth {
    /// No token. Codecov accepts this for a public repository if its owner allows it, or if the
    /// branch name contains `:`, as a fork's `owner:branch` does.
    Tokenless,
    /// The upload token of the repository or of its organisation.
    Token(Secret),
    /// An OIDC token, requested from GitHub with the values of `ACTIONS_ID_TOKEN_REQUEST_URL` and
    /// `ACTIONS_ID_TOKEN_REQUEST_TOKEN`.
    Oidc(Address, Secret),
}

impl Auth {
    pub(super) async fn headers(
        &self,
        audience: &str,
        session: &mut Session,
    ) -> Result<HeaderMap, ServiceError> {
        let token = match self {
            Self::Tokenless => return Ok(HeaderMap::new()),
            Self::Token(token) => token.clone(),
            Self::Oidc(issuer, bearer) => oidc_token(issuer, bearer, audience, session).await?,
        };
        Ok(HeaderMap::from_iter([(AUTHORIZATION, session.header("token ", &token)?)]))
    }
}

async fn oidc_token(
    issuer: &Address,
    bearer: &Secret,
    audience: &str,
    session: &mut Session,
) -> Result<Secret, ServiceError> {
    #[derive(Deserialize)]
    struct Reply {
        value: String,
    }

    let mut url = issuer.0.clone();
    url.query_pairs_mut().append_pair("audience", audience);
    let bearer = session.header("Bearer ", bearer)?;
    let ask = async || {
        session.send(session.client.get(url.clone()).header(AUTHORIZATION, bearer.clone())).await
    };
    let body = Retries::default().run(ask).await.map_err(|error| match error {
        ServiceError::Refused { status, .. } => ServiceError::NoIdentity(status),
        other => other,
    })?;
    let reply = serde_json::from_slice::<Reply>(&body);
    Ok(Secret::new(&reply.map_err(|_| ServiceError::Unexpected("value"))?.value))
}
