//! Reads the JUnit XML of CTest, GoogleTest, cargo-nextest and pytest, as a stream.

use std::collections::HashMap;
use std::io::{BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use gpu_test_process::Excerpt;
use gpu_test_report::{Attempt, Cause, Outcome, Test};
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

const TEXT_BYTES: usize = 64_000;
const MESSAGE_BYTES: usize = 2_000;
/// How CTest and cargo-nextest begin to say that a test has died, in lower case.
const CRASHES: [&str; 7] =
    ["segfault", "subprocess ", "illegal", "numerical", "interrupt", "bus error", "test abort"];

/// The message of a case that stands for a file which pytest could not collect.
const PYTEST_FILE_ERROR: &str = "collection failure";

type Error = Box<dyn std::error::Error>;

/// An element below a `testcase`, or that element itself.
struct Element {
    name: String,
    attributes: HashMap<String, String>,
    text: Excerpt,
    /// How many results came before the element.
    position: usize,
}

impl Element {
    fn new(start: &BytesStart<'_>, position: usize) -> Result<Self, Error> {
        let mut attributes = HashMap::new();
        for attribute in start.attributes() {
            let attribute = attribute?;
            let value = unescape(&attribute.value)?.into_owned();
            attributes.insert(attribute.key.as_ref().to_owned(), value);
        }
        Ok(Self {
            name: start.name().as_ref().into(),
            attributes,
            text: Excerpt::new(TEXT_BYTES),
            position,
        })
    }

    fn get(&self, name: &str) -> &str {
        self.attributes.get(name).map_or("", String::as_str)
    }
}

pub(super) fn results(file: impl Read) -> Result<Vec<Test>, Error> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let text = decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(file);
    let mut reader = Reader::from_reader(BufReader::new(text));
    reader.config_mut().expand_empty_elements = true;
    let mut tests = Tests::default();
    let mut open: Vec<Element> = Vec::new();
    let mut parts = Vec::new();
    let mut has_root = false;
    let mut buffer = Vec::new();
    loop {
        let mut add_text = |text: &str| open.last_mut().map(|it| it.text.push(text.as_bytes()));
        match reader.read_event_into(&mut buffer)? {
            Event::Text(text) => drop(add_text(&text)),
            Event::CData(text) => drop(add_text(&text)),
            Event::GeneralRef(name) => drop(add_text(&unescape(&format!("&{};", &*name))?)),
            Event::Start(start) => {
                let element = Element::new(&start, tests.all.len())?;
                if open.is_empty() && !element.name.starts_with("testsuite") {
                    return Err(format!("it begins with <{}>", element.name).into());
                }
                has_root = true;
                open.push(element);
            }
            Event::End(_) => match open.pop() {
                Some(case) if case.name == "testcase" => {
                    let suite = open.last().map_or("", |suite| suite.get("name"));
                    tests.add(suite, &case, &std::mem::take(&mut parts));
                }
                Some(suite) if suite.name.starts_with("testsuite") => tests.end_suite(&suite),
                Some(part) if open.last().is_some_and(|it| it.name == "testcase") => {
                    parts.push(part);
                }
                Some(part) if ["failure", "error"].contains(&&*part.name) => {
                    let suite = open.last().map_or("", |suite| suite.get("name"));
                    tests.fail_suite(suite, failure_of(&[&part]));
                }
                _ => {}
            },
            Event::Eof if has_root && open.is_empty() => return Ok(tests.all),
            Event::Eof => return Err("it ends too early".into()),
            _ => {}
        }
        buffer.clear();
    }
}

#[derive(Default)]
struct Tests {
    all: Vec<Test>,
    /// The indexes of the current suite's tests which GoogleTest has skipped with no reason.
    unexplained: Vec<usize>,
    counts: HashMap<String, usize>,
}

impl Tests {
    fn add(&mut self, suite: &str, case: &Element, parts: &[Element]) {
        let is_googletest = case.attributes.contains_key("result");
        let mut test = result_of(case, parts);
        test.id = match (case.get("classname"), case.get("name")) {
            // GoogleTest gives the failure of a suite's own set-up or teardown a case with no name.
            (_, "") if test.outcome.is_failure() => return self.fail_suite(suite, test.last),
            (_, "") if is_googletest => return,
            // pytest writes one for the test in which its session was cut short.
            (_, "") => {
                let message = "a case has no name: the run was interrupted";
                return self.fail_suite(suite, with_message(Outcome::Error, message));
            }
            (class, name) if class.is_empty() || class == name => name.into(),
            (class, name) if is_googletest => format!("{class}.{name}"),
            (class, name) => format!("{class}::{name}"),
        };
        test.is_junit_case = test.message.as_deref() != Some(PYTEST_FILE_ERROR);
        let has_reason = test.message.as_ref().is_some_and(|text| text.contains('\n'));
        if case.get("result") == "skipped" && !has_reason {
            self.unexplained.push(self.all.len());
        }
        self.push(test);
    }

