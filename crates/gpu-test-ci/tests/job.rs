//! Recognising a job from what each host sets.

#![allow(clippy::unwrap_used)]

use gpu_test_ci::{Event, Host, Job};
use serde_json::json;

const A: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
const B: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";
const ZEROS: &str = "0000000000000000000000000000000000000000";

/// `NAME=value` words; the last of a name counts.
fn detect(variables: &str) -> Option<Job> {
    Job::detect(|name| {
        let mut pairs = variables.split_whitespace().rev().filter_map(|word| word.split_once('='));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| value.into())
    })
}

fn on_github(event: &str, reference: &str, payload: &impl ToString) -> Job {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), payload.to_string()).unwrap();
    let variables = format!(
        "GITHUB_ACTIONS=true GITHUB_SERVER_URL=https://git.invalid/ GITHUB_REPOSITORY=acme/demo
         GITHUB_SHA={A} GITHUB_EVENT_NAME={event} GITHUB_REF={reference} GITHUB_EVENT_PATH={}",
        file.path().display()
    );
    detect(&variables).unwrap()
}

#[test]
fn a_laptop_is_told_from_an_unknown_host() {
    for laptop in ["", "CI=", "CI=false", "CI=0", "JENKINS_URL=https://ci.invalid"] {
        assert_eq!(detect(laptop), None, "{laptop}");
    }
    for host in ["CI=true", "CI=1", "CI=woodpecker"] {
        assert_eq!(detect(host).unwrap().host, Host::Unknown, "{host}");
    }
}

#[test]
fn a_github_pull_request_is_read_from_its_payload() {
    let payload = |from: &str| {
        json!({"repository": {"full_name": "acme/demo", "default_branch": "trunk"},
               "pull_request": {"number": 7, "draft": true, "changed_files": 3,
                                "base": {"ref": "main", "sha": A},
                                "head": {"sha": B, "repo": {"full_name": from}}}})
    };
    let job = on_github("pull_request", "refs/pull/7/merge", &payload("acme/demo"));
    assert_eq!(job.clone_url.as_deref(), Some("https://git.invalid/acme/demo"));
    assert_eq!(job.github().unwrap().api_url, "https://git.invalid/api/v3");
    assert_eq!(job.default_branch.as_deref(), Some("trunk"));
    let pull = job.pull_request().unwrap();
    assert_eq!((pull.number, pull.changed_files), (Some(7), Some(3)));
    assert_eq!((pull.base_sha.as_deref(), pull.head_sha.as_deref()), (Some(A), Some(B)));
    assert!(pull.draft && !pull.from_fork && !pull.privileged);

    let job = on_github("pull_request_target", "refs/heads/main", &payload("contributor/demo"));
    assert!(job.pull_request().is_some_and(|pull| pull.from_fork && pull.privileged));
}

#[test]
fn a_workflow_run_is_a_privileged_pull_request_if_one_started_it() {
    let after = |event: &str, from: &str| {
        let payload = json!({"repository": {"full_name": "acme/demo"},
            "workflow_run": {"event": event, "head_sha": B, "head_repository": {"full_name": from},
                             "pull_requests": [{"number": 7}]}});
        let job = on_github("workflow_run", "refs/heads/main", &payload);
        job.pull_request().map(|pull| (pull.number, pull.from_fork, pull.privileged))
    };
    assert_eq!(after("pull_request", "acme/demo"), Some((Some(7), false, true)));
    assert_eq!(after("pull_request", "contributor/demo"), Some((None, true, true)));
    assert_eq!(after("push", "acme/demo"), None);
}

#[test]
fn github_pushes_are_told_apart() {
    let push = |reference, payload| on_github("push", reference, &payload).event;
    let ordinary = push("refs/heads/x", json!({"before": B}));
    assert!(matches!(ordinary, Event::Push { before: Some(id), .. } if id == B));
    let new_branch = push("refs/heads/x", json!({"before": ZEROS}));
    assert!(matches!(new_branch, Event::Push { before: None, .. }));
    assert_eq!(push("refs/tags/v1", json!({"before": ZEROS})), Event::Tag);
    let deletion = push("refs/heads/main", json!({"before": B, "deleted": true}));
    assert_eq!(deletion, Event::Other("branch deletion".into()));
}

#[test]
fn a_damaged_payload_gives_the_cautious_answer() {
    for payload in ["", "{\"before\": \"aa", "[]", "{\"before\": 7, \"pull_request\": 1}"] {
        for event in ["push", "merge_group"] {
            let job = on_github(event, "refs/heads/x", &payload);
            assert!(matches!(job.event, Event::Unreadable { .. }), "{event}: {payload}");
            assert_eq!(job.commit.as_deref(), Some(A));
        }
        for event in ["pull_request_target", "workflow_run"] {
            let job = on_github(event, "refs/heads/main", &payload);
            assert!(job.pull_request().is_some_and(|pull| pull.from_fork && pull.privileged));
        }
        let job = on_github("pull_request", "refs/pull/7/merge", &payload);
        assert!(job.pull_request().is_some_and(|pull| pull.number == Some(7) && !pull.draft));
    }
}

