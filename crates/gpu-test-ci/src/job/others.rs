//! The hosts other than GitHub, which describe a job in environment variables alone.

use super::{Event, Host, Job, PullRequest, Run, Variables};

pub(super) fn gitlab(variables: &Variables) -> Job {
    let source = variables.text("CI_PIPELINE_SOURCE");
    let event = if let number @ Some(_) = variables.number("CI_MERGE_REQUEST_IID") {
        Event::PullRequest(PullRequest {
            number,
            base_branch: variables.branch("CI_MERGE_REQUEST_TARGET_BRANCH_NAME"),
            base_sha: (variables.commit("CI_MERGE_REQUEST_TARGET_BRANCH_SHA"))
                .or_else(|| variables.commit("CI_MERGE_REQUEST_DIFF_BASE_SHA")),
            head_branch: variables.branch("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME"),
            head_sha: (variables.commit("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA"))
                .or_else(|| variables.commit("CI_COMMIT_SHA")),
            draft: variables.is_true("CI_MERGE_REQUEST_DRAFT"),
            in_merge_train: (variables.text("CI_MERGE_REQUEST_EVENT_TYPE"))
                .is_some_and(|kind| kind == "merge_train"),
            from_fork: variables.text("CI_MERGE_REQUEST_SOURCE_PROJECT_ID")
                != variables.text("CI_MERGE_REQUEST_PROJECT_ID"),
            ..PullRequest::default()
        })
    } else if variables.text("CI_COMMIT_TAG").is_some() {
        Event::Tag
    } else if let Some(source) = source.filter(|source| source != "push") {
        Event::Other(source)
    } else {
        Event::push(variables.commit("CI_COMMIT_BEFORE_SHA"))
    };
    let run_names = ["CI_JOB_ID", "CI_PIPELINE_NAME", "CI_JOB_NAME"];
    Job {
        host: Host::GitLab,
        run: Run::read(variables, run_names, Some("CI_JOB_URL")),
        workspace: variables.path("CI_PROJECT_DIR"),
        clone_url: variables.text("CI_REPOSITORY_URL"),
        reference: (variables.text("CI_MERGE_REQUEST_REF_PATH"))
            .or_else(|| tag_or_branch(variables, "CI_COMMIT_TAG", "CI_COMMIT_REF_NAME")),
        commit: variables.commit("CI_COMMIT_SHA"),
        default_branch: variables.branch("CI_DEFAULT_BRANCH"),
        event,
    }
}

pub(super) fn azure(variables: &Variables) -> Job {
    let reference = variables.text("BUILD_SOURCEBRANCH");
    let reason = variables.text("BUILD_REASON");
    let event = if let base_branch @ Some(_) = variables.branch("SYSTEM_PULLREQUEST_TARGETBRANCH") {
        Event::PullRequest(PullRequest {
            number: (variables.number("SYSTEM_PULLREQUEST_PULLREQUESTNUMBER"))
                .or_else(|| variables.number("SYSTEM_PULLREQUEST_PULLREQUESTID")),
            base_branch,
            head_branch: variables.branch("SYSTEM_PULLREQUEST_SOURCEBRANCH"),
            head_sha: variables.commit("SYSTEM_PULLREQUEST_SOURCECOMMITID"),
            draft: variables.is_true("SYSTEM_PULLREQUEST_ISDRAFT"),
            from_fork: variables.is_true("SYSTEM_PULLREQUEST_ISFORK"),
            ..PullRequest::default()
        })
    } else if reference.as_ref().is_some_and(|name| name.starts_with("refs/tags/")) {
        Event::Tag
    } else if let Some(reason) = reason.filter(|why| why != "IndividualCI" && why != "BatchedCI") {
        Event::Other(reason)
    } else {
        Event::push(None)
    };
    Job {
        host: Host::Azure,
        run: Run::on_azure(variables),
        workspace: variables.path("BUILD_SOURCESDIRECTORY"),
        clone_url: variables.text("BUILD_REPOSITORY_URI"),
        reference,
        commit: variables.commit("BUILD_SOURCEVERSION"),
        default_branch: None,
        event,
    }
}

