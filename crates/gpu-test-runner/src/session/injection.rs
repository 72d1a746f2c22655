//! How every Python that a job starts comes to load `sitecustomize.py`, with nothing installed.
//!
//! `PYTHONPATH` is the main route. Scripts replace that variable, so there are two more routes:
//! `PYTHONUSERBASE`, and a trap in bash for virtual environments, which ignore the user base. A
//! Python that has loaded the file passes the variable on to its children by itself.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::site;
use crate::os::{files, processes};

/// The folder for `PYTHONPATH`, within the run's own. `_attach/session.py` has this name too.
const SITE: &str = "site";
/// The folder for `PYTHONUSERBASE`, within `SITE`. `sitecustomize.py` has this name too.
const USER_BASE: &str = "user-base";

/// Writes the files for every route. `scratch` holds the Python package.
pub(crate) fn create(scratch: &Path) -> io::Result<()> {
    let site = scratch.join(SITE);
    site::create(scratch, &site)?;
    if processes::HAS_NATIVE_BASH {
        fs::write(site.join("bash_env.sh"), include_str!("bash_env.sh"))?;
    }
    let base = site.join(USER_BASE);
    let library = base.join("lib/any");
    fs::create_dir_all(library.join("site-packages"))?;
    files::mirror(&site.join("sitecustomize.py"), &library.join("site-packages/usercustomize.py"))?;
    for name in (7..30).flat_map(files::user_libraries).collect::<BTreeSet<_>>() {
        files::mirror(&library, &base.join(name))?;
    }
    Ok(())
}

/// Has every pytest and unittest that `command` starts attach with these `settings`.
pub(crate) fn apply(scratch: &Path, command: &mut Command, settings: &Path) {
    let site = scratch.join(SITE);
    site::put_first(&site, command);
    command.env("GPU_TEST_ATTACH", settings);
    replace(command, "PYTHONUSERBASE", &site.join(USER_BASE));
    if processes::HAS_NATIVE_BASH {
        replace(command, "BASH_ENV", &site.join("bash_env.sh"));
    }
}

/// Sets a variable, and saves the user's own value in another variable.
fn replace(command: &mut Command, name: &str, ours: &Path) {
    let own = site::variable(command, name).unwrap_or_default();
    command.env(format!("GPU_TEST_OWN_{name}"), own).env(name, ours);
}
