"""report.html from real runs, in headless Chromium."""

import json
import re
import textwrap

import pytest

from support import chromium
from support.github_job import commit_all
from support.history import HISTORY

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

MIXED = """
    import os, pytest
    def test_fine(): pass
    @pytest.mark.skip(reason="needs Hopper")
    def test_skipped(): pass
    def test_flaky():
        if not os.path.exists("tried"):
            open("tried", "w").close()
            raise OSError("the first try")
    def test_wrong():
        print("loss is nan")
        assert 1 + 1 == 3, "off by one"
"""
MARKUP = (
    "</script><script>ran=1</script><!--<script><img src=http://127.0.0.1:1/ onerror=ran=1>"
    "</pre></noscript>&amp;{{data}}"
)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with chromium.Browser(chromium.find(), tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def show(browser):
    """Opens a results folder's report. Whatever a test does, the page must stay offline and sound."""
    pages = []

    def show(out, **options):
        pages.append(chromium.Page(browser, out / "report.html", **options))
        return pages[-1]

    yield show
    for page in pages:
        page.close()
        assert (page.requests, page.errors) == ([page.url], [])


@pytest.fixture
def mixed(project):
    config = "suites: {one: {pytest: test_it.py}, two: {pytest: test_other.py}}"
    other = "def test_other(): pass"
    project.write({"gpu-test.yml": config, "test_it.py": MIXED, "test_other.py": other})
    return project.run("--retries", "1")


def listed(page):
    return [name.partition("::")[2] for name in page.texts(".row .id")]


def search(page, text):
    page.evaluate("document.activeElement.blur()")
    page.press("/")
    page.type(text)


def idle_shares(page):
    return [int(text.removesuffix("% idle")) for text in page.texts(".of-gpu .time")]


def test_failures_come_first_with_all_their_details(mixed, show):
    page = show(mixed.out)
    assert page.texts("#verdict h1") == ["failed 1 failed, 1 flaky, 2 passed, 1 skipped"]
    assert listed(page) == ["test_wrong", "test_flaky", "test_fine", "test_other", "test_skipped"]
    wrong, shown = mixed.tests["test_wrong"], page.texts("#details pre")
    assert shown == [wrong[field] for field in ("message", "rerun", "traceback", "output")]
    page.click("#details summary")
    assert wrong["earlier"][0]["traceback"] in page.texts("#details details pre")
    assert any(text.startswith("python 3.") for text in page.texts("#suites .facts span"))


def test_search_and_filters_narrow_the_list_and_the_keyboard_moves_in_it(mixed, show):
    page = show(mixed.out)
    search(page, "hopper")
    assert listed(page) == ["test_skipped"]
    search(page, "no such thing")
    assert (listed(page), page.texts("#details")) == ([], ["No test matches."])
    search(page, "IT.PY test_f")
    assert listed(page) == ["test_flaky", "test_fine"]
    assert "OSError: the first try" in page.texts("#details pre")
    page.press("Enter")
    page.press("ArrowDown")
    assert page.texts("#details h3") == ["test_it.py::test_fine"]

    search(page, "test")
    page.click("#kinds .passed, #kinds .failed")
    assert listed(page) == ["test_wrong", "test_fine", "test_other"]
    page.each("#suite", "(element.selectedIndex = 2, element.dispatchEvent(new Event('change')))")
    assert (listed(page), page.texts("#shown")) == (["test_other"], ["1 of 5 shown"])
    page.click(".of-workers i.failed")
    assert page.texts("#details h3") == ["test_it.py::test_wrong"]


def test_markup_stays_text_wherever_it_comes_from(project, show):
    config = {"setup": [f"echo '{MARKUP}'"], "suites": {"a": {"pytest": "."}}}
    tests = f"""
        import pytest
        @pytest.mark.parametrize("text", [{MARKUP!r}], ids=[{MARKUP!r}])
        def test_it(text, record_property):
            record_property(text, text)
            print("\\x1b[31mred\\x1b[0m \\x00\\x1b[2J 模型 " + text)
            raise ValueError(text)
    """
    project.write({"gpu-test.yml": json.dumps(config), "test_it.py": tests})
    page = show(project.run("--job", MARKUP).out)
    page.click("summary")

    places = [
        ".row .id",
        "#details h3",
        "#details .note",
        "#details .rerun",
        "#suites b",
        "#logs pre",
    ]
    for place in places:
        assert page.texts(place) and all(MARKUP in text for text in page.texts(place)), place
    assert r"red \u{0}\u{1b}[2J 模型 " + MARKUP in "".join(page.texts("#details pre"))
    assert any(MARKUP in title for title in page.each(".of-step i", "element.title"))
    assert page.evaluate("[typeof ran, document.scripts.length]") == ["undefined", 2]
    assert page.texts("img") == []


def test_without_scripts_the_verdict_and_its_reason_remain(project, show):
    project.write({"gpu-test.yml": json.dumps({"setup": [f"echo '{MARKUP}'; false"]})})
    run = project.run()
    text = show(run.out, scripts=False).evaluate("document.body.innerText")
    assert f"gpu-test {run.results['status']}: no tests" in text
    assert MARKUP in text
    assert show(run.out).texts("#verdict .note") == [run.results["reason"]]


@pytest.mark.parametrize(("args", "used"), [(["--gpus-per-worker", "1"], 1), ([], 3)])
@pytest.mark.thorough
def test_the_timeline_shows_which_cards_sat_idle(project, gpus, show, args, used):
    gpus.plug(3)
    project.write("import time\ndef test_long(): time.sleep(1.5)")
    run = project.run(*args)
    page = show(run.out)
    busy = 100 * run.tests["test_long"]["duration"] / run.results["duration"]
    expected = [100 - busy] * used + [100] * (3 - used)
    assert sorted(idle_shares(page)) == pytest.approx(expected, abs=0.6)
    assert "Suite default" in page.texts(".of-step > :first-child")
    assert page.texts(".of-gpu > :first-child") == [f"GPU {n} · Fake H100" for n in range(3)]


def test_a_merged_report_has_a_timeline_and_logs_for_each_part(project, gpus, show):
    gpus.plug(2)
    project.write("import time\ndef test_long(): time.sleep(1)")
    project.run("--job", "narrow", "--out", "parts/a", "--gpus-per-worker", "1")
    project.run("--job", "wide", "--out", "parts/b")
    assert project.call("merge", "parts", "--out", "merged").returncode == 0
    page = show(project.root / "merged")
    narrow, wide = page.texts("#timeline summary b")
    assert "narrow" in narrow and "wide" in wide
    assert [share == 100 for share in idle_shares(page)] == [False, True, False, False]
    assert page.texts("#logs summary b") == [f"{name}: default.log" for name in (narrow, wide)]


def test_quarantined_tests_and_repeat_flakes_are_marked(project, show):
    config = "history: history.json\nquarantine: ['*test_wrong', '*test_fine']"
    project.write({"gpu-test.yml": config, "test_it.py": MIXED})
    project.run("--retries", "1")
    (project.root / "tried").unlink()
    page = show(project.run("--retries", "1").out)
    assert "It was flaky in 2 of its last 2 runs." in page.texts("#details p")
    page.click("#kinds .quarantined")
    assert listed(page) == ["test_wrong", "test_fine"]
    assert page.texts(".row .tag") == ["quarantined", "passed", "quarantined"]


def test_tests_that_never_started_say_why(project, show):
    project.write("def test_a(): assert False\ndef test_b(): pass\ndef test_c(): pass")
    run = project.run("--", "-x")
    page = show(run.out)
    search(page, run.tests["test_c"]["message"])
    assert listed(page) == ["test_b", "test_c"]
    assert "never started" in page.texts("#details .facts span")


def test_the_theme_follows_the_system_until_it_is_switched_and_fits_a_phone(mixed, show):
    def brightness():
        [colour] = page.each("body", "getComputedStyle(element).backgroundColor")
        return min(map(int, re.findall(r"\d+", colour)))

    page = show(mixed.out, width=380)
    assert brightness() > 200
    page.prefer("dark")
    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200
    assert page.each("html", "element.scrollWidth - element.clientWidth") == [0]


def test_a_long_log_keeps_its_ends_and_a_link_is_not_followed(project, show):
    config = {"setup": ["seq 200000"], "suites": {"a": {"run": "true"}}}
    project.write({"gpu-test.yml": json.dumps(config), "private": "not for the report"})
    (project.root / "gpu-test-results/logs").mkdir(parents=True)
    (project.root / "gpu-test-results/logs/link.log").symlink_to(project.root / "private")
    page = show(project.run().out)
    page.click("#logs summary")
    assert page.texts("#logs summary b") == ["_setup.log", "a.log"]
    log = page.texts("#logs pre")[0]
    assert log.startswith("$ seq 200000\n1\n") and log.endswith("\n200000\n")
    assert "bytes are left out" in log and len(log) < 270_000


@pytest.mark.slow
@pytest.mark.thorough
def test_fifty_thousand_tests_are_searchable_and_few_are_in_the_document(project, show):
    # pytest would take a minute over so many, so two real results are multiplied.
    project.write("def test_good(): pass\ndef test_bad(): assert False")
    run = project.run()
    results, good, bad = run.results, run.tests["test_good"], run.tests["test_bad"]
    results["suites"][0]["tests"] = [
        {**(bad if n == 31_415 else good), "id": f"test_it.py::test_many[{n}]", "start": n / 1e5}
        for n in range(50_000)
    ]
    project.write({"part/results.json": json.dumps(results)})
    assert project.call("merge", "part", "--out", "merged").returncode == 1
    out = project.root / "merged"
    page = show(out)
    assert page.texts("#shown") == ["50,000 of 50,000 shown"]
    assert listed(page)[0] == "test_many[31415]"
    assert len(listed(page)) < 50 and len(page.each("*", "0")) < 3000
    assert (out / "report.html").stat().st_size < 3_000_000

    page.each("#list", "element.focus()")
    page.press("End")
    assert listed(page)[-1] == "test_many[49999]"
    search(page, "[27182]")
    assert listed(page) == ["test_many[27182]"]


def multiplied(project, run, tests):
    """Returns the folder of a report on `tests`, which pytest would take long over."""
    results = run.results
    results["suites"][0].update(tests=tests, expected=len(tests))
    project.write({"../part/results.json": json.dumps(results)})
    project.call("merge", "../part", "--out", "../merged")
    return project.folder / "merged"


def test_the_address_opens_the_same_test_with_the_same_filters(mixed, show):
    page = show(mixed.out)
    search(page, "test_f")
    page.click("#kinds .passed, #kinds .flaky")
    page.each("#suite", "(element.selectedIndex = 1, element.dispatchEvent(new Event('change')))")
    page.click(".row:last-child")
    page.click("nav a[href='#timeline']")

    again = show(mixed.out, fragment=page.evaluate("location.hash"))
    assert again.texts("#details h3") == ["test_it.py::test_fine"]
    assert listed(again) == ["test_flaky", "test_fine"]
    assert again.each("#search, #suite", "element.value") == ["test_f", "one"]


def test_one_cause_is_one_row_and_new_failures_come_first(project, show):
    many = "import pytest\n@pytest.mark.parametrize('n', range(30))\ndef test_old(n): 1 / 0\n"
    project.write({"test_it.py": many + "def test_new(): pass", ".gitignore": "*history*"})
    commit_all(project)
    project.run(*HISTORY)
    project.write(many + "def test_new(): assert 0")
    page = show(project.run(*HISTORY, "--base=HEAD").out)

    assert listed(page) == ["test_new", "test_old[0]"]
    assert page.texts(".row .others") == ["and 29 more"]
    assert page.texts(".row .tag") == ["failed", "new", "failed", "on base too"]
    page.click(".row:last-child")
    page.click("#details .actions button:first-child")
    assert page.texts("#shown") == ["30 of 31 shown"]


def test_a_failure_in_a_merged_page_leads_to_its_shards_log(project, show):
    project.write({f"test_{n}.py": f"def test_{n}(): assert {n} == 'x'" for n in range(2)})
    for n in (1, 2):
        project.run(f"--shard={n}/2", f"--out=../parts/{n}")
    project.call("merge", "../parts", "--out=../merged")
    page = show(project.folder / "merged")
    page.click(".row:last-child")

    assert {"in default 2/2", "worker 0"} <= set(page.texts("#details .facts span"))
    page.click("#details .actions button")
    assert page.texts("#logs details[open] summary b") == ["default 2/2: default.log"]
    assert page.texts("#logs mark") == page.texts("#details h3")
    assert page.texts("#timeline summary b")[1] == "default 2/2"


def test_a_long_log_keeps_the_failures_in_its_middle(project, show):
    project.write("""
        import pytest
        @pytest.mark.parametrize("n", range(1500), ids=lambda n: f"{n}-{'x' * 250}")
        def test_it(n): assert n != 750, "in the middle"
    """)
    page = show(project.run().out)
    page.click("#details .actions button")
    [log] = page.texts("#logs pre")
    assert "bytes are left out" in log and "AssertionError: in the middle" in log


# The text of each row's `selector`, less the stretches that are cut short.
WHOLLY_SHOWN = """[...element.querySelectorAll('{} span')].filter((it) => !it.children.length
    && it.scrollWidth <= it.clientWidth).map((it) => it.textContent).join('')"""


@pytest.mark.parametrize("width", [400, 800, 1280])
@pytest.mark.thorough
def test_rows_with_long_names_can_be_told_apart_and_all_controls_fit(project, show, width):
    test = """
        class TestScaledDotProductAttentionWith{}PrecisionAndLongSequences:
            @pytest.mark.parametrize("a", ["fused", "flash"])
            @pytest.mark.parametrize("b", ["a_long_shared_parameter_value_with_{}_in_its_middle_part".format(n) for n in (64, 128)])
            def test_forward_and_backward_match_the_reference(self, a, b): raise OSError(a + b + {!r})
    """
    tests = "import pytest" + "".join(
        textwrap.dedent(test).replace("With{}", f"With{name}").replace("{!r}", repr(name))
        for name in ("Half", "Mixed")
    )
    config = (
        "suites: {attention-kernels-on-hopper: {pytest: ., variants: {backend: {nccl: , gloo: }}}}"
    )
    project.write({"tests/unit/ops/test_attention.py": tests, "gpu-test.yml": config})
    page = show(project.run().out, width=width, height=800)

    ids = page.each(".row", WHOLLY_SHOWN.format(".id"))
    assert len(set(ids)) == len(ids) >= 7
    assert all(
        any(it in row for it in ("nccl", "gloo"))
        for row in page.each(".row", WHOLLY_SHOWN.format(".suite"))
    )
    assert min(page.each(".row .message", "element.clientWidth")) > 60
    assert page.each("#theme", "element.getBoundingClientRect().right")[0] <= width
    assert page.each("html", "element.scrollWidth - element.clientWidth") == [0]
    assert page.each("#details", "element.clientHeight")[0] > 500


def test_the_search_knows_outcomes_causes_and_suites_and_chips_count_the_chosen_suite(
    project, show
):
    config = (
        "suites: {one: {pytest: test_it.py}, kernels: {pytest: test_b.py, retries: 0, timeout: 2}}"
    )
    other = "import time\ndef test_hangs(): time.sleep(60)\ndef test_quick(): pass"
    project.write(
        {"gpu-test.yml": f"retries: 1\n{config}", "test_it.py": MIXED, "test_b.py": other}
    )
    page = show(project.run().out)
    for text, names in [
        ("timeout", ["hangs"]),
        ("flaky", ["flaky"]),
        ("kernels", ["hangs", "quick"]),
    ]:
        search(page, text)
        assert listed(page) == [f"test_{name}" for name in names]
    page.each("#suite", "(element.selectedIndex = 2, element.dispatchEvent(new Event('change')))")
    assert page.texts("#kinds button") == ["1 failed", "0 flaky", "1 passed", "0 skipped"]


def test_each_attempt_has_its_worker_gpu_and_time_and_counts_for_slowest(project, gpus, show):
    gpus.plug(1)
    project.write("""
        import os, time
        def test_slow(): time.sleep(0.3)
        def test_flaky():
            if not os.path.exists("tried"): os.mkdir("tried"); time.sleep(1); 1 / 0
    """)
    run = project.run("--retries=1")
    page = show(run.out)
    shown = re.search(r"(\d+\.\d\d)s · worker 0 · GPU 0", page.texts("#details summary")[0])
    [first] = run.tests["test_flaky"]["earlier"]
    assert 1 <= float(shown[1]) == pytest.approx(first["duration"], abs=0.01)
    assert {"worker 1", "GPU 0"} <= set(page.texts("#details .facts span"))
    page.each("#order", "(element.selectedIndex = 1, element.dispatchEvent(new Event('change')))")
    assert listed(page) == ["test_flaky", "test_slow"]


def test_the_bars_of_many_short_tests_cover_as_much_as_their_time(project, gpus, show):
    gpus.plug(1)
    project.write("import time\ndef test_it(): time.sleep(1)")
    run = project.run()
    test = run.tests["test_it"]
    tests = [
        {
            **test,
            "id": f"test_it.py::test[{n}]",
            "start": test["start"] + n / 2000,
            "duration": 0.0002,
        }
        for n in range(2000)
    ]
    page = show(multiplied(project, run, tests))

    area = "(({width, height}) => width * height)(element.getBoundingClientRect())"
    covered = sum(page.each(".of-gpu i.passed", area)) / page.each(".of-gpu .track", area)[0]
    assert 100 * covered == pytest.approx(100 - idle_shares(page)[0], abs=3)
    page.click(".of-gpu i.passed:last-child")
    assert int(re.search(r"\d+", page.texts("#details h3")[0])[0]) > 1900


def test_the_timeline_is_reached_by_keyboard(mixed, show):
    page = show(mixed.out)
    page.click("nav a[href='#timeline']")
    for key in ("Tab", "ArrowRight", "End", "Enter"):
        page.press(key)
    assert page.texts("#details h3") == ["test_other.py::test_other"]


def test_a_withdrawn_gpu_says_so_with_the_attempt_that_ran_there(project, gpus, show):
    gpus.plug(2)
    project.write("""
        import os, fake_gpu
        def test_it():
            if fake_gpu.cards() == [0]: fake_gpu.fail("ecc"); os.abort()
    """)
    page = show(project.run("--gpus-per-worker=1", "-j1").out)
    assert page.texts(".of-gpu .time")[0] == "withdrawn"
    assert "test_it, which failed for a fault" in page.each(".of-gpu i.flaky", "element.title")[0]


def test_a_warning_outside_all_suites_is_in_every_report(project, show):
    project.write("def test_it(): pass")
    commit_all(project)
    run = project.run("-c", "--base=nope")
    [warning] = run.results["warnings"]
    assert "nope" in warning and warning in show(run.out).texts("#verdict .note")
    assert "the coverage of the changed lines" in (run.out / "summary.md").read_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.thorough
def test_every_tag_has_the_contrast_that_small_text_needs(mixed, show, scheme):
    # Paints the colours, since they are mixed and translucent.
    contrast = """(() => {
        const pen = new OffscreenCanvas(1, 1).getContext('2d');
        const luminance = (...colours) => {
            for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
            const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        const layers = [element.closest('.card'), element.closest('.row'), element];
        const ratio = luminance(...layers.map((it) => getComputedStyle(it).backgroundColor))
            / luminance(getComputedStyle(element).color);
        return Math.max(ratio, 1 / ratio);
    })()"""
    assert min(show(mixed.out, scheme=scheme).each(".row .tag", contrast)) >= 4.5
