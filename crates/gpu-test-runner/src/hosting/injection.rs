//! How every Python that a job starts comes to load `sitecustomize.py`, with nothing installed.
//!
//! `PYTHONPATH` is the way in. Scripts replace it, so there are two more: `PYTHONUSERBASE`, and for
//! virtual environments, which ignore that, a trap in bash. None of them fails if it is lost.

use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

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
        let shims = site.join("path-shims");
        fs::create_dir_all(&shims)?;
        symlink("../gpu_test", site.join("gpu_test"))?;
        symlink("../gpu_test/_guest/sitecustomize.py", site.join("sitecustomize.py"))?;
        fs::write(site.join("bash_env.sh"), include_str!("bash_env.sh"))?;
        fs::write(site.join("shim.sh"), SHIM)?;
        fs::set_permissions(site.join("shim.sh"), fs::Permissions::from_mode(0o700))?;
        for name in SHIMS {
            symlink("../shim.sh", shims.join(name))?;
        }
        let library = site.join("user-base/lib");
        fs::create_dir_all(library.join("any/site-packages"))?;
        fs::write(library.join("any/site-packages/gpu-test.pth"), PTH)?;
        for minor in 7..30 {
            symlink("any", library.join(format!("python3.{minor}")))?;
            symlink("any", library.join(format!("python3.{minor}t")))?;
        }
        Ok(Self { site })
    }

    pub(super) fn apply(&self, command: &mut Command, settings: &Path) {
        let mut path = self.site.clone().into_os_string();
        if let Some(own) = variable(command, "PYTHONPATH") {
            path.extend([":".into(), own]);
        }
        command.env("PYTHONPATH", path).env("GPU_TEST_HOST", settings);
        for (name, ours) in [("PYTHONUSERBASE", "user-base"), ("BASH_ENV", "bash_env.sh")] {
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
