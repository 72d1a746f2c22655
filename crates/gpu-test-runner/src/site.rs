//! A folder for `PYTHONPATH`, through which every Python loads our `sitecustomize.py`.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::hosting::variable;
use crate::system::files;

/// `scratch` holds the Python package.
pub(crate) fn create(scratch: &Path, site: &Path) -> io::Result<()> {
    let package = scratch.join("gpu_test");
    fs::create_dir(site)?;
    files::mirror(&package, &site.join("gpu_test"))?;
    files::mirror(&package.join("_attach/sitecustomize.py"), &site.join("sitecustomize.py"))
}

pub(crate) fn put_first(site: &Path, command: &mut Command) {
    let mut path = site.as_os_str().to_owned();
    if let Some(own) = variable(command, "PYTHONPATH") {
        path.extend([files::LIST_SEPARATOR.into(), own]);
    }
    command.env("PYTHONPATH", path);
}
