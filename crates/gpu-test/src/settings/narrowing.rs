//! Which tests a run is narrowed to, within its suites.

use std::path::{Component, Path, PathBuf};

use gpu_test_report::{Outcome, Results, Status, Suite};

use super::{pytest_args, suite_names};
use crate::base::error::{Failure, Result};
use crate::cli::RunArgs;
use crate::config::Scope;
use crate::repository;

/// What stands for the project's folder in the arguments that results keep.
pub(super) const WORKSPACE: &str = "$WORKSPACE";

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
        let mut path = normalized(&workspace.join(file));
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

/// Resolves `..` without following links, as pytest does.
pub(crate) fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            result.pop();
        } else {
            result.push(component);
        }
    }
    result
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

/// The suites of `earlier` that `--only-failed` runs. Unless `args` say otherwise, they get that
/// run's platform and pytest arguments.
pub(crate) fn take_failed(earlier: Results, args: &mut RunArgs) -> Result<Vec<Suite>> {
    let has_failure = |suite: &Suite| {
        let was_left_out = suite.reason.as_ref().is_some_and(|why| why.starts_with("not run: "));
        let is_red = |it: &gpu_test_report::Test| it.fails() || it.outcome == Outcome::Unfinished;
        !matches!(suite.status, Status::Passed | Status::Skipped)
            || was_left_out
            || suite.tests.iter().any(is_red)
    };
    let Results { mut suites, status, reason, .. } = earlier;
    suites.retain(has_failure);
    if suites.is_empty() && !matches!(status, Status::Passed | Status::Skipped) {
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
    let mut own = args.pytest_args.clone();
    pytest_args::take_debugger(&mut own);
    let own = own.iter().map(String::as_str);
    let earlier = suites.iter().map(|suite| &suite.arguments).find(|words| !words.is_empty());
    if let Some(earlier) = earlier.filter(|_| !pytest_args::may_select(own)) {
        let workspace = repository::workspace()?;
        let here = |word: &String| word.replace(WORKSPACE, &workspace.to_string_lossy());
        args.pytest_args.splice(..0, earlier.iter().map(here));
    }
    Ok(suites)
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
