//! Sends coverage and test results to Codecov, at the endpoints that `codecov-cli` uses.
//!
//! ```no_run
//! use gpu_test_upload::Secret;
//! use gpu_test_upload::codecov::{Auth, Upload};
//!
//! # async fn example(commit: &str, token: &str) -> Result<(), gpu_test_upload::ServiceError> {
//! let mut upload = Upload::new("github".parse()?, "acme/demo".parse()?, commit);
//! upload.auth = Auth::Token(Secret::new(token));
//! upload.flags.push("gpu".parse()?);
//! upload.send_coverage(&["coverage.xml".into()], &["src/gemm.py".into()]).await?;
//! # Ok(())
//! # }
//! ```

mod auth;
mod names;
mod payload;

use std::path::PathBuf;
use std::time::Duration;

use gpu_test_http::{Retries, Setback};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use serde_json::{Value, json};

pub use self::auth::Auth;
pub use self::names::{Flag, GitService, Slug};
use crate::service::{Address, DEADLINE, ServiceError, Session};

const HOSTED: &str = "https://ingest.codecov.io";
const HOSTED_AUDIENCE: &str = "https://codecov.io";
const MAX_NAME_CHARS: usize = 100;

/// The settings of an upload to Codecov: the server, the commit and the labels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Upload {
    /// The address of a self-hosted Codecov. `None` means codecov.io.
    pub url: Option<Address>,
    /// How to authenticate. The default is [`Auth::Tokenless`].
    pub auth: Auth,
    /// The kind of server that holds the repository.
    pub service: GitService,
    /// The repository.
    pub slug: Slug,
    /// The commit's full id. For a pull request, give its head commit and not the merge commit.
    pub commit: String,
    /// The commit's branch, without `refs/heads/`.
    pub branch: Option<String>,
    /// The number of the commit's pull request.
    pub pull_request: Option<u64>,
    /// The groups that the reports belong to.
    pub flags: Vec<Flag>,
    /// What Codecov's pages call the upload. It is cut to 100 characters.
    pub name: Option<String>,
    /// Codecov's name for the CI host, such as `github-actions`. By default `local`.
    pub ci_service: String,
    /// The page of the CI job.
    pub ci_url: Option<String>,
    /// The CI job's id. On GitHub, the workflow's name.
    pub job_code: Option<String>,
    /// The CI host's id of the run. Only test results carry it.
    pub build_code: Option<String>,
    /// The time limit of each `send_*` call, retries included. The default is 5 minutes.
    pub deadline: Duration,
}

impl Upload {
    /// Creates a tokenless upload to codecov.io, with no branch and no CI job.
    pub fn new(service: GitService, slug: Slug, commit: impl Into<String>) -> Self {
        Self {
            url: None,
            auth: Auth::Tokenless,
            service,
            slug,
            commit: commit.into(),
            branch: None,
            pull_request: None,
            flags: Vec::new(),
            name: None,
            ci_service: "local".into(),
            ci_url: None,
            job_code: None,
            build_code: None,
            deadline: DEADLINE,
        }
    }

    /// Sends coverage reports, and returns the URL of the commit's page if Codecov gives one.
    ///
    /// `tracked` lists the repository's files from its root, and Codecov maps the reports' paths
    /// onto them. Codecov processes reports later, so success means only that they are queued.
    pub async fn send_coverage(
        &self,
        reports: &[PathBuf],
        tracked: &[String],
    ) -> Result<Option<String>, ServiceError> {
        let path = format!("{}/{}/upload-coverage", self.service.0, self.slug.encoded());
        let metadata = json!({
            "commitid": self.commit,
            "pullid": self.pull_request.map(|number| number.to_string()),
            "parent_commit_id": null,
            "code": "default",
        });
        self.send(&path, metadata, payload::of_coverage(reports, tracked).await?).await
    }

    /// Sends JUnit files.
    pub async fn send_test_results(&self, reports: &[PathBuf]) -> Result<(), ServiceError> {
        let mut metadata =
            json!({"commit": self.commit, "slug": self.slug.encoded(), "service": self.service.0});
        // This endpoint has its own names for these, which `codecov-cli` does not use. It refuses `null`.
        for (key, value) in [
            ("pr", self.pull_request.map(|number| number.to_string())),
            ("build", self.build_code.clone()),
            ("buildUrl", self.ci_url.clone()),
            ("code", self.job_code.clone()),
        ] {
            if let Some(value) = value {
                metadata[key] = value.into();
            }
        }
        let payload = payload::of_test_results(reports).await?;
        self.send("test_results/v1", metadata, payload).await.map(drop)
    }

    async fn send(
        &self,
        path: &str,
        mut metadata: Value,
        payload: String,
    ) -> Result<Option<String>, ServiceError> {
        let name =
            self.name.as_ref().map(|name| name.chars().take(MAX_NAME_CHARS).collect::<String>());
        for (key, value) in [
            ("branch", json!(self.branch)),
            ("flags", json!(self.flags)),
            ("name", json!(name)),
            ("env", json!({})),
            ("ci_service", json!(self.ci_service)),
            ("ci_url", json!(self.ci_url)),
            ("job_code", json!(self.job_code)),
            ("version", json!(concat!("gpu-test-", env!("CARGO_PKG_VERSION")))),
            ("file_not_found", json!(false)),
            ("report_payload_bytes", json!(payload.len())),
        ] {
            metadata[key] = value;
        }
        let own = self.url.as_ref().map(Address::base);
        let url = format!("{}/upload/{path}", own.unwrap_or(HOSTED));
        Session::within(self.deadline, gpu_test_http::client, async |mut session| {
            let headers = self.auth.headers(own.unwrap_or(HOSTED_AUDIENCE), &mut session).await?;
            let attempt = async || deliver(&session, &url, &headers, &metadata, &payload).await;
            Retries::default().run(attempt).await
        })
        .await
    }
}

/// Makes one attempt: asks Codecov for a signed URL, and puts the payload there. The URL may expire
/// within seconds, so it is never reused for a retry.
async fn deliver(
    session: &Session,
    url: &str,
    headers: &HeaderMap,
    metadata: &Value,
    payload: &str,
) -> Result<Option<String>, Setback<ServiceError>> {
    const LOCATION: &str = "raw_upload_location";

    let request = session.client.post(url).headers(headers.clone());
    let request = request.header(CONTENT_TYPE, "application/json").body(metadata.to_string());
    let reply: Value = serde_json::from_slice(&session.send(request).await?).unwrap_or_default();
    let location = reply[LOCATION].as_str().and_then(|text| text.parse::<Address>().ok());
    let location = location.ok_or(Setback::Lasting(ServiceError::Unexpected(LOCATION)))?;

    match session.send(session.client.put(location.0).body(payload.to_owned())).await {
        Ok(_) => Ok(reply["url"].as_str().map(|page| session.scrub(page))),
        // Leave out the storage server's message, since it quotes the signature.
        Err(
            Setback::Lasting(ServiceError::Refused { status, .. })
            | Setback::Passing(ServiceError::Refused { status, .. }),
        ) => Err(Setback::Passing(ServiceError::NotStored(status))),
        Err(Setback::Deferred(ServiceError::Refused { status, .. }, wait)) => {
            Err(Setback::Deferred(ServiceError::NotStored(status), wait))
        }
        Err(other) => Err(other),
    }
}
