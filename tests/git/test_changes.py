"""`gpu-test changes` on a laptop: what is listed, and how."""

import os
import shutil

import pytest

from support.changes import MISSING, Repository

OWN = ["src/early.py", "src/late.py"]


@pytest.fixture
def repo(project):
    return Repository(project)


def statuses(answer):
    return {file["path"]: (file["status"], file["from"]) for file in answer.json["files"]}


def test_uncommitted_and_untracked_work_counts_from_any_folder(repo):
    repo.commit("touched.py", "unstaged.py", "forgotten.py")
    repo.diverge()
    repo.clone("--branch=feature")
    repo.git("config", "diff.relative", "true", cwd=repo.folder)
    repo.git("config", "diff.autoRefreshIndex", "false", cwd=repo.folder)
    (repo.folder / ".git/info/exclude").write_text("*.log")
    for name in ["unstaged.py", "staged.py", "untracked.py", "ignored.log"]:
        (repo.folder / name).write_text(name)
    os.utime(repo.folder / "touched.py", (1, 1))
    (repo.folder / "README.md").unlink()
    repo.git("add", "staged.py", cwd=repo.folder)
    repo.git("rm", "--cached", "forgotten.py", cwd=repo.folder)
    repo.git("init", "--quiet", "nested", cwd=repo.folder)

    answer = repo.changes(cwd="src")
    assert {path: status for path, (status, _) in statuses(answer).items()} == {
        "README.md": "deleted",
        **dict.fromkeys(["forgotten.py", "unstaged.py"], "modified"),
        **dict.fromkeys(["nested", "staged.py", "untracked.py", *OWN], "added"),
    }
    base = repo.git("merge-base", "main", "feature")[:10]
    assert answer.json["compared_with"] == f"the merge base with origin/main ({base})"
    assert repo.changes("--base", "origin/main").paths == answer.paths
    assert repo.changes("--head", "HEAD").paths == OWN
    assert repo.changes("--base", "HEAD", "--head", "origin/main", cwd="src").paths == ["theirs.py"]


def test_the_default_branch_may_have_any_name_or_no_server(repo):
    repo.diverge()
    repo.git("branch", "--move", "trunk")
    repo.clone("--branch=feature")
    assert repo.changes().paths == OWN

    repo.folder = repo.server
    repo.git("switch", "feature")
    assert "cannot find the default branch" in repo.changes().reason
    repo.git("branch", "--move", "trunk", "master")
    assert repo.changes().paths == OWN


def test_a_shallow_clone_with_commits_of_its_own_is_deepened(repo):
    repo.diverge(padding=40)
    repo.clone("--depth=1", "--branch=feature")
    repo.commit("mine.py", cwd=repo.folder)
    refs = repo.git("for-each-ref", cwd=repo.folder)
    assert repo.changes().paths == ["mine.py", *OWN]
    assert repo.git("for-each-ref", cwd=repo.folder) == refs


def test_deepening_does_not_stop_at_an_older_ancestor_that_a_short_cut_reaches(repo):
    repo.git("switch", "--create", "short-cut")
    repo.commit("merged-late.py")
    repo.git("switch", "main")
    repo.commit("theirs.py")
    repo.git("switch", "--create", "feature")
    head = repo.commit("mine.py")
    repo.git("switch", "main")
    repo.pad(50)
    repo.git("merge", "--message=merge", "short-cut")
    repo.check_out(head)
    assert repo.changes("--base", "main").paths == ["mine.py"]


@pytest.mark.parametrize("base", ["main", "origin/main", "v1", "HEAD~3", "main~1", "id", "short"])
@pytest.mark.thorough
def test_a_base_that_the_clone_lacks_is_fetched(repo, base):
    repo.git("tag", "--message=release", "v1")
    repo.diverge()
    repo.check_out(repo.feature)
    base = {"id": repo.main, "short": repo.first[:9]}.get(base, base)
    assert repo.changes("--base", base).paths == OWN


@pytest.mark.parametrize("base", ["typo", MISSING, "HEAD~99", "--output=x", "a..b", "unrelated"])
def test_a_base_that_is_of_no_use_means_that_everything_changed(repo, base):
    repo.git("switch", "--orphan", "unrelated")
    repo.commit("other.py")
    repo.clone("--depth=1", "--branch=main")
    assert base[:10] in repo.changes(f"--base={base}", "--filter", "nothing").reason
    assert repo.plain(f"--base={base}").stdout == "**\n"
    assert repo.git("status", "--porcelain", cwd=repo.folder) == ""


def test_no_clone_no_commit_and_no_git_are_answers_too(repo):
    assert "no git clone" in repo.changes().reason
    repo.git("init", "--quiet", repo.folder)
    assert "cannot find" in repo.changes("--base", "HEAD").reason
    repo.env["PATH"] = str(repo.scratch)
    assert "git is not installed" in repo.changes().reason


