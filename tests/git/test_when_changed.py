"""`when-changed` and `skip-drafts`."""

import json
import socket

import pytest

from support.git_server import git

CONFIG = """
    setup: [touch built]
    suites:
      core: {pytest: ., when-changed: [src/**, "!**/*.md"]}
      examples: {run: "true", when-changed: {regex: 'examples/pl_*|setup\\.py'}}
"""
RAN = "passed"
SKIPPED = "skipped"


def commit(project, files):
    project.write(files)
    git(project.root, "add", "--all")
    git(project.root, "commit", "--message=work")
    return git(project.root, "rev-parse", "HEAD")


def begin(project, config=CONFIG):
    git(project.root, "init", "--initial-branch=main")
    files = {"gpu-test.yml": config, "test_it.py": "def test(): pass", "ci/setup.sh": ""}
    base = commit(project, {**files, ".gitignore": "built\n__pycache__\n.pytest_cache"})
    git(project.root, "switch", "--create", "feature")
    return base


def statuses(run):
    return [suite["status"] for suite in run.results["suites"]]


@pytest.fixture
def github(project):
    """The variables of a job, whose server refuses every connection."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"

        def variables(event, payload):
            (project.folder / "event.json").write_text(json.dumps(payload))
            return {
                "GITHUB_ACTIONS": "true",
                "GITHUB_SERVER_URL": url,
                "GITHUB_API_URL": url,
                "GITHUB_EVENT_NAME": event,
                "GITHUB_EVENT_PATH": str(project.folder / "event.json"),
                "GITHUB_REF": "refs/heads/feature",
                "GITHUB_SHA": git(project.root, "rev-parse", "HEAD"),
                "GITHUB_WORKSPACE": str(project.root),
                "GITHUB_OUTPUT": str(project.folder / "outputs"),
            }

        yield variables


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("src/a.py", [RAN, SKIPPED]),
        ("examples/pl_basic/a.py", [SKIPPED, RAN]),
        ("src/notes.md", [SKIPPED, SKIPPED]),
        ("gpu-test.yml", [RAN, RAN]),
        ("ci/setup.sh", [RAN, RAN]),
    ],
)
@pytest.mark.thorough
def test_a_push_runs_the_suites_that_it_concerns(project, github, changed, expected):
    base = begin(project)
    commit(project, {changed: f"{CONFIG}\n" * (changed == "gpu-test.yml") + "# changed"})
    run = project.run("--setup-script", "ci/setup.sh", env=github("push", {"before": base}))
    assert (run.code, statuses(run)) == (0, expected)
    assert changed in run.console or RAN not in expected
    assert (project.root / "built").exists() == (RAN in expected)


def test_an_events_changes_skip_nothing_in_a_checkout_of_another_commit(project, github):
    base = begin(project)
    commit(project, {"README": ""})
    push = github("push", {"before": base})
    assert statuses(project.run(env=push)) == [SKIPPED, SKIPPED]

    commit(project, {"src/a.py": ""})
    assert statuses(project.run(env=push)) == [RAN, RAN]
    assert statuses(project.run("--base", "main", env=push)) == [RAN, SKIPPED]


def test_with_nothing_to_do_the_job_is_green_without_python_and_says_why(project, github):
    base = begin(project, "when-changed: src/**\nconda: missing\npython: missing")
    commit(project, {"docs/a.md": ""})
    run = project.run(python=False, env=github("push", {"before": base}))
    assert (run.code, run.results["status"]) == (0, SKIPPED)
    for text in (run.results["reason"], run.console, (run.out / "summary.md").read_text()):
        assert "`when-changed: src/**`" in text
    assert {"status=skipped", "run=false"} <= set(project.lines(project.folder / "outputs"))


def test_with_no_base_everything_runs_and_the_log_says_why(project, github):
    begin(project)
    run = project.run(env=github("schedule", {}))
    assert statuses(run) == [RAN, RAN]
    assert "`schedule` has no base" in run.console


def test_on_a_laptop_it_applies_only_with_a_base_and_naming_a_suite_overrides_it(project):
    begin(project, 'suites: {a: {pytest: ., when-changed: ["**", "!docs/**"]}}')
    commit(project, {"docs/a.md": ""})
    assert statuses(project.run()) == [RAN]
    assert statuses(project.run("--base", "main")) == [SKIPPED]
    assert statuses(project.run("--base", "main", "-i", "a")) == [RAN]
    project.write({"uncommitted.py": ""})
    assert statuses(project.run("--base", "main")) == [RAN]


def test_a_change_to_the_config_is_seen_from_a_subfolder(project):
    begin(project)
    commit(
        project, {"lib/gpu-test.yml": "when-changed: src/**", "lib/test_l.py": "def test(): pass"}
    )
    root = project.root
    project.root = project.root / "lib"
    assert statuses(project.run("--base", "main")) == [RAN]
    git(root, "branch", "--force", "main")
    project.write({"notes.md": ""})
    assert statuses(project.run("--base", "main")) == [SKIPPED]


def test_a_link_to_a_folder_runs_the_suite_that_names_paths_below_it(project):
    begin(project, "when-changed: kernels/*.cu\nsuites: {a: {run: 'true'}}")
    (project.root / "kernels").symlink_to("ci")
    assert statuses(project.run("--base", "main")) == [RAN]


@pytest.mark.parametrize(("draft", "first"), [(True, SKIPPED), (False, RAN)])
@pytest.mark.thorough
def test_a_draft_is_skipped_where_the_file_says_so(project, github, draft, first):
    begin(
        project, "skip-drafts: true\nsuites: {a: {pytest: .}, b: {pytest: ., skip-drafts: false}}"
    )
    payload = {"number": 7, "pull_request": {"number": 7, "draft": draft}}
    run = project.run("-i", "a", "b", env=github("pull_request", payload))
    assert (run.code, statuses(run)) == (0, [first, RAN])
    assert ("is a draft" in run.console) == draft


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ('["!docs/**"]', "would never match"),
        ('["src/[a-"]', "src/[a-"),
        ("{regex: '('}", "`(`"),
        ("|\n  src/**\n  tests/**\n", "line break"),
        ('{regex: "^src/\\n"}', "line break"),
        ("{regexp: a}", "did you mean `regex`?"),
    ],
)
def test_a_wrong_rule_is_refused_even_where_it_does_not_apply(project, rule, expected):
    project.write({"gpu-test.yml": f"when-changed: {rule}"})
    run = project.run()
    assert run.code == 2
    assert expected in run.console
    assert "gpu-test.yml:" in run.console


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("[./lib/src/**]", "no `/` or `./`"),
        ("lib/src/**, lib/tests/**", "is read as one"),
        ("[$SOURCES/**]", "do not expand"),
        ('[lib/src, "!**.md"]', "`lib/src/**` would"),
        ('["**/src"]', "`**/src/**` would"),
        ('["lib/sr?/*.py"]', "`lib/sr*/*.py` would"),
        ("{regex: /lib/}", "matches ./lib/src/a.py but not lib/src/a.py"),
        ('["lib/.*"]', "as a `regex` it would"),
        ("[src/**]", "paths start at the repository's root"),
        ('["s*/**"]', "paths start at the repository's root"),
        ("{regex: '^(src|tests)/'}", "paths start at the repository's root"),
        ("{regex: 'tests/| src/'}", "has a space"),
        ("{regex: 'src/ .*py'}", "has a space"),
    ],
)
@pytest.mark.thorough
def test_a_rule_that_misses_what_it_was_written_for_skips_nothing(project, rule, expected):
    project.write({"lib/gpu-test.yml": f"when-changed: {rule}\nsuites: {{a: {{run: 'true'}}}}"})
    begin(project)
    commit(project, {"lib/src/a.py": ""})
    project.root /= "lib"
    run = project.run("--base", "main")
    assert statuses(run) == [RAN]
    assert expected in run.console


@pytest.mark.parametrize(
    ("links", "status"),
    [
        ({"src": "core"}, RAN),
        ({"src/deep/a.py": "../../core/a.py"}, RAN),
        ({"src/inner": "../other", "other": "core/"}, RAN),
        ({"src/up": ".."}, RAN),
        ({"src": "a", "a": "b", "b": "c", "c": "core"}, RAN),
        ({"src/b.py": "../core/b.py", "src/ring": "ring"}, SKIPPED),
    ],
)
def test_a_changed_file_matches_by_the_names_that_links_give_it(project, links, status):
    project.write({"lib/gpu-test.yml": "when-changed: [lib/src/**]\nsuites: {a: {run: 'true'}}"})
    for name, target in links.items():
        (project.root / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / "lib" / name).symlink_to(target)
    begin(project)
    commit(project, {"lib/core/a.py": ""})
    project.root /= "lib"
    assert statuses(project.run("--base", "main")) == [status]


@pytest.mark.parametrize("target", ["v2", "/nowhere", None])
def test_a_link_that_has_changed_skips_nothing(project, target):
    project.write({"v1/a": "", "v2/a": "", "src/b": ""})
    (project.root / "current").symlink_to("v1")
    (project.root / "src/a").symlink_to("../current/a")
    begin(project, "when-changed: [src/**]\nsuites: {a: {run: 'true'}}")
    (project.root / "current").unlink()
    if target:
        (project.root / "current").symlink_to(target)
    assert statuses(project.run("--base", "main")) == [RAN]


def test_a_pattern_that_leads_through_an_ignored_link_skips_nothing(project):
    begin(project, "when-changed: [pkg/**]\nsuites: {a: {run: 'true'}}")
    commit(project, {"core/a.py": "", ".gitignore": "pkg"})
    (project.root / "pkg").symlink_to("core")
    run = project.run("--base", "main")
    assert (statuses(run), "through the link pkg" in run.console) == ([RAN], True)


@pytest.mark.parametrize("pattern", ["!docs/**", "**/*.py"])
def test_a_pattern_that_yaml_takes_for_its_own_syntax_gets_a_hint(project, pattern):
    project.write({"gpu-test.yml": f"when-changed:\n  - src/**\n  - {pattern}\n"})
    run = project.run()
    assert run.code == 2
    assert "in quotes" in run.console
