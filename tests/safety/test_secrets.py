"""No secret reaches the console, the results folder or an upload."""

import io
import json
import random
import re
import string
import zipfile

import pytest

from support.github_job import enter_push
from support.merging import merge, shard
from support.recorder import inflated

# Each of these changes under some way of quoting or escaping.
SEPARATORS = ["\\", "'", '"', " ", "é", "模", "%", "/", "@", "$", "&", "\t", "-", "."]
# Variables that tests print, by the way in which each value comes to be known as a secret.
PRINTED = ["INHERITED_TOKEN", "FILE_PASS", "JSON_KEY", "STEP_SECRET", "CONDA_PASSWORD"]
DECLARED = ["by_step", "by_azure_step", "by_script", "by_azure_script", "in_url"]
# Variables with harmless names. Nothing prints them, and neither must gpu-test.
UNPRINTED = ["INHERITED", "FROM_FILE", "FROM_JSON", "FROM_STEP", "FROM_CONDA"]

CONFIG = """
    conda: ./env
    env: {DERIVED: "--login=$INHERITED,$FROM_FILE"}
    setup:
      - name: Log in as $FROM_JSON
        run: |
          for name in STEP_SECRET FROM_STEP; do echo "$name=$(cat ../$name)" >> "$GITHUB_ENV"; done
          echo "::add-mask::$(cat ../by_step)"
          echo "##vso[task.setvariable variable=a;issecret=true]$(cat ../by_azure_step)"
          printf '%q\\n' "$(cat ../by_step)" | grep -v '\\\\[0-9]' || true
    suites:
      script:
        run: |
          echo "::add-mask::$(cat ../by_script)"
          echo "##vso[task.setsecret]$(cat ../by_azure_script)"
          python -m pytest -l --color=yes
      direct:
        pytest: -l --junitxml=../own.xml --login "$FROM_STEP" --login=$FROM_CONDA
    upload:
      artifact: {}
      codecov: {url: "$RECORDER", files: []}
"""
CONFTEST = "def pytest_addoption(parser): parser.addoption('--login')"
TESTS = """
    import json, os, shlex, subprocess, warnings, pytest
    from urllib.parse import quote, quote_plus
    def read(name): return open("../" + name, encoding="utf-8").read()
    NAMES = read("names").split()
    def test_printed(record_property):
        for name in NAMES:
            value = read(name)
            print(value, repr(value), ascii(value), repr(repr(value)), value.encode())
            print(json.dumps(value), shlex.quote(value), quote(value), quote_plus(value))
            print("https://ci:" + quote(value, safe="") + "@host/", flush=True)
            subprocess.run(["grep", "--color=always", value[1:4], "../" + name])
            print(repr(value[:3] + "\\x1b[1;31m" + value[3:7] + "\\x1b[0m" + value[7:]))
            record_property(name, value)
            warnings.warn(value)
        assert 0
    @pytest.mark.parametrize("name", NAMES)
    def test_cut(name): assert read(name) * 2 == "other"
    @pytest.mark.parametrize("value", map(read, NAMES))
    def test_id(value): raise ValueError(value)
    def test_skipped(): pytest.skip(read(NAMES[0]))
    def test_crash(): print(*map(read, NAMES), flush=True); os.abort()
"""


def invent(generator):
    """Returns a secret, and its random words. None of those may be seen anywhere."""
    characters = string.ascii_letters + string.digits
    words = ["".join(generator.choices(characters, k=6)) for _ in range(generator.randint(2, 6))]
    return "".join(word + generator.choice(SEPARATORS) for word in words)[:-1], words


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thorough
def test_no_secret_gets_out_whatever_its_way_in_and_its_form(project, service, recorder, seed):
    generator = random.Random(seed)
    invented = {name: invent(generator) for name in PRINTED + DECLARED + UNPRINTED}
    value = {name: secret for name, (secret, _) in invented.items()}
    project.write({f"../{name}": secret.encode() for name, secret in value.items()})
    activation = (
        'export CONDA_PASSWORD="$(cat ../CONDA_PASSWORD)" FROM_CONDA="$(cat ../FROM_CONDA)"'
    )
    password = "".join(f"%{byte:02X}" for byte in value["in_url"].encode())
    from_file = {name: value[name] for name in ("FILE_PASS", "FROM_FILE")}
    project.write(
        {
            "gpu-test.yml": CONFIG,
            "conftest.py": CONFTEST,
            "test_it.py": TESTS,
            "env/conda-meta/history": "",
            "env/etc/conda/activate.d/login.sh": activation,
            "../names": " ".join(PRINTED + DECLARED),
            "../env.json": json.dumps({**from_file, "INDEX": f"https://ci:{password}@host/"}),
        }
    )
    enter_push(project, recorder)
    project.env.update({name: value[name] for name in ("INHERITED_TOKEN", "INHERITED")})
    project.env.update(RECORDER=recorder.url, CODECOV_TOKEN="c0dec0v", LC_ALL="C.UTF-8")
    from_json = json.dumps({name: value[name] for name in ("JSON_KEY", "FROM_JSON")})
    flags = ["--env-file=../env.json", f"--env-json={from_json}"]

    dry_run = project.call("run", "--dry-run", *flags)
    run = project.run("-v", *flags)

    counts = [len(suite["tests"]) for suite in run.results["suites"]]
    assert (run.code, dry_run.returncode, counts) == (1, 0, [23, 23])
    [artifact] = service.artifacts.values()
    with zipfile.ZipFile(io.BytesIO(artifact.content)) as archive:
        uploads = {f"artifact {name}": archive.read(name) for name in archive.namelist()}
    [sent] = [request for request in recorder.requests if request.kind == "put"]
    uploads["codecov"] = inflated(sent.json["test_results_files"][0])
    places = {
        # GitHub has to be told the secrets that it is to mask, and does not show those lines.
        "console": re.sub(r"(?m)^::add-mask::.*", "", run.console).encode(),
        "dry run": (dry_run.stdout + dry_run.stderr).encode(),
        "--junitxml": (project.folder / "own.xml").read_bytes(),
        **{str(path): path.read_bytes() for path in run.out.rglob("*") if path.is_file()},
        **uploads,
    }
    leaks = [
        (name, place, line)
        for name, (_, words) in invented.items()
        for place, content in places.items()
        if any(word.encode() in content for word in words)
        for line in content.splitlines()
        if any(word.encode() in line for word in words)
    ]
    assert leaks[:3] == []


