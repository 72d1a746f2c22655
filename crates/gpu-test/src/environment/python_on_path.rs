//! Makes the `python` of a step or a script the one that was chosen.

use std::env;
use std::path::{Path, PathBuf};

use gpu_test_env::Environment;
use shell_words::quote;

use super::TempResources;
use crate::base::error::{Fault, OrFail, Result};
use crate::base::os;
use crate::settings::{
    EnvSpec, Interpreter, ResolvedEnv, SuiteKind, SuiteSpec, is_made_from, is_same_file,
};

/// Puts the interpreter's folder first on `PATH`, so that `pip`, `pytest` and `torchrun` belong to it
/// too. If that folder is shared with other Pythons, only `python` and `python3` are put first.
pub(crate) fn put_python_on_path(
    spec: &EnvSpec,
    env: &mut ResolvedEnv,
    temp: &TempResources,
) -> Result<()> {
    let Ok(Interpreter { program: python, args }) = spec.interpreter(env) else { return Ok(()) };
    let is_named = args.is_empty() && (spec.names_python() || env.variables.get("PYCMD").is_some());
    let variables = &mut env.variables;
    if variables.which("python").as_deref().and_then(Path::parent) != python.parent() {
        let mut folders = environment_folders(&python);
        if folders.is_empty() {
            folders.extend(own_folder(&python, variables));
        }
        variables.prepend("PATH", folders);
    }
    // Any other program may be a wrapper that calls `python` itself.
    let has_version = |path: &Path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python3."))
    };
    let is_python =
        has_version(&python) || dunce::canonicalize(&python).is_ok_and(|it| has_version(&it));
    if !is_named || !is_python {
        return Ok(());
    }
    for name in ["python", "python3"] {
        if !is_made_from(name, &python, variables) {
            let folder = temp.program_folder()?;
            let program = folder.join(name);
            gpu_test_files::write(&program, |file| {
                file.write_all(forwarder(&python, variables).as_bytes())
            })
            .and_then(|()| os::make_executable(&program))
            .or_fail_with(Fault::Infrastructure, "cannot put the chosen Python on PATH")?;
            variables.prepend("PATH", [folder]);
        }
    }
    Ok(())
}

/// As [`put_python_on_path`], for a suite's tests. A plain pytest suite keeps the `PATH` that
/// `python -m pytest` would have, which begins with the environment that was activated for it.
pub(crate) fn put_python_on_path_of_tests(
    suite: &SuiteSpec,
    env: &mut ResolvedEnv,
    temp: &TempResources,
) -> Result<()> {
    if suite.kind != SuiteKind::Pytest {
        return put_python_on_path(&suite.env, env, temp);
    }
    if let Some(found) = env.variables.which("python").filter(|_| suite.env.runs_in_activation(env))
    {
        // The folders of `prepend` and of steps stay first, as far as they have no other Python.
        let path = env.variables.get("PATH").unwrap_or_default();
        let ahead = env::split_paths(&path).take_while(|folder| Some(&**folder) != found.parent());
        put_python_on_path(&suite.env, env, temp)?;
        env.variables.prepend("PATH", ahead);
    }
    Ok(())
}

/// A script that becomes `python`. Through a link, Python would take the link's folder for its own.
fn forwarder(python: &Path, variables: &Environment) -> String {
    let conda = variables.get("CONDA_PREFIX").unwrap_or_default();
    let [conda, python] =
        [conda.as_str(), &python.to_string_lossy()].map(|it| quote(it).into_owned());
    format!(
        r#"#!/bin/sh
# `conda activate` puts its folder where the last one was, which may be behind this one.
if [ -n "${{CONDA_PREFIX-}}" ] && [ "$CONDA_PREFIX" != {conda} ] && [ -x "$CONDA_PREFIX/bin/python" ]; then
    exec "$CONDA_PREFIX/bin/python" "$@"
fi
exec {python} "$@"
"#
    )
}

/// The folder of a Python that is in no environment, as with pyenv, if `python` would otherwise be another.
/// One that is on `PATH` already, such as `/usr/bin`, keeps its place, since it would hide other programs.
fn own_folder(python: &Path, variables: &Environment) -> Option<PathBuf> {
    let folder = python.parent()?;
    let is_listed = env::split_paths(&variables.get("PATH")?).any(|it| it == folder);
    let is_needed = !is_listed && !is_made_from("python", python, variables);
    (is_needed && is_same_file(&folder.join("python"), python)).then(|| folder.into())
}

/// The folders with the programs of the virtual or conda environment that this Python is in.
fn environment_folders(python: &Path) -> Vec<PathBuf> {
    let is_prefix =
        |folder: &&Path| ["pyvenv.cfg", "conda-meta"].iter().any(|mark| folder.join(mark).exists());
    let Some(own) = python.parent() else { return Vec::new() };
    let Some(prefix) = own.ancestors().take(2).find(is_prefix) else { return Vec::new() };
    let others = os::PROGRAM_FOLDERS.iter().map(|folder| prefix.join(folder));
    let others = others.filter(|folder| folder != own && folder.is_dir());
    std::iter::once(own.into()).chain(others).collect()
}