pub(super) fn buildkite(variables: &Variables) -> Job {
    let clone_url = variables.text("BUILDKITE_REPO");
    let source = variables.text("BUILDKITE_SOURCE");
    let event = if let number @ Some(_) = variables.number("BUILDKITE_PULL_REQUEST") {
        let head_url = variables.text("BUILDKITE_PULL_REQUEST_REPO");
        Event::PullRequest(PullRequest {
            number,
            base_branch: variables.branch("BUILDKITE_PULL_REQUEST_BASE_BRANCH"),
            head_branch: variables.branch("BUILDKITE_BRANCH"),
            head_sha: variables.commit("BUILDKITE_COMMIT"),
            draft: variables.is_true("BUILDKITE_PULL_REQUEST_DRAFT"),
            from_fork: (head_url.as_deref().zip(clone_url.as_deref()))
                .is_some_and(|(head, own)| !owner_and_name(head).eq(owner_and_name(own))),
            ..PullRequest::default()
        })
    } else if variables.text("BUILDKITE_TAG").is_some() {
        Event::Tag
    } else if let Some(source) = source.filter(|source| source != "webhook") {
        Event::Other(source)
    } else {
        Event::push(None)
    };
    let run_names = ["BUILDKITE_JOB_ID", "BUILDKITE_PIPELINE_SLUG", "BUILDKITE_LABEL"];
    Job {
        host: Host::Buildkite,
        run: Run::read(variables, run_names, Some("BUILDKITE_BUILD_URL")),
        workspace: variables.path("BUILDKITE_BUILD_CHECKOUT_PATH"),
        clone_url,
        reference: tag_or_branch(variables, "BUILDKITE_TAG", "BUILDKITE_BRANCH"),
        commit: variables.commit("BUILDKITE_COMMIT"),
        default_branch: variables.branch("BUILDKITE_PIPELINE_DEFAULT_BRANCH"),
        event,
    }
}

pub(super) fn jenkins(variables: &Variables) -> Job {
    let commit = variables.commit("GIT_COMMIT");
    let before = variables.commit("GIT_PREVIOUS_SUCCESSFUL_COMMIT");
    let event = if variables.text("CHANGE_ID").is_some() {
        Event::PullRequest(PullRequest {
            number: variables.number("CHANGE_ID"),
            base_branch: variables.branch("CHANGE_TARGET"),
            head_branch: variables.branch("CHANGE_BRANCH"),
            from_fork: variables.text("CHANGE_FORK").is_some(),
            ..PullRequest::default()
        })
    } else if variables.text("TAG_NAME").is_some() {
        Event::Tag
    } else if before.is_some() && before == commit {
        // Jenkins does not say what started a build, but the commit is unchanged, so no push did.
        Event::Other("rebuild".into())
    } else {
        Event::Push { before_passed: before.is_some(), before }
    };
    // For a pull request `BRANCH_NAME` is like `PR-7`, which is not a branch.
    let branch =
        if matches!(event, Event::PullRequest(_)) { "CHANGE_BRANCH" } else { "BRANCH_NAME" };
    Job {
        host: Host::Jenkins,
        run: Run::read(variables, ["BUILD_ID", "JOB_NAME", "STAGE_NAME"], Some("BUILD_URL")),
        workspace: variables.path("WORKSPACE"),
        clone_url: variables.text("GIT_URL"),
        reference: tag_or_branch(variables, "TAG_NAME", branch),
        commit,
        default_branch: variables.branch(branch).filter(|_| variables.is_true("BRANCH_IS_PRIMARY")),
        event,
    }
}

pub(super) fn unknown() -> Job {
    Job {
        host: Host::Unknown,
        run: Run::default(),
        workspace: None,
        clone_url: None,
        reference: None,
        commit: None,
        default_branch: None,
        event: Event::Other("unknown".into()),
    }
}

fn tag_or_branch(variables: &Variables, tag: &str, branch: &str) -> Option<String> {
    let tag = variables.text(tag).map(|name| format!("refs/tags/{name}"));
    tag.or_else(|| variables.branch(branch).map(|name| format!("refs/heads/{name}")))
}

/// The part of a URL that is the same over SSH and HTTPS.
fn owner_and_name(url: &str) -> impl Iterator<Item = &str> {
    url.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).take(2)
}
