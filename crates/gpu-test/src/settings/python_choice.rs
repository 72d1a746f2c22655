//! The keys `python`, `venv` and `conda`, and which of them chooses the Python.
//!
//! The most specific one does, and a flag is more specific than any level of the file. Among equals
//! the order is `python`, `venv`, `conda`.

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
        let Some(venv) = self.choice(Key::Venv, self.resolver(env))? else { return Ok(None) };
        let conda = self.conda_in_place_of(Key::Venv, &venv, env, activated)?;
        Ok(conda.is_none().then_some(venv))
    }

    /// What `python` names, or the environment that takes its place.
    pub(super) fn named_python(&self, env: &ResolvedEnv) -> Result<Option<Choice>> {
        let python = self.choice(Key::Python, self.resolver(env));
        if self.names_python()
            && self.outranks(Key::Venv, Key::Python)
            && let Some(venv) = self.venv(env, &env.variables)?
        {
            return Ok(Some(venv));
        }
        let Some(python) = python? else { return Ok(None) };
        let conda = self.conda_in_place_of(Key::Python, &python, env, &env.variables)?;
        Ok(Some(conda.unwrap_or(python)))
    }

    /// The variables that may name the environment whose Python runs, if nothing names a Python. An
    /// environment that gpu-test has activated outranks one that was active before.
    pub(super) fn deciding_variables(&self, env: &ResolvedEnv) -> Result<&'static [&'static str]> {
        let has_inherited_venv =
            env.variables.get(VIRTUAL_ENV) == self.inputs.inherited.get(VIRTUAL_ENV);
        let has_conda =
            self.conda(env)?.is_some() && interpreter::of_conda(&env.variables).is_some();
        Ok(match self.venv(env, &env.variables)? {
            Some(_) => &[VIRTUAL_ENV],
            None if has_conda && has_inherited_venv => &[CONDA_PREFIX],
            None => &[VIRTUAL_ENV, CONDA_PREFIX],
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

    /// The Python of a `conda` that is more specific than `key`, whose value is `other`. There is
    /// none if that environment is only a toolkit, or if `other` was made from it.
    fn conda_in_place_of(
        &self,
        key: Key,
        other: &Choice,
        env: &ResolvedEnv,
        activated: &Environment,
    ) -> Result<Option<Choice>> {
        let own = interpreter::of_conda(activated).filter(|_| self.outranks(Key::Conda, key));
        let Some(own) = own else { return Ok(None) };
        if interpreter::is_made_from(&other.value, &own, activated) {
            return Ok(None);
        }
        Ok(self.conda(env)?.map(|conda| Choice { value: own.to_string_lossy().into(), ..conda }))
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
