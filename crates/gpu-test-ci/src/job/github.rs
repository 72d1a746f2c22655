//! A GitHub Actions job, from its variables and its event payload.

use std::fs;

use serde_json::Value;

use super::variables::{Variables, commit_id};
use super::{Event, GitHubRepository, Host, Job, PullRequest, Run};

pub(super) fn job(variables: &Variables) -> Job {
    let (payload, problem) = match Payload::read(variables) {
        Ok(payload) => (payload, None),
        Err(problem) => (Payload(Value::Null), Some(problem)),
    };
    let repository = repository(variables);
    let clone_url = repository.as_ref().map(|repo| format!("{}/{}", repo.server_url, repo.name));
    Job {
        workspace: variables.path("GITHUB_WORKSPACE"),
        run: Run::on_github(variables, clone_url.as_deref()),
        clone_url,
        reference: variables.text("GITHUB_REF"),
        commit: variables.commit("GITHUB_SHA"),
        default_branch: payload.text("/repository/default_branch"),
        event: event(variables, &payload, problem),
        host: Host::GitHub(repository),
    }
}

/// Locates the repository. The server never defaults to github.com, which would then be sent
/// another server's token.
fn repository(variables: &Variables) -> Option<GitHubRepository> {
    let url = |name| Some(variables.text(name)?.trim_end_matches('/').to_owned());
    let server_url = url("GITHUB_SERVER_URL")?;
    let api_url = url("GITHUB_API_URL").unwrap_or_else(|| match server_url.as_str() {
        "https://github.com" => "https://api.github.com".into(),
        enterprise => format!("{enterprise}/api/v3"),
    });
    Some(GitHubRepository { server_url, api_url, name: variables.text("GITHUB_REPOSITORY")? })
}

fn event(variables: &Variables, payload: &Payload, problem: Option<String>) -> Event {
    let name = variables.text("GITHUB_EVENT_NAME").unwrap_or_else(|| "unnamed".into());
    let reference = variables.text("GITHUB_REF").unwrap_or_default();
    let lacks = |field| Event::Unreadable {
        name: name.clone(),
        problem: problem.unwrap_or_else(|| format!("it has no valid `{field}`")),
    };
    match name.as_str() {
        "pull_request" | "pull_request_review" | "pull_request_review_comment" => {
            Event::PullRequest(pull_request(variables, payload))
        }
        "pull_request_target" => {
            Event::PullRequest(PullRequest { privileged: true, ..pull_request(variables, payload) })
        }
        "workflow_run" => {
            workflow_run_pull_request(payload).map_or(Event::Other(name), Event::PullRequest)
        }
        "push" if payload.is_true("/deleted") => Event::Other("branch deletion".into()),
        "push" if reference.starts_with("refs/tags/") => Event::Tag,
        "push" => match payload.text("/before") {
            Some(zeros) if zeros.bytes().all(|byte| byte == b'0') => Event::push(None),
            Some(id) if commit_id(&id).is_some() => Event::push(commit_id(&id)),
            _ => lacks("before"),
        },
        "merge_group" => {
            let base_branch = (payload.text("/merge_group/base_ref"))
                .map(|name| name.strip_prefix("refs/heads/").unwrap_or(&name).to_owned());
            match (payload.commit("/merge_group/base_sha"), payload.commit("/merge_group/head_sha"))
            {
                (Some(base_sha), Some(head_sha)) => {
                    Event::MergeGroup { base_sha, head_sha, base_branch }
                }
                _ => lacks("merge_group"),
            }
        }
        _ => Event::Other(name),
    }
}

fn pull_request(variables: &Variables, payload: &Payload) -> PullRequest {
    let in_reference = || {
        let reference = variables.text("GITHUB_REF")?;
        reference.strip_prefix("refs/pull/")?.split('/').next()?.parse().ok()
    };
    let head_repository = payload.text("/pull_request/head/repo/full_name");
    PullRequest {
        number: (payload.number("/pull_request/number"))
            .or_else(|| payload.number("/number"))
            .or_else(in_reference),
        base_branch: (payload.text("/pull_request/base/ref"))
            .or_else(|| variables.branch("GITHUB_BASE_REF")),
        base_sha: payload.commit("/pull_request/base/sha"),
        head_branch: (payload.text("/pull_request/head/ref"))
            .or_else(|| variables.branch("GITHUB_HEAD_REF")),
        head_sha: payload.commit("/pull_request/head/sha"),
        merge_sha: payload.commit("/pull_request/merge_commit_sha"),
        changed_files: payload.number("/pull_request/changed_files"),
        draft: payload.is_true("/pull_request/draft"),
        from_fork: payload.is_fork(head_repository.as_deref()),
        head_repository,
        in_merge_train: false,
        privileged: false,
    }
}

/// The pull request that started the first workflow of a `workflow_run` event. If the payload does
/// not name that workflow's event, assume a fork's pull request, which is the cautious answer.
fn workflow_run_pull_request(payload: &Payload) -> Option<PullRequest> {
    if payload.text("/workflow_run/event").is_some_and(|name| !name.starts_with("pull_request")) {
        return None;
    }
    let head_repository = payload.text("/workflow_run/head_repository/full_name");
    let from_fork = payload.is_fork(head_repository.as_deref());
    let unidentified = PullRequest {
        head_branch: payload.text("/workflow_run/head_branch"),
        head_sha: payload.commit("/workflow_run/head_sha"),
        head_repository,
        from_fork,
        privileged: true,
        ..PullRequest::default()
    };
    // The payload's list identifies the pull request only if it has one entry and is not a fork's.
    // GitHub lists every pull request of the branch, and for a fork those made to the fork.
    if from_fork || payload.0.pointer("/workflow_run/pull_requests/1").is_some() {
        return Some(unidentified);
    }
    Some(PullRequest {
        number: payload.number("/workflow_run/pull_requests/0/number"),
        base_branch: payload.text("/workflow_run/pull_requests/0/base/ref"),
        base_sha: payload.commit("/workflow_run/pull_requests/0/base/sha"),
        ..unidentified
    })
}

/// The event payload. It is read field by field, so that one invalid value does not lose the
/// others.
struct Payload(Value);

impl Payload {
    fn read(variables: &Variables) -> Result<Self, String> {
        let path = variables.text("GITHUB_EVENT_PATH").ok_or("GITHUB_EVENT_PATH is not set")?;
        let bytes = fs::read(&path).map_err(|error| format!("cannot read {path}: {error}"))?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let value = serde_json::from_slice(json);
        value.map(Self).map_err(|error| format!("{path} is not JSON: {error}"))
    }

    fn text(&self, pointer: &str) -> Option<String> {
        self.0.pointer(pointer)?.as_str().filter(|text| !text.is_empty()).map(String::from)
    }

    fn commit(&self, pointer: &str) -> Option<String> {
        commit_id(&self.text(pointer)?)
    }

    fn number(&self, pointer: &str) -> Option<u64> {
        self.0.pointer(pointer)?.as_u64()
    }

    fn is_true(&self, pointer: &str) -> bool {
        self.0.pointer(pointer).and_then(Value::as_bool) == Some(true)
    }

    /// Whether `repository` is not this repository. `None` counts as a fork, since a deleted fork
    /// is `null` in the payload.
    fn is_fork(&self, repository: Option<&str>) -> bool {
        let own = (self.text("/repository/full_name"))
            .or_else(|| self.text("/pull_request/base/repo/full_name"));
        !repository.zip(own).is_some_and(|(head, own)| head.eq_ignore_ascii_case(&own))
    }
}
