//! How every Python that a job starts comes to load `sitecustomize.py`, with nothing installed.
//!
//! `PYTHONPATH` is the way in. Scripts replace it, so there are two more: `PYTHONUSERBASE`, and for
//! virtual environments, which ignore that, a trap in bash. None of them fails if it is lost.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::site;
use crate::system::{files, processes};

/// Each runs its namesake from the rest of `PATH`.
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

pub(super) struct Injection {
    site: PathBuf,
}

impl Injection {
    /// `scratch` holds the Python package.
    pub(super) fn create(scratch: &Path) -> io::Result<Self> {
        let site = scratch.join("site");
        site::create(scratch, &site)?;
        if processes::HAS_NATIVE_BASH {
            let (shim, shims) = (site.join("shim.sh"), site.join("path-shims"));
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
        Ok(Self { site })
    }

    pub(super) fn apply(&self, command: &mut Command, settings: &Path) {
        site::put_first(&self.site, command);
        command.env("GPU_TEST_ATTACH", settings);
        let trap = processes::HAS_NATIVE_BASH.then_some(("BASH_ENV", "bash_env.sh"));
        for (name, ours) in [("PYTHONUSERBASE", "user-base")].into_iter().chain(trap) {
            let own = variable(command, name).unwrap_or_default();
            command.env(format!("GPU_TEST_OWN_{name}"), own).env(name, self.site.join(ours));
        }
    }
}

/// The value that `command` would see, unless it is empty.
pub(crate) fn variable(command: &Command, name: &str) -> Option<OsString> {
    let given = command.get_envs().find(|(key, _)| *key == name);
    let value = given.map_or_else(|| env::var_os(name), |(_, value)| value.map(Into::into));
    value.filter(|value| !value.is_empty())
}
