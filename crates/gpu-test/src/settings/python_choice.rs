//! The keys `python`, `venv` and `conda`, and which of them chooses the Python.
//!
//! The most specific one does, and a flag is more specific than any level of the file. Among equals
//! the order is `python`, `venv`, `conda`.

use std::path::PathBuf;

use gpu_test_env::Environment;

use super::env::{EnvSpec, ResolvedEnv};
use super::interpreter::{self, CONDA_PREFIX, VIRTUAL_ENV};
use crate::base::error::Result;
use crate::config::{Level, Resolver, Value};

#[derive(Clone, Copy)]
pub(super) enum Key {
    Python,
    Venv,
    Conda,
}

impl Key {
    fn flag_name(self) -> &'static str {
        match self {
            Self::Python => "--python",
            Self::Venv => "--venv",
            Self::Conda => "--conda",
        }
    }

    pub(super) fn value_in(self, level: Level<'_>) -> Option<&Value> {
        match self {
            Self::Python => level.python,
            Self::Venv => level.venv,
            Self::Conda => level.conda,
        }
    }
}

/// A name or a path that the user chose.
pub(crate) struct Choice {
    pub(crate) value: String,
    /// The flag or the place in the file that it comes from, for errors.
    pub(crate) source: String,
}

impl EnvSpec {
    /// The conda environment to activate.
    pub(crate) fn conda(&self, env: &ResolvedEnv) -> Result<Option<Choice>> {
        self.choice(Key::Conda, self.resolver(env))
    }

    /// The virtual environment to activate on top of `activated`, which has the conda environment.
    pub(crate) fn venv(
        &self,
        env: &ResolvedEnv,
        activated: &Environment,
    ) -> Result<Option<Choice>> {
        let venv = self.choice(Key::Venv, self.resolver(env))?;
        let has_conda = self.conda(env)?.is_some();
        Ok(venv.filter(|venv| !(has_conda && self.yields_to_conda(Key::Venv, venv, activated))))
    }

    /// What `python` names, unless a more specific environment takes its place.
    pub(super) fn named_python(&self, env: &ResolvedEnv) -> Result<Option<Choice>> {
        if self.outranks(Key::Venv, Key::Python) && self.venv(env, &env.variables)?.is_some() {
            return Ok(None);
        }
        let python = self.choice(Key::Python, self.resolver(env))?;
        let has_conda = self.conda(env)?.is_some();
        Ok(python
            .filter(|it| !(has_conda && self.yields_to_conda(Key::Python, it, &env.variables))))
    }

