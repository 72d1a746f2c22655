//! A folder for `PYTHONPATH`, through which every Python loads our `sitecustomize.py`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::os::{files, processes};

/// The file that keeps the folder on a bash script's `PYTHONPATH`, and hides it from the script.
const BASH_ENV: &str = "bash_env.sh";

/// The folder, within the run's own. `_attach/session.py` has this name too.
pub(super) fn folder(scratch: &Path) -> PathBuf {
    scratch.join("site")
}

/// Makes the folder from the Python package in `scratch`, unless it exists.
pub(super) fn create(scratch: &Path) -> io::Result<()> {
    let site = folder(scratch);
    if site.exists() {
        return Ok(());
    }
    let package = scratch.join("gpu_test");
    fs::create_dir(&site)?;
    if processes::HAS_NATIVE_BASH {
        fs::write(site.join(BASH_ENV), include_str!("bash_env.sh"))?;
    }
    files::mirror(&package, &site.join("gpu_test"))?;
    files::mirror(&package.join("_attach/sitecustomize.py"), &site.join("sitecustomize.py"))
}

/// Puts the folder at the front of the command's `PYTHONPATH`, unless it is there.
pub(super) fn put_first(scratch: &Path, command: &mut Command) {
    let site = folder(scratch);
    let mut path = site.as_os_str().to_owned();
    match variable(command, "PYTHONPATH") {
        Some(own) if env::split_paths(&own).next().as_ref() == Some(&site) => return,
        Some(own) => path.extend([files::LIST_SEPARATOR.into(), own]),
        None => {}
    }
    command.env("PYTHONPATH", path);
    if processes::HAS_NATIVE_BASH {
        replace(command, "BASH_ENV", &site.join(BASH_ENV));
    }
}

/// Sets a variable, and saves the user's own value in another variable.
pub(super) fn replace(command: &mut Command, name: &str, ours: &Path) {
    let own = variable(command, name).unwrap_or_default();
    command.env(format!("GPU_TEST_OWN_{name}"), own).env(name, ours);
}

/// The value of a variable that `command` would see, unless that is empty.
pub(super) fn variable(command: &Command, name: &str) -> Option<OsString> {
    let given = command.get_envs().find(|(key, _)| *key == name);
    let value = given.map_or_else(|| env::var_os(name), |(_, value)| value.map(Into::into));
    value.filter(|value| !value.is_empty())
}
