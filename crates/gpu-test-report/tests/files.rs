//! The report files, read back.
#![allow(clippy::unwrap_used)]

use std::fs;

use gpu_test_report::{
    ChangedLines, Coverage, Outcome, Results, Status, Suite, Test, markdown, write_all,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quick_xml::events::Event;

fn failing_with(text: &str, tests: usize) -> Results {
    let mut test = Test::new(text, Outcome::Failed);
    test.last.message = Some(text.into());
    test.last.output = Some(text.into());
    test.rerun = Some(text.into());
    let mut suite = Suite::new(text);
    suite.status = Status::Failed;
    suite.warnings.push(text.into());
    suite.tests = vec![test; tests];
    let mut results = Results::new(Status::Failed);
    results.suites.push(suite);
    results
}

fn written(results: &Results, name: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    write_all(results, folder.path()).unwrap();
    fs::read_to_string(folder.path().join(name)).unwrap()
}

fn elements(xml: &str) -> Vec<String> {
    let mut reader = quick_xml::Reader::from_str(xml);
    let mut names = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => names.push(format!("{:?}", tag.name())),
            Event::Eof => return names,
            _ => {}
        }
    }
}

#[test]
fn coverage_reaches_the_summary_and_is_read_back() {
    let mut changed = ChangedLines::default();
    changed.statements = 9;
    changed.missed.insert("src/<b>.py".into(), vec![3, 4, 5, 9]);
    let mut coverage = Coverage::new(79.996, "80.00");
    coverage.fail_under = Some(90.0);
    coverage.too_low = true;
    coverage.changed = Some(changed);
    let folder = tempfile::tempdir().unwrap();
    let mut results = Results::new(Status::Failed);
    results.coverage = Some(coverage.clone());
    write_all(&results, folder.path()).unwrap();

    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let summary = read("summary.md");
    assert!(summary.contains("79.99% covered, which is less than the required 90%"));
    assert!(summary.contains("5 of 9 changed statements ran (55%)"));
    assert!(summary.contains("<code>src/&lt;b&gt;.py</code></td><td><code>3-5, 9</code>"));
    let results: Results = serde_json::from_str(&read("results.json")).unwrap();
    assert_eq!(results.coverage, Some(coverage));
}

#[test]
fn results_without_coverage_load_and_show_none() {
    let json = r#"{"version": 1, "status": "passed", "duration": 1.0, "suites": []}"#;
    let results: Results = serde_json::from_str(json).unwrap();
    assert!(!markdown(&results, 10_000).contains("Coverage"));
}

#[test]
fn a_suite_that_fails_outside_its_tests_is_red_in_junit() {
    let mut results = failing_with("unit", 0);
    results.suites[0].reason = Some("no tests were collected".into());
    assert!(
        written(&results, "junit.xml").contains(r#"<error message="no tests were collected">"#)
    );
}

#[test]
fn junit_fits_gitlabs_limit_with_every_failure_and_the_ends_of_long_texts() {
    let mut results = failing_with("short", 100);
    // Each `<` takes four bytes in XML.
    let long = format!("first{}last", "<".repeat(80_000));
    for test in &mut results.suites[0].tests[1..] {
        test.last.output = Some(long.clone());
    }
    let junit = written(&results, "junit.xml");
    assert!((20_000_000..30_000_000).contains(&junit.len()), "{}", junit.len());
    let counts = ["<failure", "first", "... cut", "last<"].map(|text| junit.matches(text).count());
    assert_eq!(counts, [100, 99, 99, 99]);

    results.suites[0].tests.truncate(2);
    assert!(!written(&results, "junit.xml").contains("... cut"));
}

#[test]
fn the_summary_keeps_to_its_limit_and_says_so() {
    let mut results = failing_with(&"模".repeat(20_000), 500);
    for (index, test) in results.suites[0].tests.iter_mut().enumerate() {
        test.last.message = Some(format!("cause_{index}"));
    }
    for limit in [0, 100, 5_000, 1 << 20] {
        assert!(markdown(&results, limit).len() <= limit);
    }
    let summary = markdown(&results, 100_000);
    assert!(summary.contains("500 failed") && summary.ends_with("has all of it._\n"));
    assert_eq!(summary.matches("<details>").count(), summary.matches("</details>").count());
}

#[test]
fn the_page_keeps_every_message_when_it_has_no_room_for_more_output() {
    let mut results = failing_with("x", 20);
    for (index, test) in results.suites[0].tests.iter_mut().enumerate() {
        test.last.message = Some(format!("message {index}"));
        test.last.traceback = Some("y".repeat(1 << 20));
    }
    let page = written(&results, "report.html");
    assert!((16 << 20..17 << 20).contains(&page.len()));
    assert!(page.contains(r#""message 19","cut":true"#));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn any_text_stays_text(text in "x(<b>|</pre>|]]>|&|\"|\n\n|\r|\0|\x1b|\u{ffff}|::|\\[|# |模){0,12}") {
        let results = failing_with(&text, 1);
        let plain = failing_with("x", 1);
        for name in ["junit.xml", "summary.md"] {
            let file = written(&results, name);
            prop_assert_eq!(elements(&file), elements(&written(&plain, name)));
            let forbidden = ['\0', '\x1b', '\u{ffff}'];
            prop_assert!(!file.contains(forbidden));
        }
        let tags = |results| written(results, "report.html").matches('<').count();
        prop_assert_eq!(tags(&results), tags(&plain));
        let json = written(&results, "results.json");
        prop_assert_eq!(serde_json::from_str::<Results>(&json).unwrap(), results);
    }
}
