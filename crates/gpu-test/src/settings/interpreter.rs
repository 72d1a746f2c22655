//! The keys `conda`, `venv` and `python`, and the Python that they lead to.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, ptr};

use gpu_test_env::Environment;

use super::env::{EnvSpec, ResolvedEnv};
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::os;
use crate::config::{Resolver, Value};

/// A name or a path that the user chose.
pub(crate) struct Choice {
    pub(crate) value: String,
    /// The flag or the place in the file that it comes from, for errors.
    pub(crate) source: String,
}

impl Choice {
    /// The flag's value, or else the key's. An empty one chooses nothing, which is how a suite
    /// opts out of the top level's choice.
    fn of(
        flag_name: &str,
        flag: Option<&String>,
        key: Option<&Value>,
        resolver: Resolver<'_>,
    ) -> Result<Option<Self>> {
        let choice = match (flag, key) {
            (Some(value), _) => Some(Self { value: value.clone(), source: flag_name.into() }),
            (None, Some(key)) => resolver
                .file_name(Some(key))?
                .map(|value| Self { value, source: resolver.place(key) }),
            (None, None) => None,
        };
        Ok(choice.filter(|choice| !choice.value.is_empty()))
    }
}

impl EnvSpec {
    /// The conda environment to activate.
    pub(crate) fn conda(&self, env: &ResolvedEnv) -> Result<Option<Choice>> {
        let key = self.scope.get(|keys| keys.conda);
        Choice::of("--conda", self.inputs.flags.conda.as_ref(), key, self.resolver(env))
    }

    /// The virtual environment to activate.
    pub(crate) fn venv(&self, env: &ResolvedEnv) -> Result<Option<Choice>> {
        let key = self.scope.get(|keys| keys.venv);
        Choice::of("--venv", self.inputs.flags.venv.as_ref(), key, self.resolver(env))
    }

    pub(crate) fn names_conda(&self) -> bool {
        self.inputs.flags.conda.is_some() || self.scope.get(|keys| keys.conda).is_some()
    }

    pub(super) fn names_python(&self) -> bool {
        self.inputs.flags.python.is_some() || self.scope.get(|keys| keys.python).is_some()
    }

    /// What `--python` or the key names. A `venv` from a flag or a more specific level takes the key's place.
    fn named_python(&self, env: &ResolvedEnv) -> Result<Option<Choice>> {
        let flag = self.inputs.flags.python.as_ref();
        let key = self.scope.get(|keys| keys.python);
        let nearest = self.scope.get(|keys| keys.python.or(keys.venv));
        let is_outranked = key.zip(nearest).is_some_and(|(key, nearest)| {
            self.inputs.flags.venv.is_some() || !ptr::eq(key, nearest)
        });
        if flag.is_none()
            && is_outranked
            && let Some(venv) = self.venv(env)?
        {
            return Ok(Some(venv));
        }
        Choice::of("--python", flag, key, self.resolver(env))
    }

    /// Whether the suite or its variant chooses the virtual environment.
    pub(super) fn has_own_venv(&self) -> bool {
        self.inputs.flags.venv.is_none() && self.scope.sets_itself(|keys| keys.venv)
    }

    /// The Python that runs the tests in `env`.
    pub(crate) fn interpreter(&self, env: &ResolvedEnv) -> Result<Interpreter> {
        let named = self.named_python(env)?;
        let is_named = named.is_some() || env.variables.get("PYCMD").is_some();
        let python = find(named, &env.variables)?;

        // Without this check, a conda environment with no Python would silently use the system's.
        let mut active =
            ["CONDA_PREFIX", "VIRTUAL_ENV"].iter().filter_map(|name| env.variables.get(name));
        if let Some(Choice { value: name, source }) = self.conda(env)?
            && !is_named
            && !active.any(|prefix| python.program.starts_with(prefix))
        {
            let problem = format!("{source}: the conda environment `{name}` has no Python");
            let hint = format!("install one there, or give --python {}", python.program.display());
            return Err(Failure::usage(problem).with_hint(hint));
        }
        Ok(python)
    }

    /// Puts the interpreter's folder first on `PATH`, so that the `pip` of a step and the `pytest`
    /// or `torchrun` of a script belong to the Python that was chosen.
    pub(crate) fn put_python_on_path(&self, env: &mut ResolvedEnv) {
        let Ok(python) = self.interpreter(env) else { return };
        let on_path = env.variables.which("python");
        if on_path.as_deref().and_then(Path::parent) != python.program.parent() {
            let mut folders = python.program_folders();
            if folders.is_empty() {
                folders.extend(python.folder_to_add(&env.variables));
            }
            env.variables.prepend("PATH", folders);
        }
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
        find(python.map(|name| Choice { value: name.into(), source: "--python".into() }), variables)
    }

    /// A command that starts this Python with just these `variables`.
    pub(crate) fn command(&self, variables: &Environment) -> Command {
        let mut command = variables.command(&self.program);
        command.args(&self.args);
        command
    }

    /// The folder of a Python that is in no environment, as with pyenv, if `python` would otherwise be another.
    /// One that is on `PATH` already, such as `/usr/bin`, keeps its place, since it would hide other programs.
    fn folder_to_add(&self, variables: &Environment) -> Option<PathBuf> {
        let folder = self.program.parent()?;
        let real = dunce::canonicalize(&self.program).ok()?;
        let is_this = |path: PathBuf| dunce::canonicalize(path).is_ok_and(|it| it == real);
        let is_listed = env::split_paths(&variables.get("PATH")?).any(|it| it == folder);
        let is_found = variables.which("python").is_some_and(is_this);
        (is_this(folder.join("python")) && !is_found && !is_listed).then(|| folder.into())
    }

    /// The folders with the programs of the virtual or conda environment that this Python is in.
    fn program_folders(&self) -> Vec<PathBuf> {
        let is_prefix = |folder: &&Path| {
            ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists())
        };
        let Some(own) = self.program.parent() else { return Vec::new() };
        let Some(prefix) = own.ancestors().take(2).find(is_prefix) else { return Vec::new() };
        let others = os::PROGRAM_FOLDERS.iter().map(|folder| prefix.join(folder));
        let others = others.filter(|folder| folder != own && folder.is_dir());
        std::iter::once(own.into()).chain(others).collect()
    }
}

/// Finds the `named` interpreter, or else `PYCMD`, or else the active environment's.
fn find(named: Option<Choice>, variables: &Environment) -> Result<Interpreter> {
    let variable = |name: &str| variables.get(name).filter(|value| !value.trim().is_empty());
    // A name may also be the folder of an environment.
    let locate = |name: &Path| {
        let inside = os::PYTHONS.iter().map(|python| name.join(python)).find(|path| path.is_file());
        variables.which(inside.as_deref().filter(|_| name != "python").unwrap_or(name))
    };

    let (source, mut words) = match (named, variable("PYCMD")) {
        (Some(named), _) => (named.source, vec![named.value]),
        (None, Some(command)) => {
            ("PYCMD".into(), os::split_words(&command).or_fail_with(Fault::Usage, "PYCMD")?)
        }
        (None, None) => {
            let on_path = ["python", "python3"].into_iter().find_map(|name| locate(name.as_ref()));
            let active: Vec<_> =
                ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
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