def test_a_rerun_command_names_the_variables_that_it_leaves_out(project):
    project.write(
        {
            "gpu-test.yml": """
                env: {MODE: fast, URL: "it's $HOST/$MODE"}
                setup: [echo WRITTEN=here >> $GITHUB_ENV]
                suites: {unit: {pytest: -o "log_file=$HOST.log"}}
            """,
            "test_it.py": """
                import os
                def test_it(): assert print(*map(os.getenv, ["URL", "GIVEN", "WRITTEN"]))
            """,
        }
    )
    run = project.run('--env-json={"GIVEN": "given"}', env={"HOST": "hidden"})
    rerun = run.tests["test_it"]["rerun"]
    assert "hidden" not in rerun and "given" not in rerun
    assert "it's other/fast too here" in project.in_shell(rerun, HOST="other", GIVEN="too").stdout
    assert (project.root / "other.log").exists()
    assert "GIVEN: parameter not set" in project.in_shell(rerun, HOST="other").stdout


@pytest.mark.thorough
def test_masked_ids_stay_apart_and_are_the_same_on_every_shard(project):
    project.write("""
        import pytest
        @pytest.mark.parametrize("name", ["hidden_states", "attention_mask", "hidden_'states"])
        def test_it(name): pass
    """)
    project.env.update(OUTPUT_KEY="hidden_states", MASK_KEY="attention_mask")
    ids = ["test_it[***OUTPUT_KEY***]", "test_it[***MASK_KEY***]", "test_it[***OUTPUT_KEY***] #3"]
    assert list(project.run().outcomes) == ids
    for number in (1, 2):
        assert (
            shard(project, f"{number}/2", f"parts/{number}", "--", "-k", "not states or mask") == 0
        )
    assert list(merge(project, "parts").outcomes) == [ids[1]]


def test_a_secret_that_is_declared_after_its_test_was_collected_loses_no_result(project):
    project.write("""
        import pytest
        @pytest.mark.parametrize("token", ["declared-late"])
        def test_it(token): print("\\n::add-mask::" + token)
        def test_later(): pass
    """)
    run = project.run("--", "-s")
    assert (run.code, list(run.outcomes)) == (0, ["test_it[***1***]", "test_later"])


def test_a_secret_is_masked_across_the_break_in_a_very_long_line(project):
    command = "python -c \"print('x' * 63995 + 'pass-word-1' + 'x' * 9)\""
    project.write({"gpu-test.yml": json.dumps({"setup": [command]})})
    done = project.call("setup", env={"DB_PASSWORD": "pass-word-1"})
    assert "x***…\n…***x" in done.stderr


def test_a_process_that_is_left_running_is_named_without_the_values_of_variables(project):
    command = "tail -F $DSN 2>&- & until grep -qa ^tail /proc/$!/cmdline; do sleep 0.02; done"
    project.write({"gpu-test.yml": json.dumps({"suites": {"it": {"run": command}}})})
    run = project.run(env={"DSN": "from-outside"})
    assert "tail -F ${DSN}" in run.console and "from-outside" not in run.console


@pytest.mark.parametrize("suite", ["pytest: .", "run: python -m pytest"])
def test_a_secret_that_a_passing_test_declares_is_masked_in_a_later_failure(project, suite):
    project.write({"gpu-test.yml": f"suites: {{it: {{{suite}}}}}"})
    project.write("""
        import pytest
        @pytest.fixture(scope="session")
        def token():
            print("::add-mask::" + "open" * 3)
            return "open" * 3
        def test_first(token): pass
        def test_second(token): assert 0
    """)
    run = project.run()
    assert "token = '***'" in run.tests["test_second"]["traceback"]
    assert "open" * 3 not in run.console


def test_a_plan_keeps_a_suites_name_that_is_also_a_password(project):
    project.write({"gpu-test.yml": "suites: {postgres: {pytest: .}}"})
    done = project.call("plan", "--json", env={"POSTGRES_PASSWORD": "postgres"})
    assert json.loads(done.stdout)["matrix"]["include"][0]["suites"] == "postgres"


def test_ids_that_two_shards_mask_alike_are_merged_apart(project):
    project.write("""
        import os, pytest
        @pytest.mark.parametrize("part", [os.environ["A_TOKEN"][at:][:12] for at in (0, 12)])
        def test_it(part): pass
    """)
    project.env["A_TOKEN"] = "a1b2c3d4e5f6g7h8i9j0k1l2"
    assert shard(project, "1/2", "parts/1") == shard(project, "2/2", "parts/2") == 0
    merge(project, "parts").assert_passed(2)
