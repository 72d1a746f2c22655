//! A folder for `PYTHONPATH`, through which every Python loads our `sitecustomize.py`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use crate::os::files;

/// Makes the folder `site` from the Python package in `scratch`.
pub(super) fn create(scratch: &Path, site: &Path) -> io::Result<()> {
    let package = scratch.join("gpu_test");
    fs::create_dir(site)?;
    files::mirror(&package, &site.join("gpu_test"))?;
    files::mirror(&package.join("_attach/sitecustomize.py"), &site.join("sitecustomize.py"))
}

/// Puts `site` at the front of the command's `PYTHONPATH`.
pub(super) fn put_first(site: &Path, command: &mut Command) {
    let mut path = site.as_os_str().to_owned();
    if let Some(own) = variable(command, "PYTHONPATH") {
        path.extend([files::LIST_SEPARATOR.into(), own]);
    }
    command.env("PYTHONPATH", path);
}

/// The value of a variable that `command` would see, unless that is empty.
pub(super) fn variable(command: &Command, name: &str) -> Option<OsString> {
    let given = command.get_envs().find(|(key, _)| *key == name);
    let value = given.map_or_else(|| env::var_os(name), |(_, value)| value.map(Into::into));
    value.filter(|value| !value.is_empty())
}
