//! `gpu-test changes`.

use std::borrow::Cow;

use gpu_test_changes::{Changes, File, Filter};
use serde::Serialize;

use crate::base::error::{Fault, OrFail, Result};
use crate::base::words;
use crate::cli::ChangesArgs;
use crate::context::Context;
use crate::host;
use crate::repository::changes;

/// What `--json` prints.
#[derive(Default, Serialize)]
struct Output<'a> {
    changed: bool,
    files: Vec<ChangedFile<'a>>,
    compared_with: Option<&'a str>,
    /// Why the changes are not known.
    reason: Option<String>,
}

#[derive(Serialize)]
struct ChangedFile<'a> {
    path: &'a str,
    status: &'static str,
    from: Option<&'a str>,
}

impl<'a> From<&'a File> for ChangedFile<'a> {
    fn from(file: &'a File) -> Self {
        Self { path: &file.path, status: file.status.name(), from: file.former_path() }
    }
}

pub(super) async fn main(args: ChangesArgs, Context { console, .. }: &Context) -> Result<()> {
    let filter = filter(&args).or_fail(Fault::Usage)?;
    for warning in filter.iter().flat_map(Filter::warnings) {
        console.warning(&warning);
    }
    let changes = changes::files(args.base.as_deref(), args.head.as_deref(), console).await;

    let output = match &changes {
        Changes::Known(list) => {
            let matches = |file: &&File| {
                filter.as_ref().is_none_or(|filter| filter.rule_matching(file).is_some())
            };
            let files: Vec<_> = list.files.iter().filter(matches).map(ChangedFile::from).collect();
            let matching = if filter.is_some() {
                format!("; {} matching", files.len())
            } else {
                String::new()
            };
            let count = words::count(list.files.len(), "file");
            console.notice(&format!(
                "{count} changed, compared with {}{matching}",
                list.compared_with
            ));
            Output {
                changed: !files.is_empty(),
                files,
                compared_with: Some(&list.compared_with),
                reason: None,
            }
        }
        Changes::Unknown(reason) => {
            console.notice(&format!("Every file counts as changed: {reason}"));
            Output { changed: true, reason: Some(console.mask(reason).into()), ..Output::default() }
        }
    };

    if args.json {
        console.json(&output);
    } else if output.reason.is_some() {
        // If nothing were printed, a script would conclude that nothing has changed.
        console.data("**");
    } else if output.changed {
        console.names(
            &output.files.iter().map(|file| quoted(file.path)).collect::<Vec<_>>().join("\n"),
        );
    }
    let Some(step) = host::step() else { return Ok(()) };
    step.set_output("changed", &output.changed.to_string())
        .or_fail_with(Fault::Infrastructure, "cannot set the output `changed`")
}

fn filter(args: &ChangesArgs) -> Result<Option<Filter>, gpu_test_changes::Error> {
    match &args.regex {
        Some(regex) => Filter::new(&args.filter)?.or_regex(regex).map(Some),
        None if args.filter.is_empty() => Ok(None),
        None => Filter::new(&args.filter).map(Some),
    }
}

/// Keeps each path on one line, by printing one that has a control character as a JSON string.
fn quoted(path: &str) -> Cow<'_, str> {
    if path.starts_with('"') || path.contains(char::is_control) {
        serde_json::Value::from(path).to_string().into()
    } else {
        path.into()
    }
}
