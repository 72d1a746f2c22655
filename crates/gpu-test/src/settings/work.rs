//! What a suite runs: pytest, Python files or a shell command.

use std::path::{Path, PathBuf};

use gpu_test_runner::{Options, Work};
use indexmap::IndexSet;

use crate::base::error::Result;
use crate::config::{Phase, Resolver, Scope, Value, WorkKey};

/// How a suite is started, which also decides how shards can divide it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SuiteKind {
    /// gpu-test starts pytest itself. Shards divide the tests.
    Pytest,
    /// A `script` suite, with a process for each file. Shards divide the files.
    Scripts,
    /// A `run` suite, or pytest under a `launcher`: one command, which goes whole to one shard.
    Command,
}

impl SuiteKind {
    pub(super) fn of(scope: &Scope) -> Result<Self> {
        // The launcher is judged as it is written: before set-up, it may expand to nothing.
        let launcher = scope.get_own(|keys| &keys.launcher);
        let has_launcher = launcher.is_some_and(|launcher| !launcher.value.trim().is_empty());
        Ok(match scope.work()? {
            WorkKey::Pytest(_) if !has_launcher => Self::Pytest,
            WorkKey::Script(_) => Self::Scripts,
            WorkKey::Pytest(_) | WorkKey::Run(_) => Self::Command,
        })
    }
}

/// Sets the work, its arguments and its launcher in `options`, whose `directory` must be set already.
pub(super) fn resolve(scope: &Scope, file: Resolver<'_>, options: &mut Options) -> Result<()> {
    let args_key = scope.get_own(|keys| &keys.args);
    let args = file.words(args_key)?;
    options.launcher = file.words(scope.get_own(|keys| &keys.launcher))?;
    match scope.work()? {
        WorkKey::Pytest(own) => options.pytest_args = [file.words(own)?, args].concat(),
        WorkKey::Script(patterns) => {
            options.work = Work::Scripts(script_files(patterns, file, &options.directory)?);
            options.script_args = args;
        }
        WorkKey::Run(command) => {
            if let Some(args) = args_key {
                let refusal = file.error(args, "a `run` suite takes no `args`");
                return Err(refusal.with_hint("put them in the command"));
            }
            options.work = Work::Shell(command.replace("\r\n", "\n"));
        }
    }
    Ok(())
}

/// The files in `folder` that the patterns of `script` match: in the order of the patterns, each
/// pattern's files sorted by name, and no file twice.
pub(super) fn script_files(
    patterns: &[Value],
    file: Resolver<'_>,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    let mut files = IndexSet::new();
    for value in patterns {
        let Some(pattern) = file.text(Some(value))? else { continue };
        let found = matching(&pattern, folder)
            .map_err(|error| file.error(value, format!("`{pattern}`: {}", error.msg)))?;
        if found.is_empty() && file.phase == Phase::Final {
            let problem = format!("no file in {} matches `{pattern}`", folder.display());
            let hint = "`script` names files from the suite's folder; their arguments go in `args`";
            return Err(file.error(value, problem).with_hint(hint));
        }
        files.extend(found);
    }
    Ok(files.into_iter().collect())
}

fn matching(pattern: &str, folder: &Path) -> Result<Vec<PathBuf>, glob::PatternError> {
    // A file's own name may have a character that a pattern gives a meaning to, such as `[`.
    if folder.join(pattern).is_file() {
        return Ok(vec![pattern.into()]);
    }
    let absolute = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let as_a_shell =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&absolute.to_string_lossy(), as_a_shell)?.flatten();
    let files = found.filter(|path| path.is_file());
    Ok(files.map(|path| path.strip_prefix(folder).unwrap_or(&path).into()).collect())
}
