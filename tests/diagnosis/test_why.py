"""`gpu-test why`."""

import json

import pytest

from support.github_job import commit_all

HEAD = "import os, pytest, state\n"


def numbered(count, **bodies):
    """Tests that do nothing, but for `t3="..."` and so on."""
    return HEAD + "".join(f"def test_{n}(): {bodies.get(f't{n}', 'pass')}\n" for n in range(count))


@pytest.fixture(autouse=True)
def state(project):
    project.write({"state.py": "seen = []"})


def why(project, *args, test="test_it.py::test_v", red=()):
    assert project.run(*red).tests
    out = project.root / "gpu-test-results"
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    done = project.call("why", test, "--json", "-p", project.python, *args)
    assert done.returncode == 0
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before
    answer = json.loads(done.stdout)
    assert done.stderr.count("Trial ") == answer["processes"]
    return answer


def outcome(answer):
    return answer["verdict"], [id.rpartition("::")[2] for id in answer["after"]]


@pytest.mark.oldest_python
def test_a_suspect_is_proved_in_three_processes_and_the_command_shows_it(project):
    victim = "def test_v(): assert 'A' not in os.environ"
    project.write(numbered(50, t7="os.environ['A'] = '1'") + victim)
    answer = why(project, red=["--retries=1"])
    assert (outcome(answer), answer["processes"]) == (("fails-after", ["test_7"]), 3)
    assert "1 failed, 1 passed" in project.in_shell(answer["command"]).stdout


def test_one_polluter_among_256_takes_twelve_processes(project):
    project.write(numbered(256, t77="state.seen.append(1)") + "def test_v(): assert not state.seen")
    answer = why(project)
    assert (outcome(answer), answer["processes"]) == (("fails-after", ["test_77"]), 12)


@pytest.mark.parametrize(
    ("bodies", "victim", "after"),
    [
        (
            {"t1": "state.seen.append(1)", "t6": "state.seen.append(2)"},
            "len(state.seen) < 2",
            [1, 6],
        ),
        (
            {
                "t1": "state.seen.append(1)",
                "t3": "state.seen.clear()",
                "t4": "state.seen.append(2)",
            },
            "not state.seen",
            [4],
        ),
        (
            {"t2": "os.environ['INNOCENT'] = '1'", "t5": "state.seen.append(1)"},
            "not state.seen",
            [5],
        ),
        (
            {"t3": "import random; random.seed(1)"},
            "__import__('random').random() != 0.13436424411240122",
            [3],
        ),
        ({"t2": "os.environ['A'] = '1'; assert 0"}, "'A' not in os.environ", [2]),
    ],
    ids=[
        "a pair",
        "a later test cleans up",
        "a wrong suspect",
        "the random stream",
        "a failed polluter",
    ],
)
@pytest.mark.thorough
def test_the_smallest_set_is_found(project, bodies, victim, after):
    project.write(numbered(8, **bodies) + f"def test_v(): assert {victim}")
    assert outcome(why(project)) == ("fails-after", [f"test_{n}" for n in after])


@pytest.mark.thorough
def test_the_order_is_that_of_the_red_run(project):
    conftest = "import os\ndef pytest_collection_modifyitems(items): 'BACK' in os.environ and items.reverse()"
    tests = HEAD + "def test_v(): assert not state.seen\ndef test_0(): state.seen.append(1)"
    project.write({"conftest.py": conftest, "test_it.py": tests})
    answer = why(project, red=['--env-json={"BACK": "1"}'])
    assert outcome(answer) == ("fails-after", ["test_0"])
    assert "1 failed, 1 passed" in project.in_shell(answer["command"]).stdout


@pytest.mark.thorough
def test_an_import_that_pollutes_is_found(project):
    files = {"test_a.py": numbered(2), "test_z.py": numbered(1) + "state.seen.append(1)"}
    project.write({**files, "test_it.py": HEAD + "def test_v(): assert not state.seen"})
    answer = why(project)
    assert outcome(answer) == ("fails-after", ["test_z.py"])
    assert "1 failed" in project.in_shell(answer["command"]).stdout


@pytest.mark.parametrize("has_git", [False, True])
@pytest.mark.thorough
def test_a_file_that_pollutes_does_not_spoil_alone_and_is_put_back(project, has_git):
    victim = "def test_v(): assert not os.path.exists('cache')"
    project.write(numbered(4, t2="open('cache', 'w').write(str(os.getpid()))") + victim)
    if has_git:
        commit_all(project)
    project.write({"notes.txt": "mine"})
    assert outcome(why(project)) == ("fails-after", ["test_2"])
    assert (project.root / "cache").exists() and project.lines("notes.txt") == ["mine"]


