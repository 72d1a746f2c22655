//! The keys `python`, `venv` and `conda`, and which of them chooses the Python.
//!
//! The most specific one does, and a flag is more specific than any level of the file. Among equals
//! the order is `python`, `venv`, `conda`.

use std::path::Path;

use gpu_test_env::Environment;

use super::env::{EnvSpec, ResolvedEnv};
use super::interpreter::{self, CONDA_PREFIX, VIRTUAL_ENV, is_same_file};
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

    pub(crate) fn names_conda(&self) -> bool {
        self.rank(Key::Conda).is_some()
    }

    pub(crate) fn names_python(&self) -> bool {
        self.rank(Key::Python).is_some()
    }

    /// The variables that name an active environment, and that the suite's own `venv` or `conda`
    /// decides once it has been activated. Shared levels and earlier steps have no say in them.
    pub(super) fn own_activation_variables(&self, file: Resolver<'_>) -> &'static [&'static str] {
        let is_active = |key: Key, variable: &str| {
            let active = file.variables.get(variable);
            // The environment that is named may have been active already.
            let is_named = || self.choice(key, file).is_ok_and(|choice| choice.is_some());
            self.flag(key).is_none()
                && self.scope.sets_itself(|level| key.value_in(level))
                && (active != self.base().get(variable) || (active.is_some() && is_named()))
        };
        if is_active(Key::Conda, CONDA_PREFIX) && interpreter::of_conda(file.variables).is_some() {
            &[CONDA_PREFIX, VIRTUAL_ENV]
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
        let other = interpreter::locate(Path::new(&other.value), activated);
        if other.is_some_and(|other| is_same_file(&other, &own)) {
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
