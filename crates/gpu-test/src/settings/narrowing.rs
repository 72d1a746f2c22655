//! Which tests a run is narrowed to, within its suites.

use std::path::{Path, PathBuf};

use gpu_test_report::{Results, Suite};
use path_clean::clean;

use super::{pytest_args, suite_names};
use crate::base::error::{Failure, Result};
use crate::cli::RunArgs;
use crate::config::Scope;
use crate::repository;

/// What stands for the project's folder in the arguments that results keep.
pub(super) const WORKSPACE: &str = "$WORKSPACE";

/// What stands for a secret there.
pub(super) const MASKED: &str = "***";

pub(crate) enum Narrowing {
    None,
    /// The `TEST` arguments.
    Named(Vec<NamedTest>),
    /// `--only-failed`, with the suites of that run which have something to run again.
    Failed(Vec<Suite>),
}

/// A file, a folder or an id from the command line.
pub(crate) struct NamedTest {
    /// As it was given, which may be an id as a report prints it.
    pub(crate) text: String,
    /// The part before `::`.
    pub(crate) file: PathBuf,
    /// Where `file` leads from the current folder, if there is anything.
    pub(crate) path: Option<PathBuf>,
    /// The rest, from `::` on.
    pub(crate) names: String,
}

impl NamedTest {
    pub(super) fn new(text: &str, workspace: &Path) -> Self {
        let (file, names) = text.split_at(text.find("::").unwrap_or(text.len()));
        let mut path = clean(workspace.join(file));
        if !path.starts_with(workspace) {
            // The current folder may have been reached through a link.
            path = dunce::canonicalize(&path)
                .ok()
                .filter(|it| it.starts_with(workspace))
                .unwrap_or(path);
        }
        let path = Some(path).filter(|path| !file.is_empty() && path.exists());
        let text = if names.is_empty() { text.trim_end_matches('/') } else { text };
        let text = text.strip_prefix("./").unwrap_or(text).into();
        Self { text, file: file.into(), path, names: names.into() }
    }
}

/// `-i` takes several words, and so takes a test that follows it. This moves it to where it belongs.
pub(super) fn take_tests_from_suite_lists(args: &mut RunArgs, config: &Scope) {
    let is_test = |word: &mut String| {
        let is_id = word.contains("::");
        is_id || (!suite_names::is_known(config, word) && Path::new(word).exists())
    };
    let selection = &mut args.selection;
    if !selection.include.is_empty() {
        args.tests.extend(selection.include.extract_if(1.., is_test));
    }
    for list in [&mut selection.include, &mut selection.exclude] {
        *list = list.iter().flat_map(|names| suite_names::split(names)).collect();
    }
}

/// Those of the red suites in `earlier` that `--only-failed` runs. They get that run's pytest arguments,
/// and its platform unless `args` name one.
pub(crate) fn take_failed(earlier: Results, args: &mut RunArgs) -> Result<Vec<Suite>> {
    let Results { mut suites, status, reason, .. } = earlier;
    if suites.is_empty() && !status.is_green() {
        let why = reason.unwrap_or_default();
        let problem = format!("that run is red, but not for any of its suites: {why}");
        return Err(Failure::usage(problem).with_hint("run it again without --only-failed"));
    }
    let platform = &mut args.setup.environment.platform;
    if platform.is_none() {
        *platform = only_platform(&suites)?;
    }
    if suites.iter().any(|suite| suite.platform == *platform) {
        suites.retain(|suite| suite.platform == *platform);
    }
    if let Some(earlier) = suites.iter().map(|it| &it.arguments).find(|words| !words.is_empty()) {
        add_earlier_arguments(earlier, &mut args.pytest_args)?;
    }
    Ok(suites)
}

/// They come first, so that a new `-k` replaces the old one.
fn add_earlier_arguments(earlier: &[String], given: &mut Vec<String>) -> Result<()> {
    if earlier.iter().any(|word| word.contains(MASKED)) {
        let mut own = given.clone();
        pytest_args::take_debugger(&mut own);
        let problem = format!("that run's arguments held a secret: {}", earlier.join(" "));
        let refusal = Failure::usage(problem).with_hint("give them all again, after `--`");
        return if own.is_empty() { Err(refusal) } else { Ok(()) };
    }
    let workspace = repository::workspace()?;
    let here = |word: &String| word.replace(WORKSPACE, &workspace.to_string_lossy());
    let earlier: Vec<_> = earlier.iter().map(here).collect();
    if !given.windows(earlier.len()).any(|words| words == earlier) {
        given.splice(..0, earlier);
    }
    Ok(())
}

fn only_platform(suites: &[Suite]) -> Result<Option<String>> {
    let mut platforms: Vec<_> = suites.iter().filter_map(|it| it.platform.as_deref()).collect();
    platforms.sort_unstable();
    platforms.dedup();
    if platforms.len() > 1
        || (platforms.len() == 1 && suites.iter().any(|it| it.platform.is_none()))
    {
        let problem = format!("that run failed on several platforms: {}", platforms.join(", "));
        return Err(Failure::usage(problem).with_hint("choose one with --platform"));
    }
    Ok(platforms.pop().map(String::from))
}
