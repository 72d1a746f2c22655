//! The conventions of Linux and macOS.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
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

/// The home folder that the system's list of users has for this one, whatever [`HOME`] says.
#[allow(unsafe_code)]
pub(crate) fn account_home() -> Option<PathBuf> {
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; 1 << 14];
    let mut found = std::ptr::null_mut();
    // SAFETY: the buffer has the size given. `found` stays null, or points to the filled entry, whose
    // strings are in the buffer.
    let folder = unsafe {
        let (user, size) = (libc::geteuid(), strings.len());
        libc::getpwuid_r(user, entry.as_mut_ptr(), strings.as_mut_ptr(), size, &raw mut found);
        CStr::from_ptr(found.as_ref().filter(|entry| !entry.pw_dir.is_null())?.pw_dir)
    };
    Some(PathBuf::from(OsStr::from_bytes(folder.to_bytes()))).filter(|path| path.is_absolute())
}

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
