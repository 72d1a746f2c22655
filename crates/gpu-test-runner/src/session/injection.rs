//! How every Python that a job starts comes to load `sitecustomize.py`, with nothing installed.
//!
//! `PYTHONPATH` is the main route. Scripts replace that variable, so there are two more routes:
//! `PYTHONUSERBASE`, and a trap in bash for virtual environments, which ignore the user base. A
//! Python that has loaded the file passes the variable on to its children by itself.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::{pythonpath_users, site};
use crate::Options;
use crate::os::{files, processes};

/// The folder for `PYTHONUSERBASE`, within that for `PYTHONPATH`. `sitecustomize.py` has this name too.
const USER_BASE: &str = "user-base";
/// Tells `sitecustomize.py` to keep its folder out of `PYTHONPATH`.
pub(crate) const LEAVES_PYTHONPATH: &str = "GPU_TEST_LEAVES_PYTHONPATH";

/// Writes the files for every route. `scratch` holds the Python package.
pub(crate) fn create(scratch: &Path) -> io::Result<()> {
    let site = site::folder(scratch);
    site::create(scratch)?;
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
    site::put_first(scratch, command);
    command.env("GPU_TEST_ATTACH", settings);
    site::replace(command, "PYTHONUSERBASE", &site::folder(scratch).join(USER_BASE));
}

/// Names a script of this command line that our entry in `PYTHONPATH` would disturb.
pub(crate) fn disturbed_script(words: &[OsString], options: &Options) -> Option<String> {
    if options.variable("PYTHONPATH").is_some_and(|it| !it.is_empty())
        || !processes::HAS_NATIVE_BASH
    {
        return None;
    }
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    pythonpath_users::find(&words.join(" "), &options.directory)
}

/// Leaves only the route through the user base. Call this after [`apply`].
pub(crate) fn leave_pythonpath_alone(command: &mut Command, options: &Options) {
    for name in ["PYTHONPATH", "BASH_ENV"] {
        match options.variable(name) {
            Some(own) => command.env(name, own),
            None => command.env_remove(name),
        };
    }
    command.env(LEAVES_PYTHONPATH, "1");
}

/// The words that go before a Python, to give only that process our entry.
pub(crate) fn reaching_words(scratch: &Path) -> [OsString; 4] {
    let script = r#"PYTHONPATH=$0${PYTHONPATH:+:$PYTHONPATH} exec "$@""#;
    ["sh".into(), "-c".into(), script.into(), site::folder(scratch).into()]
}
