//! The hosts other than GitHub, which describe a job in environment variables alone.

use std::path::PathBuf;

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
    } else if let number @ Some(_) = variables.number("CI_EXTERNAL_PULL_REQUEST_IID") {
        // The project mirrors a repository on GitHub.
        Event::PullRequest(PullRequest {
            number,
            base_branch: variables.branch("CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME"),
            base_sha: variables.commit("CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_SHA"),
            head_branch: variables.branch("CI_EXTERNAL_PULL_REQUEST_SOURCE_BRANCH_NAME"),
            head_sha: (variables.commit("CI_COMMIT_SHA"))
                .or_else(|| variables.commit("CI_EXTERNAL_PULL_REQUEST_SOURCE_BRANCH_SHA")),
            from_fork: variables.text("CI_EXTERNAL_PULL_REQUEST_SOURCE_REPOSITORY")
                != variables.text("CI_EXTERNAL_PULL_REQUEST_TARGET_REPOSITORY"),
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
    // A pipeline can name a fork's branch `owner:branch`. No ref has a colon in its name.
    let branch = variables.branch("BUILDKITE_BRANCH");
    let in_fork = branch.as_ref().and_then(|name| Some(name.split_once(':')?.1.to_owned()));
    let mut reference = tag_or_branch(variables, "BUILDKITE_TAG", "BUILDKITE_BRANCH");
    reference = reference.filter(|name| !name.contains(':'));
    let mut commit = variables.commit("BUILDKITE_COMMIT");
    let event = if let Some(number) = variables.number("BUILDKITE_PULL_REQUEST") {
        let head_url = variables.text("BUILDKITE_PULL_REQUEST_REPO");
        let from_fork = in_fork.is_some()
            || (head_url.as_deref().zip(clone_url.as_deref()))
                .is_some_and(|(head, own)| !owner_and_name(head).eq(owner_and_name(own)));
        let head_sha = variables.commit("BUILDKITE_PULL_REQUEST_HEAD_COMMIT").or(commit.clone());
        if variables.is_true("BUILDKITE_PULL_REQUEST_USING_MERGE_REFSPEC") {
            // The agent checks out the test merge, although the build may name the head.
            reference = Some(format!("refs/pull/{number}/merge"));
            commit = commit.filter(|commit| head_sha.as_ref() != Some(commit));
        } else if from_fork {
            // In this repository, a branch of that name is another one.
            reference = Some(format!("refs/pull/{number}/head"));
        }
        Event::PullRequest(PullRequest {
            number: Some(number),
            base_branch: variables.branch("BUILDKITE_PULL_REQUEST_BASE_BRANCH"),
            head_branch: in_fork.or(branch),
            head_sha,
            draft: variables.is_true("BUILDKITE_PULL_REQUEST_DRAFT"),
            from_fork,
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
        reference,
        commit,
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
    let reference = match &event {
        // In this repository, a branch with the name of the fork's is another one.
        Event::PullRequest(pull) if pull.from_fork => {
            pull.number.map(|number| format!("refs/pull/{number}/head"))
        }
        _ => tag_or_branch(variables, "TAG_NAME", branch),
    };
    Job {
        host: Host::Jenkins,
        run: Run::read(variables, ["BUILD_ID", "JOB_NAME", "STAGE_NAME"], Some("BUILD_URL")),
        workspace: variables.path("WORKSPACE"),
        clone_url: variables.text("GIT_URL"),
        reference,
        commit,
        default_branch: variables.branch(branch).filter(|_| variables.is_true("BRANCH_IS_PRIMARY")),
        event,
    }
}

/// CircleCI names no pull request's target, no default branch and no earlier commit, and does not say
/// what started a job. It always tests the head.
pub(super) fn circleci(variables: &Variables) -> Job {
    let commit = variables.commit("CIRCLE_SHA1");
    // Only a fork's pull request has this variable. Its "branch" is then like `pull/7`.
    let of_fork = variables.number("CIRCLE_PR_NUMBER");
    let in_url = || variables.text("CIRCLE_PULL_REQUEST")?.rsplit('/').next()?.parse().ok();
    let event = if variables.text("CIRCLE_TAG").is_some() {
        Event::Tag
    } else if let number @ Some(_) = of_fork.or_else(in_url) {
        let fork = variables.text("CIRCLE_PR_USERNAME").zip(variables.text("CIRCLE_PR_REPONAME"));
        Event::PullRequest(PullRequest {
            number,
            head_branch: variables.branch("CIRCLE_BRANCH"),
            head_sha: commit.clone(),
            head_repository: fork.map(|(owner, name)| format!("{owner}/{name}")),
            from_fork: of_fork.is_some(),
            ..PullRequest::default()
        })
    } else {
        Event::push(None)
    };
    let run_names = ["CIRCLE_BUILD_NUM", "CIRCLE_PROJECT_REPONAME", "CIRCLE_JOB"];
    Job {
        host: Host::CircleCi,
        run: Run::read(variables, run_names, Some("CIRCLE_BUILD_URL")),
        workspace: circleci_workspace(variables),
        clone_url: variables.text("CIRCLE_REPOSITORY_URL"),
        reference: (of_fork.map(|number| format!("refs/pull/{number}/head")))
            .or_else(|| tag_or_branch(variables, "CIRCLE_TAG", "CIRCLE_BRANCH")),
        commit,
        default_branch: None,
        event,
    }
}

/// The variable has `working_directory` as it was written, which by default is `~/project`.
fn circleci_workspace(variables: &Variables) -> Option<PathBuf> {
    let written = variables.path("CIRCLE_WORKING_DIRECTORY")?;
    let home = variables.path("HOME").or_else(|| variables.path("USERPROFILE"));
    let folder = match written.strip_prefix("~") {
        Ok(rest) => home.as_ref()?.join(rest),
        Err(_) => written,
    };
    // A checkout empties the workspace.
    let holds_home = home.is_some_and(|home| home.starts_with(&folder));
    Some(folder).filter(|folder| folder.has_root() && !holds_home)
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