def test_a_git_that_is_too_old_to_fetch_is_named(repo):
    repo.check_out(repo.commit("later"))
    script = f"""#!/bin/sh
        case $1 in
        --version) echo git version 2.17.1 ;;
        fetch | ls-remote) echo "fatal: unknown value for config 'protocol.version': 2" >&2; exit 128 ;;
        *) exec {shutil.which("git")} "$@" ;;
        esac
    """
    (repo.scratch / "git").write_text(script)
    (repo.scratch / "git").chmod(0o755)
    repo.env["PATH"] = str(repo.scratch)
    assert "git 2.17.1 is too old" in repo.changes("--base", repo.first).reason


def test_a_renamed_file_counts_by_both_its_paths(repo):
    (repo.server / "src/long.py").write_text("".join(f"line {n}\n" for n in range(50)))
    base = repo.commit()
    repo.git("mv", "src", "attic")
    repo.commit("attic/long.py")
    repo.clone()
    for pattern in ["src/**", "attic/**"]:
        assert statuses(repo.changes("--base", base, "--head", "HEAD", "--filter", pattern)) == {
            "attic/gemm.py": ("renamed", "src/gemm.py"),
            "attic/long.py": ("renamed", "src/long.py"),
        }


def test_a_partial_clone_that_cannot_get_contents_still_lists_files(repo):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("mv", "src/gemm.py", "gemm.py")
    repo.commit("gemm.py")
    repo.clone("--filter=blob:none")
    repo.server.rename(repo.scratch / "gone")
    assert repo.changes("--base", "HEAD~", "--head", "HEAD").paths == ["gemm.py", "src/gemm.py"]


def test_a_submodule_bump_counts_even_if_git_is_told_to_ignore_it(repo):
    (repo.server / ".gitmodules").write_text('[submodule "s"]\npath = lib/s\nignore = all\n')
    repo.commit()
    for commit in [repo.first, MISSING]:
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},lib/s")
        tree = repo.git("write-tree")
        repo.git("update-ref", "HEAD", repo.git("commit-tree", tree, "-p", "HEAD", "-m", "bump"))
    repo.clone()
    for head in [[], ["--head", "HEAD"]]:
        assert statuses(repo.changes("--base", "HEAD~", *head)) == {"lib/s": ("modified", None)}


def test_a_submodule_that_is_added_moved_or_removed_changes_every_path_below_it(repo):
    for commit in [repo.first, MISSING, None]:
        change = ["--add", "--cacheinfo", f"160000,{commit},lib/s"]
        repo.git("update-index", *(change if commit else ["--force-remove", "lib/s"]))
        tree = repo.git("write-tree")
        repo.git("update-ref", "HEAD", repo.git("commit-tree", tree, "-p", "HEAD", "-m", "bump"))
    repo.clone()
    for head in ["HEAD~2", "HEAD~1", "HEAD"]:
        sides = ["--base", f"{head}~", "--head", head]
        assert repo.changes(*sides, "--filter", "lib/**/*.h").paths == ["lib/s"]
        assert repo.changes(*sides, "--filter", "**", "--filter", "!lib/s/**").paths == []


def test_odd_names_arrive_whole_and_one_to_a_line(repo):
    names = ['"q".py', "-dash.py", "::error::x.py", "a b.py", "new\nline.py", "日本.py"]
    repo.commit(*names, os.fsdecode(b"\xff.py"))
    repo.clone()
    args = ["--base", repo.first, "--filter", "*.py"]
    assert repo.changes(*args).paths == [*names, "\ufffd.py"]
    lines = repo.plain(*args).stdout.splitlines()
    assert lines == [r'"\"q\".py"', *names[1:4], r'"new\nline.py"', names[5], "\ufffd.py"]
    repo.on_github("push", repo.git("rev-parse", "HEAD"), "refs/heads/main", before=repo.first)
    assert "\n::" not in repo.plain().stdout
    assert repo.changes().paths[:-1] == names


def test_filters_choose_what_is_listed(repo):
    repo.commit("ci.yml", "src/notes.md")
    repo.clone()
    base = ["--base", repo.first]
    negated = repo.plain(*base, "--filter", "src/**", "--filter", "!src/**/*.md")
    assert (negated.code, negated.stdout) == (0, "")
    assert negated.stderr.startswith("2 files changed") and "0 matching" in negated.stderr
    assert repo.changes(*base, "--regex", "notes|nothing").paths == ["src/notes.md"]
    assert repo.changes(*base, "--regex", ".", "--filter", "!**.md").paths == ["ci.yml"]
    assert "warning: the pattern `src/` matches no file" in repo.plain("--filter", "src/").stderr


@pytest.mark.parametrize("args", [["--filter", "src/[a"], ["--regex", "a("]])
def test_a_bad_pattern_is_a_usage_error(repo, args):
    answer = repo.changes(*args)
    assert (answer.code, answer.stdout) == (2, "")
    assert f"`{args[1]}`" in answer.stderr
