//! How every Python that a job starts comes to load `sitecustomize.py`, with nothing installed.
//!
//! `PYTHONPATH` is the main route. Scripts replace that variable, so there are two more routes:
//! `PYTHONUSERBASE`, and a trap in bash for virtual environments, which ignore the user base. A
//! script that defeats a route gets no error from that.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::site;
use crate::os::{files, processes};

/// The programs that get a shim, which restores `PYTHONPATH` and runs the real program.
const SHIMS: [&str; 6] = ["python", "python3", "pytest", "py.test", "torchrun", "coverage"];
const SHIM: &str = r#"#!/bin/sh
shims=${0%/*}
case $PATH in *"$shims:"*) PATH=${PATH%%"$shims:"*}${PATH#*"$shims:"} ;; *) exit 127 ;; esac
export PYTHONPATH="${shims%/*}${PYTHONPATH:+:$PYTHONPATH}"
exec "${0##*/}" "$@"
"#;
/// Python runs a line of a `.pth` file if it starts with `import`.
const PTH: &str = "import os, sys; (lambda file: exec(compile(open(file).read(), file, 'exec'), \
    {'__file__': file, '__name__': 'gpu_test_site'}))\
    (os.path.join(os.path.dirname(sys.modules['site'].USER_BASE), 'sitecustomize.py'))\n";

/// The folder for `PYTHONPATH`, within the run's own. `_attach/session.py` has this name too.
const SITE: &str = "site";

/// Writes the files for every route. `scratch` holds the Python package.
pub(crate) fn create(scratch: &Path) -> io::Result<()> {
    let site = scratch.join(SITE);
    site::create(scratch, &site)?;
    if processes::HAS_NATIVE_BASH {
        let shim = site.join("shim.sh");
        let shims = site.join("path-shims");
        fs::write(site.join("bash_env.sh"), include_str!("bash_env.sh"))?;
        files::write_program(&shim, SHIM)?;
        fs::create_dir(&shims)?;
        for name in SHIMS {
            files::mirror(&shim, &shims.join(name))?;
        }
    }
    let base = site.join("user-base");
    let library = base.join("lib/any");
    fs::create_dir_all(library.join("site-packages"))?;
    fs::write(library.join("site-packages/gpu-test.pth"), PTH)?;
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
    replace(command, "PYTHONUSERBASE", &site.join("user-base"));
    if processes::HAS_NATIVE_BASH {
        replace(command, "BASH_ENV", &site.join("bash_env.sh"));
    }
}

/// Sets a variable, and saves the user's own value in another variable.
fn replace(command: &mut Command, name: &str, ours: &Path) {
    let own = site::variable(command, name).unwrap_or_default();
    command.env(format!("GPU_TEST_OWN_{name}"), own).env(name, ours);
}