    /// As under pytest, the tests that a failed set-up has kept from running get its error.
    fn fail_suite(&mut self, suite: &str, mut failure: Attempt) {
        failure.outcome = Outcome::Error;
        for &index in &self.unexplained {
            self.all[index].last = failure.clone();
        }
        if self.unexplained.is_empty() {
            let mut test = Test::new(format!("{suite} (outside its tests)"), Outcome::Error);
            test.last = failure;
            self.push(test);
        }
    }

    fn push(&mut self, mut test: Test) {
        let count = self.counts.entry(test.id.clone()).or_default();
        *count += 1;
        if *count > 1 {
            test.id = format!("{} #{count}", test.id);
        }
        self.all.push(test);
    }

    fn end_suite(&mut self, suite: &Element) {
        self.unexplained.clear();
        let is_counted = |name| !["", "0"].contains(&suite.get(name));
        let has_failure = self.all[suite.position..].iter().any(|test| test.outcome.is_failure());
        if !has_failure && (is_counted("failures") || is_counted("errors")) {
            let message = "the suite counts a failure that none of its cases has";
            self.fail_suite(suite.get("name"), with_message(Outcome::Error, message));
        }
    }
}

/// The result of a `testcase`, with no id yet.
fn result_of(case: &Element, parts: &[Element]) -> Test {
    let named = |names: &'static [&str]| parts.iter().filter(|part| names.contains(&&*part.name));
    let output: String = named(&["system-out", "system-err"]).map(|it| it.text.text()).collect();
    let failures: Vec<_> = named(&["failure", "error"]).collect();
    let status = case.get("status").to_lowercase();
    let mut last = match (failures.is_empty(), named(&["skipped"]).next(), status.as_str()) {
        (false, ..) => failure_of(&failures),
        (_, Some(skip), status) => skip_of(skip, status == "notrun", &output),
        (_, _, "disabled" | "notrun") => with_message(Outcome::Skipped, "disabled"),
        (_, _, "fail" | "failed") => Attempt::new(Outcome::Failed),
        (_, _, "error") => Attempt::new(Outcome::Error),
        _ => Attempt::new(Outcome::Passed),
    };
    let seconds = case.get("time").parse().ok();
    last.duration = seconds.filter(|it: &f64| it.is_finite() && *it > 0.0).unwrap_or(0.0);
    if last.outcome.is_failure() {
        last.output = Some(output).filter(|text| !text.trim().is_empty());
        last.file = case.attributes.get("file").map(Into::into);
        last.line = case.get("line").parse().ok();
    }
    let mut test = Test::new("", last.outcome);
    test.last = last;
    let earlier = named(&["flakyFailure", "flakyError", "rerunFailure", "rerunError"]);
    test.earlier = earlier.map(|part| failure_of(&[part])).collect();
    test.attempts += u32::try_from(test.earlier.len()).unwrap_or_default();
    test
}

fn failure_of(parts: &[&Element]) -> Attempt {
    let first = parts[0];
    let is_failure = parts.iter().any(|part| part.name != "error");
    let message = [first.get("message"), first.get("type")].into_iter().find(|it| !it.is_empty());
    let outcome = if is_failure { Outcome::Failed } else { Outcome::Error };
    let mut attempt = with_message(outcome, message.unwrap_or("failed"));
    // pytest's message is the test's own, and follows the name of an exception.
    let kind = if first.get("type").is_empty() { first.get("message") } else { first.get("type") };
    let kind = if kind.contains(':') { String::new() } else { kind.to_lowercase() };
    if kind == "timeout" || kind == "test timeout" {
        attempt.cause = Some(Cause::Timeout);
    } else if CRASHES.iter().any(|crash| kind.starts_with(crash)) {
        attempt.cause = Some(Cause::Crash);
    }
    let texts: Vec<_> = parts.iter().take(100).map(|part| part.text.text()).collect();
    let traceback = Excerpt::of(texts.join("\n").trim(), TEXT_BYTES);
    attempt.traceback = Some(traceback).filter(|text| !text.is_empty());
    attempt
}

/// CTest also calls it a skip if it could not start a test, or if GoogleTest's set-up failed.
fn skip_of(skip: &Element, is_ctest: bool, output: &str) -> Attempt {
    let message = skip.get("message");
    if is_ctest && !message.starts_with("SKIP_") {
        with_message(Outcome::Error, message)
    } else if is_ctest && [": Failure\n", "[  FAILED  ]"].iter().any(|it| output.contains(it)) {
        with_message(Outcome::Error, "GoogleTest skipped it after a failure")
    } else if skip.get("type") == "pytest.xfail" {
        with_message(Outcome::Xfailed, message)
    } else {
        with_message(Outcome::Skipped, message)
    }
}

fn with_message(outcome: Outcome, message: &str) -> Attempt {
    let mut attempt = Attempt::new(outcome);
    attempt.message = Some(Excerpt::of(message.trim(), MESSAGE_BYTES)).filter(|it| !it.is_empty());
    attempt
}
