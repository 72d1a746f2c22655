//! A suite's command, folder and interpreter in words, for `--dry-run`. A value that needs a variable
//! from set-up is shown as it is written.

use std::path::Path;

use gpu_test_runner::Work;

use super::env::EnvSpec;
use super::python_choice::Key;
use super::suite::SuiteSpec;
use crate::base::error::{Fault, OrFail, Result};
use crate::base::os;
use crate::config::{Value, WorkKey, shown};

impl SuiteSpec {
    /// One line for each command that the suite would start. `work` has the script files that this
    /// shard runs, and `quote` makes a shell word of an expanded argument.
    pub(crate) fn preview_commands(
        &self,
        work: &Work,
        quote: impl Fn(&str) -> String,
    ) -> Result<Vec<String>> {
        let scope = &self.env.scope;
        let variables = &self.env.before_setup()?.shown;
        let words = |value: Option<&Value>| -> Result<Vec<String>> {
            let words =
                os::split_words(value.map_or("", |value| &value.value)).or_fail(Fault::Usage)?;
            let expanded = |word: String| match variables.expand(&word) {
                Ok(text) if shown::has_placeholder(&text) => shown::for_people(&text),
                Ok(text) => quote(&text),
                Err(_) => word,
            };
            Ok(words.into_iter().map(expanded).collect())
        };
        let launcher = words(scope.get_own(|keys| &keys.launcher))?;
        let args = words(scope.get_own(|keys| &keys.args))?;
        let line = |parts: &[&[String]]| [&launcher[..], &parts.concat()].concat().join(" ");
        Ok(match (scope.work()?, work) {
            (WorkKey::Pytest(own), _) => {
                let given: Vec<_> = self.args.pytest_args.iter().map(|word| quote(word)).collect();
                vec![line(&[&["pytest".into()], &words(own)?, &args, &given])]
            }
            (WorkKey::Script(_), Work::Scripts(files)) if !files.is_empty() => {
                files.iter().map(|file| line(&[&[quote(&file.to_string_lossy())], &args])).collect()
            }
            (WorkKey::Script(patterns), _) => patterns
                .iter()
                .map(|pattern| line(&[std::slice::from_ref(&pattern.value), &args]))
                .collect(),
            (WorkKey::Run(command), _) => vec![line(&[&[command.into()]])],
        })
    }
}

impl EnvSpec {
    /// The configuration's path, which is empty if there is no file.
    pub(crate) fn config_path(&self) -> &Path {
        &self.scope.path
    }

    pub(crate) fn platform(&self) -> Option<&str> {
        self.inputs.flags.platform.as_deref()
    }

    pub(crate) fn preview_folder(&self) -> Result<String> {
        let env = self.before_setup()?;
        Ok(match self.scope.get(|keys| keys.working_directory) {
            Some(named) if self.resolver(env).folder(Some(named))?.is_none() => {
                format!("{}, which set-up has to provide", named.value)
            }
            _ => self.directory(env)?.display().to_string(),
        })
    }

    pub(crate) fn preview_python(&self) -> Result<String> {
        let env = self.before_setup()?;
        let file = self.resolver(env);
        let written = |key: Key| self.scope.get(|level| key.value_in(level));
        let named = |key: Key| -> Result<Option<String>> {
            let value = file.file_name(written(key))?.or(written(key).map(|it| it.value.clone()));
            Ok(self.flag(key).cloned().or(value).filter(|name| !name.is_empty()))
        };
        let conda = named(Key::Conda)?;
        let yields_to_conda = |key| conda.is_some() && self.outranks(Key::Conda, key);
        let venv = named(Key::Venv)?.filter(|_| !yields_to_conda(Key::Venv));
        let yields_to_venv = venv.is_some() && self.outranks(Key::Venv, Key::Python);
        let python =
            named(Key::Python)?.filter(|_| !yields_to_venv && !yields_to_conda(Key::Python));
        let python_key = written(Key::Python);
        let activated = venv.map(|folder| format!("the virtual environment {folder}"));
        // Only its activation shows whether conda really takes the place of the other choice.
        let mut outranked =
            [Key::Python, Key::Venv].into_iter().filter(|&key| yields_to_conda(key));
        let outranked = outranked.find_map(|key| named(key).transpose()).transpose()?;
        let caveat =
            outranked.map(|other| format!(", unless it has none or {other} is made from it"));
        let caveat = caveat.unwrap_or_default();
        let activated =
            activated.or(conda.map(|name| format!("the conda environment {name}{caveat}")));
        let awaits_variable = self.flag(Key::Python).is_none()
            && python_key.is_some()
            && file.file_name(python_key)?.is_none();
        let found = self.interpreter(env).ok().filter(|_| !awaits_variable);
        Ok(match (activated, python, found) {
            (Some(activated), Some(python), _) => format!("{python}, in {activated}"),
            (Some(activated), None, _) => format!("that of {activated}"),
            (None, _, Some(found)) => {
                format!("{} {}", found.program.display(), found.args.join(" "))
            }
            (None, Some(python), None) => format!("{python}, which set-up has to provide"),
            (None, None, None) => "none yet".into(),
        })
    }
}
