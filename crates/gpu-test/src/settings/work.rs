//! What a suite runs: pytest, Python files or a shell command.

use std::path::{Path, PathBuf};

use gpu_test_runner::{Options, Work};
use indexmap::IndexSet;

use super::script_pattern;
use crate::base::error::Result;
use crate::config::{Phase, Resolver, Scope, Value, WorkKey, shown};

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
    let mut words = |value: Option<&Value>| -> Result<Vec<String>> {
        let words = file.words(value)?;
        for (word, shown) in words.iter().zip(file.concealing().words(value)?) {
            if shown::has_placeholder(&shown) {
                options.rerun_words.insert(word.clone(), shown::for_shell(&shown));
            }
        }
        Ok(words)
    };
    let args_key = scope.get_own(|keys| &keys.args);
    let args = words(args_key)?;
    options.launcher = words(scope.get_own(|keys| &keys.launcher))?;
    match scope.work()? {
        WorkKey::Pytest(own) => options.pytest_args = [words(own)?, args].concat(),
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
        let found = script_pattern::matching(&pattern, folder)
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
