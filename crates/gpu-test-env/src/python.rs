//! Virtual environments, and where an interpreter keeps its packages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bstr::ByteSlice;

use crate::output::output_of;
use crate::system::{VENV_PROGRAMS, VENV_PYTHON};
use crate::{Environment, Error};

/// Prints the site-packages folder between NULs, which separate it from whatever a `sitecustomize`
/// prints. It prefers `site`, which is already loaded and, unlike `sysconfig`, is correct on
/// Debian's older Pythons.
const SITE_PACKAGES: &str = r#"
import os, site
found = [path for path in getattr(site, "getsitepackages", list)() if path.endswith("-packages")]
os.write(1, b"\0" + os.fsencode(found[0] if found else __import__("sysconfig").get_path("purelib")) + b"\0")
"#;

/// Does what the virtual environment's `activate` script does.
pub fn activate_venv(folder: &Path, environment: &mut Environment) -> Result<(), Error> {
    let found = std::path::absolute(folder).ok().filter(|path| path.join(VENV_PYTHON).is_file());
    let folder: PathBuf = found.ok_or_else(|| Error::NoVenv(folder.into()))?.components().collect();
    environment.prepend("PATH", [folder.join(VENV_PROGRAMS)]);
    environment.set("VIRTUAL_ENV", folder);
    environment.remove("PYTHONHOME");
    Ok(())
}

/// Asks the interpreter that `python` starts where it installs packages. Returns `None` on failure.
pub async fn site_packages(mut python: Command) -> Option<PathBuf> {
    python.args(["-c", SITE_PACKAGES]);
    let output = output_of(python, Duration::from_mins(1)).await.ok()?;
    output.split(|&byte| byte == 0).nth(1).map(|path| path.to_path_lossy().into())
}
