//! JUnit XML, in the shape of pytest's `xunit2` family.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::{Outcome, Results, Status, Suite, Test, one_line, printable};

/// GitLab reads no file of 30 MB or more.
const MAX_BYTES: usize = 29_000_000;
/// The limits on each text that are tried, in turn, for a file that is too large.
const TEXT_LIMITS: [usize; 8] = [64_000, 32_000, 16_000, 8_000, 4_000, 2_000, 800, 300];
const SMALLEST_TEXT_LIMIT: usize = 100;

type Xml<'a> = Writer<&'a mut dyn Write>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Naming {
    /// Names tests exactly as pytest's `--junitxml` does.
    AsPytest,
    /// Puts the suite's title before the class name. Many JUnit readers identify a test by class
    /// name and name alone, and would confuse one id in two suites. The `default` suite, which a
    /// project without a config has, gets no prefix.
    WithSuite,
}

/// Returns a placeholder suite for what failed a run outside its suites. Without it the JUnit file
/// would not name the cause, and could look green.
pub(crate) fn placeholder(results: &Results) -> Option<Suite> {
    let looks_green = results.suites.iter().all(|suite| suite.status.is_green());
    let reason = match &results.errors[..] {
        [] if results.status.is_green() || !looks_green => return None,
        [] => results.reason.clone(),
        errors => Some(errors.join("\n")),
    };
    Some(Suite { status: Status::Failed, reason, ..Suite::new("(run)") })
}

/// `started` is when the run began, in seconds since 1970. If the file would be too large, the
/// longest texts lose their middles. No test is left out.
pub(crate) fn write<'a>(
    suites: impl IntoIterator<Item = &'a Suite>,
    started: Option<f64>,
    naming: Naming,
    file: &mut dyn Write,
) -> io::Result<()> {
    let suites = Vec::from_iter(suites);
    let text_limit = text_limit(&suites, started, naming)?;
    write_file(&suites, started, naming, text_limit, file)
}

/// The highest limit on each text with which the file fits.
fn text_limit(suites: &[&Suite], started: Option<f64>, naming: Naming) -> io::Result<usize> {
    let tests = suites.iter().flat_map(|suite| &suite.tests);
    let with_text: Vec<_> =
        tests.filter(|it| it.outcome != Outcome::Passed || !it.earlier.is_empty()).collect();
    if with_text.is_empty() {
        return Ok(usize::MAX);
    }
    // These are usually few, so only they are written for each limit.
    let size_with = |limit| {
        count_bytes(|file| {
            let mut xml = Writer::new(file);
            with_text.iter().try_for_each(|test| write_test(&mut xml, test, Vec::new(), limit))
        })
    };
    let smallest =
        count_bytes(|file| write_file(suites, started, naming, SMALLEST_TEXT_LIMIT, file))?;
    let room = MAX_BYTES.saturating_sub(smallest) + size_with(SMALLEST_TEXT_LIMIT)?;
    for limit in [usize::MAX].into_iter().chain(TEXT_LIMITS) {
        if size_with(limit)? <= room {
            return Ok(limit);
        }
    }
    Ok(SMALLEST_TEXT_LIMIT)
}

/// How many bytes `write` writes.
fn count_bytes(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<usize> {
    struct Counter(usize);
    impl Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    write(&mut counter).map(|()| counter.0)
}

fn write_file(
    suites: &[&Suite],
    started: Option<f64>,
    naming: Naming,
    text_limit: usize,
    file: &mut dyn Write,
) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(file, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("utf-8"), None)))?;
    xml.create_element("testsuites").with_attribute(("name", "gpu-test")).write_inner_content(
        |xml| {
            suites.iter().try_for_each(|suite| write_suite(xml, suite, started, naming, text_limit))
        },
    )?;
    xml.get_mut().write_all(b"\n")
}

fn write_suite(
    xml: &mut Xml<'_>,
    suite: &Suite,
    started: Option<f64>,
    naming: Naming,
    text_limit: usize,
) -> io::Result<()> {
    let timestamp = started.and_then(|started| timestamp(started + suite.start));
    let mut counts = suite.counts();
    // A suite that failed although no test did gets a placeholder test, or it would look green.
    let mut placeholder = None;
    if !suite.status.is_green() && counts.failed + counts.errors + counts.unfinished == 0 {
        let reason = suite.reason.clone().unwrap_or_else(|| suite.status.to_string());
        counts.add(placeholder.insert(Test::error("(suite)", reason)));
    }

    let title = attribute(&suite.title());
    let is_prefixed = naming == Naming::WithSuite && title != "default";
    let prefix = if is_prefixed { Some(title.as_str()) } else { None };
    // Adding a line to a script renumbers its pytest calls, so a call's number is part of a test's
    // name only if the same id ran in several calls.
    let mut seen = HashSet::new();
    let has_calls = suite.tests.iter().any(|test| test.call.is_some());
    let ids = suite.tests.iter().take_while(|_| has_calls).map(|test| &test.id);
    let repeated: HashSet<_> = ids.filter(|&id| !seen.insert(id)).collect();
    xml.create_element("testsuite")
        .with_attributes([
            ("name", title.as_str()),
            ("errors", &(counts.errors + counts.unfinished).to_string()),
            ("failures", &counts.failed.to_string()),
            ("skipped", &(counts.skipped + counts.xfailed + counts.quarantined).to_string()),
            ("tests", &(suite.tests.len() + usize::from(placeholder.is_some())).to_string()),
            ("time", &format!("{:.3}", suite.duration)),
        ])
        .with_attributes(timestamp.as_deref().map(|time| ("timestamp", time)))
        .write_inner_content(|xml| {
            suite.tests.iter().chain(&placeholder).try_for_each(|test| {
                let call = test.call.filter(|_| repeated.contains(&test.id));
                let call = call.map(|call| format!("call-{call}"));
                write_test(
                    xml,
                    test,
                    prefix.into_iter().chain(call.as_deref()).collect(),
                    text_limit,
                )
            })
        })?;
    Ok(())
}