@pytest.mark.thorough
def test_a_leak_in_every_test_is_said_to_be_one(project):
    tests = "".join(f"def test_{n}(): state.seen.append(1)\n" for n in range(8))
    project.write(f"{HEAD}{tests}def test_v(): assert len(state.seen) < 7")
    answer = why(project)
    assert (answer["verdict"], len(answer["after"])) == ("fails-after", 7)
    assert "as with a leak" in answer["remarks"][0]


@pytest.mark.parametrize(
    ("failing", "verdict"),
    [
        ("True", "fails-alone"),
        ("n % 2 == 0", "random"),
        ("n % 3 != 2", "random"),
        ("n == 0", "not-reproduced"),
    ],
)
@pytest.mark.thorough
def test_a_failure_that_needs_no_other_test(project, failing, verdict):
    victim = f"""
        def test_v():
            n = len(os.listdir("../runs"))
            os.mkdir(f"../runs/{{n}}")
            assert not ({failing})
    """
    (project.folder / "runs").mkdir()
    project.write(numbered(3) + victim.replace("\n        ", "\n"))
    assert outcome(why(project)) == (verdict, [])


def test_a_neighbour_on_the_gpu_is_named(project, gpus):
    gpus.plug(1)
    wait = (
        "import os, time\ndef wait(name):\n    while not os.path.exists(name): time.sleep(0.01)\n"
    )
    hog = wait + "def test_hog(): os.mkdir('../held'); wait('../seen')"
    # A test's start is noted when gpu-test hears of it, so the two have to overlap for a while.
    victim = (
        wait
        + "def test_v():\n    if not os.path.exists('../seen'): wait('../held'); time.sleep(1); os.mkdir('../seen'); 1 / 0"
    )
    project.write({"test_hog.py": hog, "test_it.py": victim})
    answer = why(project, "--budget=120", red=["-j2", "--timeout=120"])
    assert answer["verdict"] == "not-reproduced"
    assert answer["remarks"] == ["These shared its GPU in that run: test_hog.py::test_hog"]


def test_a_scripts_test_is_searched_in_its_script(project):
    tests = (
        numbered(3, t1="os.environ['A'] = os.environ['OF_SCRIPT']")
        + "def test_v(): assert 'A' not in os.environ"
    )
    project.write(
        {"test_it.py": tests, "gpu-test.yml": "suites: {qa: {run: OF_SCRIPT=1 python -m pytest}}"}
    )
    assert outcome(why(project)) == ("fails-after", ["test_1"])


def test_the_budget_ends_a_trial_that_hangs(project):
    project.write(
        "import os, time\ndef test_v(): os.path.exists('../t') and time.sleep(99); os.mkdir('../t'); 1 / 0"
    )
    answer = why(project, "--budget=1s")
    assert answer["remarks"] == ["The budget ran out before the search was over."]


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        (["test_it.py::test_w"], "did you mean `test_it.py::test_v`"),
        (["test_it.py::test_0"], "the tests that failed are test_it.py::test_v"),
        (["test_it.py::test_v", "--out=none"], "--out names the results folder"),
    ],
)
@pytest.mark.thorough
def test_a_wrong_test_or_folder_is_refused(project, args, hint):
    project.write(numbered(1) + "def test_v(): assert 0")
    project.run()
    done = project.call("why", *args)
    assert (done.returncode, done.stdout, hint in done.stderr) == (2, "", True)


@pytest.mark.thorough
def test_a_failure_at_another_statement_is_another_failure(project):
    victim = "def test_v():\n    assert bool(state.seen)\n    assert not bool(state.seen)"
    project.write(numbered(2, t0="state.seen.append(1)") + victim)
    assert outcome(why(project)) == ("fails-after", ["test_0"])


@pytest.mark.thorough
def test_a_folder_pollutes_from_another_process_and_every_new_file_comes_back(project):
    first = "os.mkdir('out'); open('out/model', 'w')"
    victim = "def test_v():\n    if os.path.exists('../red'): open('notes', 'w')\n    assert not os.path.exists('out')"
    last = "def test_z(): open('../red', 'w')"
    project.write(f"{numbered(2, t0=first)}{victim}\n{last}")
    assert outcome(why(project, red=["--isolate=test"])) == ("fails-after", ["test_0"])
    assert (project.root / "out/model").exists() and (project.root / "notes").exists()


def test_an_id_with_a_secret_is_found_and_stays_masked(project):
    project.env["MY_TOKEN"] = "hunter2222"
    polluter = "@pytest.mark.parametrize('key', [os.environ['MY_TOKEN']])\ndef test_a(key): state.seen.append(1)"
    project.write(f"{HEAD}{polluter}\ndef test_v(): assert not state.seen")
    answer = why(project)
    assert (answer["verdict"], "hunter" in str(answer)) == ("fails-after", False)


def test_a_variable_that_is_missing_here_is_named(project):
    project.write(HEAD + "def test_v(): assert 'MODE' not in os.environ")
    answer = why(project, red=['--env-json={"MODE": "1"}'])
    assert answer["remarks"] == ["That run had variables that are not set here: MODE"]
