//! The entries of `setup`, and `--setup-script`.

use std::path::Path;

use gpu_test_env::Step;

use super::env::{EnvSpec, ResolvedEnv};
use crate::base::error::{Failure, Result};
use crate::base::os::BASH_READS_CRLF;
use crate::base::{text_file, values};
use crate::config;

/// One entry of `setup`. It is resolved just before it runs, since it may use what the steps before
/// it have exported.
#[derive(Clone, Copy)]
pub(crate) struct StepSpec<'a> {
    spec: &'a EnvSpec,
    pub(super) keys: &'a config::Step,
}

/// A step that is ready to run.
pub(crate) struct StepSettings {
    pub(crate) title: String,
    pub(crate) step: Step,
    pub(crate) retries: u32,
}

impl EnvSpec {
    /// A suite's own steps. For the whole run, the steps that come before all suites.
    pub(crate) fn steps(&self) -> impl Iterator<Item = StepSpec<'_>> {
        let steps = self.scope.steps().filter(|_| !self.inputs.flags.skips_steps);
        steps.map(|keys| StepSpec { spec: self, keys })
    }

    pub(crate) fn has_steps(&self) -> bool {
        self.steps().next().is_some()
    }

    /// Whether a step that runs for this suite seems to export a variable that `value` uses.
    pub(super) fn step_may_change(&self, value: &config::Value, env: &ResolvedEnv) -> bool {
        let mut assignments = Vec::new();
        // Only the names matter here. A mistake shows when the value is read.
        let _ = gpu_test_env::expand(&value.value, |name| {
            assignments.push(format!("{name}="));
            env.variables.get(name)
        });
        let mut steps =
            self.scope.levels().filter_map(|level| level.setup).flat_map(|it| it.iter());
        steps.any(|step| {
            step.run.contains("GITHUB_ENV") && assignments.iter().any(|it| step.run.contains(it))
        })
    }

    /// Fails for each mistake in the steps that shows before any of them has run.
    pub(super) fn validate_steps(&self) -> Result<()> {
        for step in self.steps() {
            step.resolve(&self.before_setup_for(Some(step))?)?;
        }
        Ok(())
    }
}

impl<'a> StepSpec<'a> {
    /// The step's commands, as they are written.
    pub(crate) fn commands(self) -> &'a str {
        &self.keys.run
    }

    /// The axis and the value whose own step this is, as in `backend=gloo`.
    pub(crate) fn variant(self) -> Option<String> {
        self.spec.scope.variant_with(self.keys)
    }

    pub(crate) fn resolve(self, env: &ResolvedEnv) -> Result<StepSettings> {
        let Self { spec, keys } = self;
        let file = spec.resolver(env);
        let folder = file.folder(keys.working_directory.as_ref())?;
        let mut settings =
            StepSettings::new(&keys.run, folder.as_deref().unwrap_or(spec.workspace()));
        settings.title = file.shown_text(keys.name.as_ref())?.unwrap_or(settings.title);
        settings.step.shell = file.words(keys.shell.as_ref())?;
        if let Some(shell) = keys.shell.as_ref().filter(|_| reads_input(&settings.step.shell)) {
            let refusal = file.error(shell, "this shell would read the script from its input");
            return Err(refusal.with_hint("the script is a file, so leave out `-` or `-s`"));
        }
        settings.step.deadline = values::limit(file.parse(keys.deadline.as_ref(), values::time)?);
        settings.retries = file.parse(keys.retries.as_ref(), values::count)?.unwrap_or(0);
        Ok(settings)
    }
}

impl StepSettings {
    fn new(commands: &str, folder: &Path) -> Self {
        let mut lines = commands.trim().lines();
        let first = lines.next().unwrap_or_default();
        let title = if lines.next().is_some() { format!("{first} …") } else { first.into() };
        Self { title, step: Step::new(commands.replace("\r\n", "\n"), folder), retries: 0 }
    }

    /// The step for `--setup-script`, which holds either commands or the path of a file. A file runs
    /// as `bash FILE` would run it, without the stricter options that steps get, unless its first line asks.
    pub(crate) fn for_script(script: &str, workspace: &Path) -> Result<Self> {
        if Path::new(script).is_file() {
            // bash would append `\r` to each line's last argument.
            let text = text_file::read(Path::new(script)).unwrap_or_default();
            let first_line = text.split_once('\n').map_or("", |(first, _)| first);
            if !BASH_READS_CRLF && first_line.ends_with('\r') {
                let problem = format!("setup-script: `{script}` has Windows line ends (CRLF)");
                return Err(
                    Failure::usage(problem).with_hint("bash needs it saved with LF line ends")
                );
            }
            let command =
                format!("bash {}-- {}", strict_options(first_line), shell_words::quote(script));
            return Ok(Self { title: script.into(), ..Self::new(&command, workspace) });
        }
        let looks_like_a_path =
            script.contains(['/', '.']) && !script.contains([' ', '\n', '$', '=']);
        if looks_like_a_path {
            return Err(Failure::usage(format!("setup-script: there is no file `{script}`"))
                .with_hint("paths start from the folder that gpu-test runs in"));
        }
        Ok(Self::new(script, workspace))
    }
}

/// The options that turn mistakes into failures, as far as a first line such as `#!/bin/bash -eu` has them.
/// `bash FILE` would ignore that line.
fn strict_options(first_line: &str) -> String {
    let words = first_line.strip_prefix("#!").unwrap_or_default().split_whitespace();
    let words = words.skip_while(|word| !word.ends_with("sh"));
    let letters = words.clone().filter(|word| word.starts_with('-') && !word.starts_with("--"));
    let letters: String = letters.collect();
    let options = [("errexit", Some('e')), ("nounset", Some('u')), ("pipefail", None)];
    let asked = options.into_iter().filter(|(name, letter)| {
        words.clone().any(|word| word == *name) || letter.is_some_and(|it| letters.contains(it))
    });
    asked.flat_map(|(name, _)| ["-o ", name, " "]).collect()
}

/// Whether `shell` is like `python -` or `bash -s`. It would run nothing, and exit with 0.
fn reads_input(shell: &[String]) -> bool {
    let is_sh = |word: &String| {
        Path::new(word)
            .file_stem()
            .is_some_and(|name| ["bash", "zsh", "sh", "dash"].iter().any(|it| name == *it))
    };
    let has_s =
        |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('s');
    match shell.iter().position(is_sh) {
        Some(at) => shell[at..].iter().any(has_s),
        None => shell.iter().any(|word| word == "-"),
    }
}