#[test]
fn each_other_host_names_its_pull_request() {
    let hosts = [
        "GITLAB_CI=true CI_MERGE_REQUEST_IID=7 CI_MERGE_REQUEST_TARGET_BRANCH_NAME=main
         CI_MERGE_REQUEST_SOURCE_PROJECT_ID=2 CI_MERGE_REQUEST_PROJECT_ID=1",
        "GITLAB_CI=true CI_EXTERNAL_PULL_REQUEST_IID=7 CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME=main
         CI_EXTERNAL_PULL_REQUEST_SOURCE_REPOSITORY=contributor/demo
         CI_EXTERNAL_PULL_REQUEST_TARGET_REPOSITORY=acme/demo",
        "TF_BUILD=True SYSTEM_PULLREQUEST_PULLREQUESTNUMBER=7 SYSTEM_PULLREQUEST_PULLREQUESTID=99
         SYSTEM_PULLREQUEST_TARGETBRANCH=refs/heads/main SYSTEM_PULLREQUEST_ISFORK=True",
        "BUILDKITE=true BUILDKITE_PULL_REQUEST=7 BUILDKITE_PULL_REQUEST_BASE_BRANCH=main
         BUILDKITE_REPO=git@x:acme/demo.git BUILDKITE_PULL_REQUEST_REPO=https://x/contributor/demo.git",
        "JENKINS_URL=x BUILD_ID=1 CHANGE_ID=7 CHANGE_TARGET=main CHANGE_FORK=contributor",
    ];
    for variables in hosts {
        let job = detect(variables).unwrap();
        let pull = job.pull_request().unwrap();
        let seen = (pull.number, pull.base_branch.as_deref(), pull.from_fork);
        assert_eq!(seen, (Some(7), Some("main"), true), "{variables}");
    }
}

#[test]
fn circleci_names_a_pull_request_by_its_url_and_a_forks_by_its_number() {
    let on_circleci = |variables| {
        let job = detect(&format!("CI=true CIRCLECI=true CIRCLE_SHA1={A} {variables}")).unwrap();
        assert_eq!((&job.host, job.commit.as_deref()), (&Host::CircleCi, Some(A)));
        let pull = job.pull_request().map(|pull| (pull.number.unwrap(), pull.from_fork));
        (job.reference.unwrap(), pull)
    };
    assert_eq!(on_circleci("CIRCLE_BRANCH=fp8"), ("refs/heads/fp8".into(), None));
    assert_eq!(on_circleci("CIRCLE_TAG=v1"), ("refs/tags/v1".into(), None));
    assert_eq!(
        on_circleci("CIRCLE_BRANCH=fp8 CIRCLE_PULL_REQUEST=https://git.invalid/acme/demo/pull/7"),
        ("refs/heads/fp8".into(), Some((7, false)))
    );
    assert_eq!(
        on_circleci("CIRCLE_BRANCH=pull/7 CIRCLE_PR_NUMBER=7"),
        ("refs/pull/7/head".into(), Some((7, true)))
    );
}

#[test]
fn a_scheduled_or_repeated_build_is_not_a_push() {
    for variables in [
        "GITLAB_CI=true CI_PIPELINE_SOURCE=schedule",
        "TF_BUILD=True BUILD_REASON=Schedule",
        "BUILDKITE=true BUILDKITE_PULL_REQUEST=false BUILDKITE_SOURCE=schedule",
        &format!("JENKINS_URL=x BUILD_ID=1 GIT_COMMIT={A} GIT_PREVIOUS_SUCCESSFUL_COMMIT={A}"),
    ] {
        assert!(matches!(detect(variables).unwrap().event, Event::Other(_)), "{variables}");
    }
}

#[test]
fn the_clone_url_holds_no_credentials() {
    let job = detect("GITLAB_CI=true CI_REPOSITORY_URL=https://ci:s3cret@git.invalid/a@b.git");
    assert_eq!(job.unwrap().clone_url.as_deref(), Some("https://git.invalid/a@b.git"));
}

#[test]
fn on_jenkins_a_forks_branch_is_not_taken_for_the_repositorys_own() {
    let job = detect("JENKINS_URL=x BUILD_ID=1 CHANGE_ID=7 CHANGE_BRANCH=main CHANGE_FORK=other");
    assert_eq!(job.unwrap().reference.as_deref(), Some("refs/pull/7/head"));
}
