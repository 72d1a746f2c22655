//! The conventions of Linux and macOS.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub(crate) const LIST_SEPARATOR: &str = ":";
pub(crate) const LINE_END: &str = "\n";
/// The variable that names the user's folder.
pub(crate) const HOME: &str = "HOME";
pub(crate) const VENV_PROGRAMS: &str = "bin";
pub(crate) const VENV_PYTHON: &str = "bin/python";
/// The shell for a step if there is no bash.
pub(crate) const FALLBACK_SHELL: &str = "sh";
/// Whether a POSIX shell spells `PATH` as this process does.
pub(crate) const SHELLS_SHARE_PATH: bool = true;

/// The key under which a variable is stored. Names are case-sensitive on Unix.
pub(crate) fn key(name: &OsStr) -> Cow<'_, OsStr> {
    name.into()
}

/// Chooses among the programs of one name that are on `PATH`: on Unix, the first.
pub(crate) fn choose(
    _name: &OsStr,
    mut found: impl Iterator<Item = PathBuf>,
    _find_git: impl FnOnce() -> Option<PathBuf>,
    _program_files: Option<&Path>,
) -> Option<PathBuf> {
    found.next()
}