    /// The variables that may name the environment whose Python runs, if nothing names a Python. What
    /// gpu-test has activated decides, unless the file or a step has switched to the other kind.
    pub(super) fn deciding_variables(&self, env: &ResolvedEnv) -> Result<&'static [&'static str]> {
        let has_own_venv = self.scope.sets_itself(|level| level.venv);
        let has_venv = self.venv(env, &env.variables)?.is_some();
        let has_conda =
            self.conda(env)?.is_some() && interpreter::of_conda(&env.variables).is_some();
        Ok(if has_venv && (has_own_venv || !env.declared.contains(CONDA_PREFIX)) {
            &[VIRTUAL_ENV]
        } else if has_conda && !has_venv && !env.declared.contains(VIRTUAL_ENV) {
            &[CONDA_PREFIX]
        } else {
            &[VIRTUAL_ENV, CONDA_PREFIX]
        })
    }

    /// Whether the tests run with the Python of an environment that gpu-test has activated.
    pub(crate) fn runs_in_activation(&self, env: &ResolvedEnv) -> bool {
        let is_activated = |key| self.choice(key, self.resolver(env)).is_ok_and(|it| it.is_some());
        (is_activated(Key::Venv) || is_activated(Key::Conda))
            && self.interpreter(env).is_ok_and(|python| python.is_in_active(&env.variables))
    }

    pub(crate) fn names_conda(&self) -> bool {
        self.rank(Key::Conda).is_some()
    }

    pub(crate) fn names_python(&self) -> bool {
        self.rank(Key::Python).is_some()
    }

    /// The variables in which the shared `level`'s `env` has no say, since a more specific `venv` or `conda`
    /// has been activated.
    pub(super) fn variables_decided_after(
        &self,
        level: usize,
        file: Resolver<'_>,
    ) -> &'static [&'static str] {
        self.variables_decided_by(|key| self.rank(key) > Some(level), &[], file)
    }

    /// The variables in which `earlier` steps have no say, since they ran outside the `venv` or `conda`
    /// that the suite has activated.
    pub(super) fn variables_decided_by_suite(
        &self,
        earlier: &[&(String, String)],
        file: Resolver<'_>,
    ) -> &'static [&'static str] {
        let is_own = |key: Key| self.scope.sets_itself(|level| key.value_in(level));
        self.variables_decided_by(is_own, earlier, file)
    }

    fn variables_decided_by(
        &self,
        counts: impl Fn(Key) -> bool,
        earlier: &[&(String, String)],
        file: Resolver<'_>,
    ) -> &'static [&'static str] {
        let is_active = |key: Key, variable: &str| {
            let active = file.variables.get(variable);
            // The environment that is named may have been active already.
            let is_named = || self.choice(key, file).is_ok_and(|choice| choice.is_some());
            counts(key) && (active != self.base().get(variable) || (active.is_some() && is_named()))
        };
        let conda = interpreter::of_conda(file.variables);
        if let Some(conda) = conda.filter(|_| is_active(Key::Conda, CONDA_PREFIX)) {
            let exported = earlier.iter().rfind(|(name, _)| name == VIRTUAL_ENV);
            let is_on_top = !is_active(Key::Venv, VIRTUAL_ENV)
                && exported.is_some_and(|(_, venv)| {
                    interpreter::is_made_from(venv, &conda, file.variables)
                });
            if is_on_top { &[CONDA_PREFIX] } else { &[CONDA_PREFIX, VIRTUAL_ENV] }
        } else if is_active(Key::Venv, VIRTUAL_ENV) {
            &[VIRTUAL_ENV]
        } else {
            &[]
        }
    }

    /// Whether `conda` takes the place of `key`, whose value is `choice`. It does not if that environment
    /// is only a toolkit, or if `choice` was made from it.
    fn yields_to_conda(&self, key: Key, choice: &Choice, activated: &Environment) -> bool {
        let is_other = |own: PathBuf| !interpreter::is_made_from(&choice.value, &own, activated);
        self.outranks(Key::Conda, key) && interpreter::of_conda(activated).is_some_and(is_other)
    }

    /// The flag's value, or else the key's. An empty one chooses nothing, which is how a suite
    /// opts out of the top level's choice.
    fn choice(&self, key: Key, file: Resolver<'_>) -> Result<Option<Choice>> {
        let choice = match (self.flag(key), self.scope.get(|level| key.value_in(level))) {
            (Some(value), _) => {
                Some(Choice { value: value.clone(), source: key.flag_name().into() })
            }
            (None, Some(written)) => file
                .file_name(Some(written))?
                .map(|value| Choice { value, source: file.place(written) }),
            (None, None) => None,
        };
        Ok(choice.filter(|choice| !choice.value.is_empty()))
    }

    pub(super) fn outranks(&self, key: Key, other: Key) -> bool {
        self.rank(key) > self.rank(other)
    }

    fn rank(&self, key: Key) -> Option<usize> {
        self.flag(key).map(|_| usize::MAX).or(self.scope.level_of(|level| key.value_in(level)))
    }

    pub(super) fn flag(&self, key: Key) -> Option<&String> {
        let flags = &self.inputs.flags;
        match key {
            Key::Python => flags.python.as_ref(),
            Key::Venv => flags.venv.as_ref(),
            Key::Conda => flags.conda.as_ref(),
        }
    }
}
