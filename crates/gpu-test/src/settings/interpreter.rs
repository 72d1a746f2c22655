//! Finds the Python that runs the tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_test_env::Environment;

use super::env::{EnvSpec, ResolvedEnv};
use super::python_choice::Choice;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::{os, text_file};

pub(super) const VIRTUAL_ENV: &str = "VIRTUAL_ENV";
pub(super) const CONDA_PREFIX: &str = "CONDA_PREFIX";

impl EnvSpec {
    /// The Python that runs the tests in `env`.
    pub(crate) fn interpreter(&self, env: &ResolvedEnv) -> Result<Interpreter> {
        let named = self.named_python(env)?;
        let is_named = named.is_some() || env.variables.get("PYCMD").is_some();
        let python = find(named, self.deciding_variables(env)?, &env.variables)?;

        // Without this check, a conda environment with no Python would silently use the system's.
        if let Some(Choice { value: name, source }) = self.conda(env)?
            && !is_named
            && !python.is_in_active(&env.variables)
        {
            let problem = format!("{source}: the conda environment `{name}` has no Python");
            let hint = format!("install one there, or give --python {}", python.program.display());
            return Err(Failure::usage(problem).with_hint(hint));
        }
        Ok(python)
    }
}

/// A Python, or a program that starts one, with the arguments that `PYCMD` gives it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Interpreter {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
}

impl Interpreter {
    /// Finds the Python of a command that has `--python`, but takes none from the file.
    pub(crate) fn from_flag(python: Option<&str>, variables: &Environment) -> Result<Self> {
        let named = python.map(|name| Choice { value: name.into(), source: "--python".into() });
        find(named, &[VIRTUAL_ENV, CONDA_PREFIX], variables)
    }

    /// Whether this Python is in the active virtual or conda environment.
    pub(super) fn is_in_active(&self, variables: &Environment) -> bool {
        let mut active = [CONDA_PREFIX, VIRTUAL_ENV].iter().filter_map(|name| variables.get(name));
        active.any(|prefix| self.program.starts_with(prefix))
    }

    /// A command that starts this Python with just these `variables`.
    pub(crate) fn command(&self, variables: &Environment) -> Command {
        let mut command = variables.command(&self.program);
        command.args(&self.args);
        command
    }
}

/// Hard links do not count, as they would for the crate `same-file`: conda's environments share files so.
pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    dunce::canonicalize(one).is_ok_and(|one| dunce::canonicalize(other).is_ok_and(|it| it == one))
}

/// Whether the Python or the environment `name` is `base`, or a virtual environment of it.
pub(crate) fn is_made_from(name: &str, base: &Path, variables: &Environment) -> bool {
    let Some(python) = locate(name.as_ref(), variables) else { return false };
    if python.is_symlink() {
        return is_same_file(&python, base);
    }
    // A virtual environment may have a copy of its Python.
    let home = || {
        let settings = text_file::read(&python.ancestors().nth(2)?.join("pyvenv.cfg")).ok()?;
        Some(PathBuf::from(settings.lines().find_map(|line| line.strip_prefix("home = "))?))
    };
    is_same_file(&python, base)
        || home().zip(base.parent()).is_some_and(|(home, own)| is_same_file(&home, own))
}

/// The Python of the active conda environment.
pub(super) fn of_conda(variables: &Environment) -> Option<PathBuf> {
    inside(variables.get(CONDA_PREFIX).filter(|prefix| !prefix.is_empty())?.as_ref())
}

fn inside(environment: &Path) -> Option<PathBuf> {
    os::PYTHONS.iter().map(|python| environment.join(python)).find(|path| path.is_file())
}

/// `name` is a program, or the folder of an environment.
fn locate(name: &Path, variables: &Environment) -> Option<PathBuf> {
    variables.which(
        inside(name).as_deref().filter(|_| name != "python" && name != "python3").unwrap_or(name),
    )
}

/// Finds the `named` interpreter, or else `PYCMD`, or else that of an environment which one of the variables
/// `deciding` names.
fn find(named: Option<Choice>, deciding: &[&str], variables: &Environment) -> Result<Interpreter> {
    let variable = |name: &str| variables.get(name).filter(|value| !value.trim().is_empty());
    let locate = |name: &Path| locate(name, variables);

    let (source, mut words) = match (named, variable("PYCMD")) {
        (Some(named), _) => (named.source, vec![named.value]),
        (None, Some(command)) => {
            ("PYCMD".into(), os::split_words(&command).or_fail_with(Fault::Usage, "PYCMD")?)
        }
        (None, None) => {
            let on_path = ["python", "python3"].into_iter().find_map(|name| locate(name.as_ref()));
            let active: Vec<_> = deciding.iter().copied().filter_map(variable).collect();
            // If one environment was activated on top of another, PATH tells which came last.
            let is_active = |path: &PathBuf| active.iter().any(|prefix| path.starts_with(prefix));
            let program = (on_path.clone().filter(is_active))
                .or_else(|| active.iter().find_map(|prefix| locate(prefix.as_ref())))
                .or(on_path);
            let missing = Failure::usage("there is no `python` on PATH")
                .with_hint("activate an environment, or give --python");
            return Ok(Interpreter { program: program.ok_or(missing)?, args: Vec::new() });
        }
    };
    let name = if words.is_empty() { String::new() } else { words.remove(0) };
    let program = locate(name.as_ref()).ok_or_else(|| {
        Failure::usage(format!("{source}: `{name}` is not a program that can be run"))
            .with_hint("give the path of a Python interpreter, or a name that is on PATH")
    })?;
    Ok(Interpreter { program, args: words })
}
