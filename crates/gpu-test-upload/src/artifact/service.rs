//! The calls of `ArtifactService`. GitHub's replies are in snake case, and act's in camel case.

use std::io::Seek;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Upload, Uploaded, archive};
use crate::actions::{Cancellable, Connection, SignedUrl, in_background};
use crate::{Error, files};

/// The longest retention that GitHub allows for any repository.
const MAX_RETENTION_DAYS: u32 = 400;

/// The artifact service of the current job.
pub struct Artifacts {
    connection: Connection,
    job: JobIds,
    max_retention_days: u32,
}

#[derive(Clone, Debug, Deserialize)]
struct JobIds {
    #[serde(alias = "workflowRunBackendId")]
    workflow_run_backend_id: String,
    #[serde(alias = "workflowJobRunBackendId")]
    workflow_job_run_backend_id: String,
}

/// An artifact of this run, from any of its jobs.
#[derive(Clone, Debug, Deserialize)]
pub struct Artifact {
    name: String,
    #[serde(flatten)]
    job: JobIds,
    #[serde(default, alias = "databaseId", deserialize_with = "number")]
    database_id: u64,
    #[serde(default, alias = "createdAt", deserialize_with = "time")]
    created_at: Option<SystemTime>,
    digest: Option<String>,
}

impl Artifact {
    /// The artifact's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// When the artifact was stored, if the service says.
    pub fn created(&self) -> Option<SystemTime> {
        self.created_at
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    ok: bool,
    #[serde(alias = "signedUploadUrl", alias = "signed_upload_url", alias = "signedUrl")]
    signed_url: Option<SignedUrl>,
    artifacts: Vec<Artifact>,
}

impl Artifacts {
    /// Finds the service from the variables that GitHub gives an Action, which `variable` looks up.
    /// Returns [`Error::Unavailable`] if they are missing.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let mut connection = Connection::detect(&variable, "ACTIONS_RESULTS_URL")?;
        // What an artifact holds can be had again only by running the job again.
        connection.waits_out_outages = true;
        let job = JobIds::in_token(&connection.token).ok_or_else(|| {
            Error::Unavailable("this job's token is not for version 4 of the service".into())
        })?;
        let max_days = variable("GITHUB_RETENTION_DAYS").and_then(|days| days.parse().ok());
        let max_days = max_days.filter(|&days| days > 0).unwrap_or(MAX_RETENTION_DAYS);
        Ok(Self { connection, job, max_retention_days: max_days })
    }

    /// Sets how long a request may make no progress before it is retried. The default is a minute.
    ///
    /// A request that fails is retried for a minute, or for `limit` if that is less.
    #[must_use]
    pub fn stall_limit(mut self, limit: Duration) -> Self {
        self.connection.stall_limit = limit;
        self
    }

    /// Stores a new artifact. Returns [`Error::NoFiles`] if no file matches.
    pub async fn upload(&self, upload: &Upload) -> Result<Uploaded, Error> {
        let Upload { name, contents, retention_days } = upload.clone();
        let members = in_background(move |_| archive::members(contents)).await?;
        let files = members.len();
        let renamed = members.iter().filter(|member| member.is_renamed);
        let renamed = renamed.map(|member| member.name.clone()).collect();

        let url = self.create(&name, retention_days).await?;
        let packed =
            self.connection.upload(&url, archive::pack(members), "application/zip").await?;
        let hash = format!("sha256:{}", packed.sha256);
        let message = json!({"name": name, "size": packed.size.to_string(), "hash": hash});
        let method = "FinalizeArtifact";
        if !self.call(method, &self.job, message).await?.ok {
            return Err(Error::service(method, "the service declined"));
        }
        Ok(Uploaded { name, files, size: packed.size, renamed })
    }

