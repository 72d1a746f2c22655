//! How every Python that a job starts comes to load `sitecustomize.py`, with nothing installed.
//!
//! `PYTHONPATH` is the main route. Scripts replace that variable, so there are two more routes:
//! `PYTHONUSERBASE`, and a trap in bash for virtual environments, which ignore the user base. A
//! Python that has loaded the file passes the variable on to its children by itself.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::{pythonpath_default, site};
use crate::os::{files, processes};

/// The folder for `PYTHONUSERBASE`, within that for `PYTHONPATH`. `sitecustomize.py` has this name too.
const USER_BASE: &str = "user-base";

/// Writes the files for every route. `scratch` holds the Python package.
pub(crate) fn create(scratch: &Path) -> io::Result<()> {
    let site = site::folder(scratch);
    site::create(scratch)?;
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

/// Has every pytest and unittest that `command` starts attach with these `settings`. Returns a warning
/// if some may be out of reach.
pub(crate) fn apply(scratch: &Path, command: &mut Command, settings: &Path) -> Option<String> {
    let site = site::folder(scratch);
    site::put_first(scratch, command);
    command.env("GPU_TEST_ATTACH", settings);
    replace(command, "PYTHONUSERBASE", &site.join(USER_BASE));
    if site::variable(command, "PYTHONPATH").is_some_and(|path| path == site)
        && let Some(file) = file_with_default(command)
    {
        command.env_remove("PYTHONPATH");
        return Some(format!(
            "{} gives PYTHONPATH a default, so gpu-test leaves that variable alone, and cannot reach \
             the tests of a virtual environment; set PYTHONPATH in `env` to get their results",
            file.display()
        ));
    }
    if processes::HAS_NATIVE_BASH {
        replace(command, "BASH_ENV", &site.join("bash_env.sh"));
    }
    None
}

fn file_with_default(command: &Command) -> Option<PathBuf> {
    let folder = command.get_current_dir()?;
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    let file = pythonpath_default::find(&words.join(" "), folder)?;
    Some(file.strip_prefix(folder).unwrap_or(&file).into())
}

/// Sets a variable, and saves the user's own value in another variable.
fn replace(command: &mut Command, name: &str, ours: &Path) {
    let own = site::variable(command, name).unwrap_or_default();
    command.env(format!("GPU_TEST_OWN_{name}"), own).env(name, ours);
}
