//! Posts a report to a FlagCICD server, as FlagOps's `post-pytest-report` action does.
//!
//! ```no_run
//! use gpu_test_upload::{Secret, flagcicd};
//!
//! # async fn example() -> Result<(), gpu_test_upload::ServiceError> {
//! let url = "http://flagcicd.example:8000/metrics/".parse()?;
//! let mut upload = flagcicd::Upload::new(url, Secret::new("1234"), "coverage.json");
//! upload.project = "acme/demo".into();
//! upload.send().await
//! # }
//! ```

use std::path::PathBuf;
use std::time::Duration;

use gpu_test_http::{Retries, Setback};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::multipart::{Form, Part};

use crate::service::{Address, DEADLINE, Secret, ServiceError, Session};

/// A report file and its labels. The labels are sent to the server unchanged.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Upload {
    /// The URL to post to. Nothing is appended to it.
    pub url: Address,
    /// The FlagCICD user, sent in the `x-user-id` header.
    pub user_id: Secret,
    /// A bearer token, if the server needs one.
    pub token: Option<Secret>,
    /// The report.
    pub file: PathBuf,
    /// The file name that the server is told. By default the file's own.
    pub name: Option<String>,
    /// The `file_format` field. The default is `json`.
    pub file_format: String,
    /// The `file_type` field. The default is `pytest`.
    pub file_type: String,
    /// The repository, as `owner/name`.
    pub project: String,
    /// The workflow's name.
    pub workflow: String,
    /// The job's name.
    pub job: String,
    /// The id of the workflow's run.
    pub run: String,
    /// The number of the pull request.
    pub pull_request: Option<u64>,
    /// The time limit for all attempts together. The default is 5 minutes.
    pub deadline: Duration,
}

impl Upload {
    /// An upload whose project, workflow, job and run are empty.
    pub fn new(url: Address, user_id: Secret, file: impl Into<PathBuf>) -> Self {
        Self {
            url,
            user_id,
            token: None,
            file: file.into(),
            name: None,
            file_format: "json".into(),
            file_type: "pytest".into(),
            project: String::new(),
            workflow: String::new(),
            job: String::new(),
            run: String::new(),
            pull_request: None,
            deadline: DEADLINE,
        }
    }

    /// Posts the report, using no proxy and following no redirect. Temporary failures are retried.
    pub async fn send(&self) -> Result<(), ServiceError> {
        Session::within(self.deadline, gpu_test_http::direct_client, async |mut session| {
            let mut headers = HeaderMap::new();
            headers.insert("x-user-id", session.header("", &self.user_id)?);
            if let Some(token) = &self.token {
                headers.insert(AUTHORIZATION, session.header("Bearer ", token)?);
            }
            let attempt = async || {
                let form = self.form().await.map_err(Setback::Lasting)?;
                let request = session.client.post(self.url.0.clone()).headers(headers.clone());
                session.send(request.multipart(form)).await
            };
            Retries::default().run(attempt).await.map(drop)
        })
        .await
    }

    async fn form(&self) -> Result<Form, ServiceError> {
        let content =
            tokio::fs::read(&self.file).await.map_err(ServiceError::reading(&self.file))?;
        let own_name = || self.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_xml =
            self.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"));
        let kind = if is_xml { "application/xml" } else { "application/octet-stream" };
        let file = Part::bytes(content)
            .file_name(self.name.clone().unwrap_or_else(own_name))
            .headers(HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]));

        let mut form = Form::new()
            .text("file_format", self.file_format.clone())
            .text("file_type", self.file_type.clone())
            .text("is_zipped", "false")
            .text("git_project_name", self.project.clone())
            .text("workflow_name", self.workflow.clone())
            .text("job_name", self.job.clone());
        if let Some(number) = self.pull_request {
            form = form.text("pr_id", number.to_string());
        }
        Ok(form.text("run_id", self.run.clone()).part("file", file))
    }
}