fn write_test(
    xml: &mut Xml<'_>,
    test: &Test,
    prefix: Vec<&str>,
    text_limit: usize,
) -> io::Result<()> {
    let shown = |text: &str| ends(text, text_limit);
    let (class, name) = class_and_name(&test.id, prefix);
    let element = xml.create_element("testcase").with_attributes([
        ("classname", attribute(&class).as_str()),
        ("name", &attribute(&name)),
        ("time", &format!("{:.3}", test.duration)),
    ]);
    let mut properties = test.properties.clone();
    if test.flaky {
        properties.push(("flaky".into(), "true".into()));
    }
    if let Some(cause) = test.cause {
        properties.push(("cause".into(), cause.to_string()));
    }
    properties.extend(test.on_base.map(|label| ("on_base".into(), label.phrase().into())));
    properties.extend(test.suspicions().into_iter().map(|text| ("suspect".into(), text)));
    if test.quarantined {
        properties.push(("quarantined".into(), "true".into()));
    }
    let mark = match test.outcome {
        // Report a quarantined failure as a skip, since JUnit readers fail a job for any failure.
        outcome if outcome.is_failure() && test.quarantined => {
            Some(("skipped", Some("quarantine")))
        }
        Outcome::Passed | Outcome::Xpassed => None,
        Outcome::Failed => Some(("failure", None)),
        Outcome::Error | Outcome::Unfinished => Some(("error", None)),
        Outcome::Skipped => Some(("skipped", Some("pytest.skip"))),
        Outcome::Xfailed => Some(("skipped", Some("pytest.xfail"))),
    };
    if mark.is_none() && properties.is_empty() {
        return element.write_empty().map(drop);
    }

    element.write_inner_content(|xml| {
        write_properties(xml, &properties)?;
        if let Some((tag, kind)) = mark {
            let message = test.message.clone().unwrap_or_else(|| test.outcome.to_string());
            xml.create_element(tag)
                .with_attributes(kind.map(|kind| ("type", kind)))
                .with_attribute(("message", shown(&message).as_str()))
                .write_text_content(BytesText::new(&shown(&test.details())))?;
        } else if let Some(failure) = test.failure() {
            let text = format!("The first attempt failed:\n{}", shown(&failure.details()));
            xml.create_element("system-out").write_text_content(BytesText::new(&text))?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_properties(xml: &mut Xml<'_>, properties: &[(String, String)]) -> io::Result<()> {
    if properties.is_empty() {
        return Ok(());
    }
    xml.create_element("properties").write_inner_content(|xml| {
        for (name, value) in properties {
            xml.create_element("property")
                .with_attributes([("name", attribute(name).as_str()), ("value", &printable(value))])
                .write_empty()?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Returns `None` for a time that RFC 3339 cannot hold, as in a damaged file of results.
fn timestamp(seconds: f64) -> Option<String> {
    let time = UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)?;
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_micros(time)).ok()?;
    Some(text.replace('Z', "+00:00"))
}

/// The [`printable`] start and end of `text`, from `limit` of its bytes.
fn ends(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return printable(text);
    }
    let start = &text[..text.floor_char_boundary(limit / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    format!("{}\n[... cut; results.json has the rest ...]\n{}", printable(start), printable(end))
}

fn attribute(text: &str) -> String {
    one_line(text, usize::MAX)
}

/// `a/b.py::C::test[x::y]` has the class name `a.b.C` and the name `test[x::y]`.
fn class_and_name(id: &str, prefix: Vec<&str>) -> (String, String) {
    let (path, parameters) = id.split_at(id.find('[').unwrap_or(id.len()));
    let mut parts: Vec<&str> = path.split("::").collect();
    let module = parts[0].strip_suffix(".py").unwrap_or(parts[0]).replace('/', ".");
    parts[0] = &module;
    let name = format!("{}{parameters}", parts.pop().unwrap_or_default());
    (prefix.into_iter().chain(parts).collect::<Vec<_>>().join("."), name)
}
