"""report.html from real runs, in headless Chromium."""

import json
import re

import pytest

from support import chromium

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
    logs = [f"{job}-default/logs/default.log" for job in ("narrow", "wide")]
    assert page.texts("#logs summary b") == logs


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
