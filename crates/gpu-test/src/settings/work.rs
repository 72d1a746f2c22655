//! What a suite runs: pytest, Python files or a shell command.

use std::path::{Path, PathBuf};

use gpu_test_runner::{Isolation, Options, Work};
use indexmap::IndexSet;

use crate::base::error::Result;
use crate::base::values::{self, ShardBy};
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
    /// A `run` suite with `shard-by: test`. Every shard runs it, and shards divide its pytest calls.
    DividedCommand,
}

impl SuiteKind {
    /// The keys are judged as they are written, since shards have to agree before any set-up.
    pub(super) fn of(scope: &Scope) -> Result<Self> {
        let shard_by = scope.get_own(|keys| &keys.shard_by);
        let shard_by = shard_by.and_then(|text| values::choice(text.value.trim()).ok());
        let launcher = scope.get_own(|keys| &keys.launcher);
        let has_launcher = launcher.is_some_and(|launcher| !launcher.value.trim().is_empty());
        Ok(match scope.work()? {
            WorkKey::Pytest(_) if !has_launcher => Self::Pytest,
            WorkKey::Script(_) => Self::Scripts,
            WorkKey::Run(_) if shard_by == Some(ShardBy::Test) => Self::DividedCommand,
            WorkKey::Pytest(_) | WorkKey::Run(_) => Self::Command,
        })
    }

    pub(crate) fn is_command(self) -> bool {
        matches!(self, Self::Command | Self::DividedCommand)
    }
}

/// Whether `words` end as `bash -lc` does. Started with no arguments, a Python or a shell exits with 0.
fn awaits_shell_code(words: &[String]) -> bool {
    let is_code_option =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    words.last().is_some_and(is_code_option) && words.iter().any(|word| word.ends_with("sh"))
}

/// Sets the work, its arguments and its launcher in `options`, whose `directory` must be set already.
pub(super) fn resolve(scope: &Scope, file: Resolver<'_>, options: &mut Options) -> Result<()> {
    let args_key = scope.get_own(|keys| &keys.args);
    let args = file.words(args_key)?;
    let launcher = scope.get_own(|keys| &keys.launcher);
    options.launcher = file.words(launcher)?;
    if let Some(value) = launcher.filter(|_| awaits_shell_code(&options.launcher)) {
        let refusal = file.error(value, "this shell would run only the command's first word");
        return Err(refusal.with_hint(r#"add the words `'exec "$@"' launcher` after its `-c`"#));
    }
    for (value, words) in [(launcher, &options.launcher), (args_key, &args)] {
        let operator = words.iter().find(|word| ["&&", "||"].contains(&word.as_str()));
        if let Some((value, operator)) = value.zip(operator) {
            let refusal = file
                .error(value, format!("no shell reads this, so `{operator}` would be an argument"));
            return Err(
                refusal.with_hint("make it a `run` suite, or move the first command to `setup`")
            );
        }
    }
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
    let junit = scope.get_own(|keys| &keys.junit).map_or(&[][..], |patterns| patterns);
    let shard_by = scope.get_own(|keys| &keys.shard_by);
    for (key, value) in [("junit", junit.first()), ("shard-by", shard_by)] {
        if let Some(value) = value.filter(|_| !matches!(options.work, Work::Shell(_))) {
            return Err(file.error(value, format!("only a `run` suite takes `{key}`")));
        }
    }
    if let Some(value) = shard_by {
        values::choice::<ShardBy>(value.value.trim())
            .map_err(|hint| file.error(value, "invalid `shard-by`").with_hint(hint))?;
    }
    for value in junit {
        let Some(pattern) = file.text(Some(value))? else { continue };
        matching(&pattern, &options.directory, value, file)?;
        options.junit.push(pattern);
    }
    Ok(())
}

/// A script may hand out GPUs itself, so its pytest calls are divided only if its own suite says so.
/// Resets what a flag or a higher level has set in `options`, and returns a warning for each.
pub(super) fn keep_own_division(scope: &Scope, options: &mut Options) -> Vec<String> {
    let mut keys = Vec::new();
    if !scope.sets_itself(|keys| keys.workers)
        && options.workers.take().is_some_and(|it| it.get() > 1)
    {
        keys.push("workers");
    }
    if !scope.sets_itself(|keys| keys.gpus_per_worker) && options.gpus.per_worker.take().is_some() {
        keys.push("gpus-per-worker");
    }
    if !scope.sets_itself(|keys| keys.isolate)
        && std::mem::take(&mut options.isolation) != Isolation::None
    {
        keys.push("isolate");
    }
    let warning = |key| {
        format!(
            "a `run` suite ignores `{key}` from a flag or a higher level; to use it, set `{key}` in \
             the suite `{}`",
            scope.name
        )
    };
    keys.into_iter().map(warning).collect()
}

fn matching(
    pattern: &str,
    folder: &Path,
    value: &Value,
    file: Resolver<'_>,
) -> Result<Vec<PathBuf>> {
    gpu_test_files::matching(pattern, folder)
        .map_err(|error| file.error(value, format!("`{pattern}`: {}", error.msg)))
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
        let found = matching(&pattern, folder, value, file)?;
        if found.is_empty() && file.phase == Phase::Final {
            let problem = format!("no file in {} matches `{pattern}`", folder.display());
            let hint = "`script` names files from the suite's folder; their arguments go in `args`";
            return Err(file.error(value, problem).with_hint(hint));
        }
        files.extend(found);
    }
    Ok(files.into_iter().collect())
}
