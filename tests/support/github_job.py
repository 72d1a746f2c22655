"""Commits a project, and gives it the variables and the event of a GitHub job."""

import json
import subprocess


def git(project, *args):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.invalid", *args]
    return subprocess.check_output(command, cwd=project.root, env=project.env, text=True).strip()


def commit_all(project):
    git(project, "init", "--quiet", "--initial-branch=main")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--allow-empty", "--message=Commit")
    return git(project, "rev-parse", "HEAD")


def enter_push(project, recorder):
    """Commits the project, and makes it a GitHub job for a push of that commit."""
    project.write({"../event.json": json.dumps({"before": "1" * 40})})
    project.env.update(
        GITHUB_ACTIONS="true",
        GITHUB_EVENT_NAME="push",
        GITHUB_EVENT_PATH=str(project.folder / "event.json"),
        GITHUB_JOB="unit",
        GITHUB_REF="refs/heads/main",
        GITHUB_REPOSITORY="acme/demo",
        GITHUB_RUN_ID="42",
        GITHUB_SERVER_URL=recorder.url,
        GITHUB_SHA=commit_all(project),
        GITHUB_WORKFLOW="Tests",
    )


def enter_pull_request(project, recorder, source="acme/demo"):
    """Makes the project a GitHub job for the merge commit of pull request 7. Returns its head commit."""
    enter_push(project, recorder)
    git(project, "switch", "--quiet", "--create", "feature/fp8")
    head = commit_all(project)
    git(project, "switch", "--quiet", "--detach", "main")
    git(project, "merge", "--quiet", "--no-ff", "--message=Merge", head)
    origin = {"sha": head, "ref": "feature/fp8", "repo": {"full_name": source}}
    event = {
        "repository": {"full_name": "acme/demo"},
        "pull_request": {"number": 7, "head": origin},
    }
    project.write({"../event.json": json.dumps(event)})
    project.env.update(
        GITHUB_EVENT_NAME="pull_request",
        GITHUB_HEAD_REF="feature/fp8",
        GITHUB_REF="refs/pull/7/merge",
        GITHUB_SHA=git(project, "rev-parse", "HEAD"),
    )
    return head
