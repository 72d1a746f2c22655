//! Makes the `python` of a step or a script the one that was chosen.

use std::env;
use std::path::{Path, PathBuf};

use gpu_test_env::Environment;

use super::TempResources;
use crate::base::error::{Fault, OrFail, Result};
use crate::base::os;
use crate::settings::{EnvSpec, ResolvedEnv, is_same_file};

/// Puts the interpreter's folder first on `PATH`, so that `pip`, `pytest` and `torchrun` belong to it
/// too. If that folder is shared with other Pythons, only `python` and `python3` are put first.
pub(crate) fn put_python_on_path(
    spec: &EnvSpec,
    env: &mut ResolvedEnv,
    temp: &TempResources,
) -> Result<()> {
    let Ok(python) = spec.interpreter(env).map(|python| python.program) else { return Ok(()) };
    let variables = &mut env.variables;
    if variables.which("python").as_deref().and_then(Path::parent) != python.parent() {
        let mut folders = environment_folders(&python);
        if folders.is_empty() {
            folders.extend(own_folder(&python, variables));
        }
        variables.prepend("PATH", folders);
    }
    // Any other program may be a wrapper that calls `python` itself.
    let name = python.file_name().unwrap_or_default().to_string_lossy();
    if !spec.names_python() || !name.starts_with("python3.") {
        return Ok(());
    }
    for name in ["python", "python3"] {
        if !leads_to(&python, name, variables) {
            let folder = temp.program_folder()?;
            os::write_forwarding_program(&folder.join(name), &python)
                .or_fail_with(Fault::Infrastructure, "cannot put the chosen Python on PATH")?;
            variables.prepend("PATH", [folder]);
        }
    }
    Ok(())
}

/// Whether the command `name` is this Python, or a virtual environment of it.
fn leads_to(python: &Path, name: &str, variables: &Environment) -> bool {
    variables.which(name).is_some_and(|found| is_same_file(&found, python))
}

/// The folder of a Python that is in no environment, as with pyenv, if `python` would otherwise be another.
/// One that is on `PATH` already, such as `/usr/bin`, keeps its place, since it would hide other programs.
fn own_folder(python: &Path, variables: &Environment) -> Option<PathBuf> {
    let folder = python.parent()?;
    let is_listed = env::split_paths(&variables.get("PATH")?).any(|it| it == folder);
    let is_needed = !is_listed && !leads_to(python, "python", variables);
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