    /// Deletes an artifact that this job has stored.
    #[doc(hidden)]
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        self.call("DeleteArtifact", &self.job, json!({"name": name})).await.map(drop)
    }

    /// Lists the run's artifacts, sorted by name. If a job was run again and a name occurs twice,
    /// only the newest is listed.
    pub async fn list(&self) -> Result<Vec<Artifact>, Error> {
        let mut all = self.list_all().await?;
        all.dedup_by(|later, earlier| later.name == earlier.name);
        Ok(all)
    }

    /// As [`Self::list`], with every artifact of a name, from the newest.
    pub async fn list_all(&self) -> Result<Vec<Artifact>, Error> {
        let mut all = self.call("ListArtifacts", &self.job, json!({})).await?.artifacts;
        // GitHub's ids do not grow with time, so they only break ties.
        let age = |artifact: &Artifact| (artifact.created_at, artifact.database_id);
        all.sort_by(|a, b| a.name.cmp(&b.name).then(age(b).cmp(&age(a))));
        Ok(all)
    }

    /// Unpacks an artifact into `folder`, either completely or not at all. Nothing is written
    /// outside `folder`.
    pub async fn download(&self, artifact: &Artifact, folder: &Path) -> Result<(), Error> {
        let method = "GetSignedArtifactURL";
        let reply = self.call(method, &artifact.job, json!({"name": artifact.name})).await?;
        let url = reply.signed_url.ok_or_else(|| Error::service(method, "the service declined"))?;
        let mut file = self.connection.download(&url).await?;
        let digest = artifact.digest.clone();
        let folder = folder.to_owned();
        in_background(move |cancel| {
            if let Some(expected) = digest.as_ref().and_then(|text| text.strip_prefix("sha256:")) {
                if hex::encode(files::sha256(&file).map_err(Error::Archive)?) != expected {
                    return Err(Error::Archive(io::Error::other("it is not what was uploaded")));
                }
                file.rewind().map_err(Error::Archive)?;
            }
            archive::unpack(Cancellable(file, cancel), &folder)
        })
        .await
    }

    async fn create(&self, name: &str, retention_days: Option<u32>) -> Result<SignedUrl, Error> {
        let mut message = json!({"name": name, "version": 4});
        if let Some(days) = retention_days.filter(|&days| days > 0) {
            let days = u64::from(days.min(self.max_retention_days));
            let end = SystemTime::now() + Duration::from_hours(24 * days);
            message["expires_at"] = humantime::format_rfc3339_seconds(end).to_string().into();
        }
        let method = "CreateArtifact";
        match self.call(method, &self.job, message).await {
            Ok(Reply { ok: true, signed_url: Some(url), .. }) => Ok(url),
            Ok(_) => Err(Error::service(method, "the service declined")),
            Err(error) if error.is_conflict() => Err(Error::NameTaken(name.into())),
            Err(error) => Err(error),
        }
    }

    async fn call(
        &self,
        method: &'static str,
        job: &JobIds,
        mut message: Value,
    ) -> Result<Reply, Error> {
        message["workflow_run_backend_id"] = job.workflow_run_backend_id.as_str().into();
        message["workflow_job_run_backend_id"] = job.workflow_job_run_backend_id.as_str().into();
        self.connection.twirp("ArtifactService", method, &message).await
    }
}

impl fmt::Debug for Artifacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Artifacts").finish_non_exhaustive()
    }
}

impl JobIds {
    /// Reads the ids from the job's token, a JWT whose scopes include `Actions.Results:RUN:JOB`.
    fn in_token(token: &str) -> Option<Self> {
        let claims = token.split('.').nth(1)?.trim_end_matches('=');
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
        let mut scopes = claims["scp"].as_str()?.split(' ');
        let (run, job) =
            scopes.find_map(|scope| scope.strip_prefix("Actions.Results:")?.split_once(':'))?;
        Some(Self { workflow_run_backend_id: run.into(), workflow_job_run_backend_id: job.into() })
    }
}

/// A time that cannot be read is unknown, and no reason to refuse the whole list.
fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SystemTime>, D::Error> {
    let value = Value::deserialize(from)?;
    Ok(value.as_str().and_then(|text| humantime::parse_rfc3339(text).ok()))
}

/// Protobuf's JSON allows a 64-bit number to be a string.
fn number<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let value = Value::deserialize(from)?;
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    number.ok_or_else(|| serde::de::Error::custom("not a number"))
}
