//! The file that a suite's own `--junitxml` names.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use gpu_test_report::{Results, Status, Suite, write_junit};
use quick_xml::escape::{escape, unescape};

use crate::base::background;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::console::Console;
use crate::context::Context;

/// How long the file may take after a signal or the deadline. It may be a pipe.
const GRACE: Duration = Duration::from_secs(1);
/// What pytest writes for the escape character, with which colour codes begin.
const ESCAPE: &str = "#x1B";

/// Writes the file from our results, for a suite in which no pytest could.
pub(crate) async fn write_in_place_of_pytest(
    suite: Suite,
    path: &Path,
    context: &Context,
) -> Result<()> {
    let mut results = Results::new(Status::default());
    results.suites.push(suite);
    context.console.mask_results(&mut results);
    let target = path.to_owned();
    let writing = background::run(move || write_junit(&results.suites[0], &target));
    let Some(written) = context.with_grace(GRACE, writing).await else {
        let problem = format!("cannot write {}: nothing reads it", path.display());
        return Err(Failure::new(Fault::Infrastructure, problem));
    };
    written.or_fail(Fault::Infrastructure)?.or_fail(Fault::Infrastructure)
}

/// Masks the secrets in the file that pytest has written.
pub(crate) fn mask_secrets(path: &Path, console: &Console) -> Result<()> {
    let rewrite = || {
        let xml = fs::read_to_string(path)?;
        let masked = mask_xml(&xml, |text| console.mask(text).into_owned());
        if masked != xml {
            gpu_test_files::write(path, |file| file.write_all(masked.as_bytes()))?;
        }
        io::Result::Ok(())
    };
    if !path.is_file() {
        return Ok(());
    }
    rewrite().map_err(|error| {
        let problem = format!("cannot mask the secrets in {}: {error}", path.display());
        Failure::new(Fault::Infrastructure, problem)
    })
}

/// Leaves every byte that holds no secret as it is. pytest escapes each `<` and `>` that is not part of
/// a tag, and each `"` in an attribute's value.
fn mask_xml(xml: &str, mask: impl Fn(&str) -> String) -> String {
    let mask_escaped = |escaped: &str| {
        let text = unescape(escaped).unwrap_or(Cow::Borrowed(escaped)).replace(ESCAPE, "\x1b");
        let masked = mask(&text);
        if masked == text {
            return escaped.to_owned();
        }
        escape(masked.replace('\x1b', ESCAPE)).replace('\n', "&#10;")
    };
    let mut output = String::with_capacity(xml.len());
    for piece in xml.split_inclusive('>') {
        let (text, tag) = piece.split_at(piece.find('<').unwrap_or(piece.len()));
        output += &mask_escaped(text);
        for (index, part) in tag.split('"').enumerate() {
            if index % 2 == 0 {
                output += part;
            } else {
                output.extend(["\"", &mask_escaped(part), "\""]);
            }
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_in_text_and_in_attributes_but_not_in_markup() {
        let mask = |text: &str| text.replace("a<b\"c", "***").replace("failure", "***");
        let xml = r#"<failure message="is a&lt;b&quot;c&#10;!" n="&#09;">x a&lt;b"c</failure>"#;
        let masked = r#"<failure message="is ***&#10;!" n="&#09;">x ***</failure>"#;
        assert_eq!(mask_xml(xml, mask), masked);
    }
}
