//! The conventions of Windows.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub(crate) const LIST_SEPARATOR: &str = ";";
pub(crate) const LINE_END: &str = "\r\n";
/// The variable that names the user's folder.
pub(crate) const HOME: &str = "USERPROFILE";
pub(crate) const VENV_PROGRAMS: &str = "Scripts";
pub(crate) const VENV_PYTHON: &str = r"Scripts\python.exe";
/// Windows has no fallback for bash, since any other shell would misread the script.
pub(crate) const FALLBACK_SHELL: &str = "bash";
/// Whether a POSIX shell spells `PATH` as this process does. Git's bash translates it.
pub(crate) const SHELLS_SHARE_PATH: bool = false;

/// On Windows no CI host replaces [`HOME`].
pub(crate) fn account_home() -> Option<PathBuf> {
    None
}

/// The key under which a variable is stored. Names ignore case on Windows.
pub(crate) fn key(name: &OsStr) -> Cow<'_, OsStr> {
    name.to_ascii_uppercase().into()
}

/// Chooses among the programs of one name that are on `PATH`.
///
/// For `bash` and `sh`, skips WSL's launcher and looks in Git's folder, which is not on `PATH`.
pub(crate) fn choose(
    name: &OsStr,
    mut found: impl Iterator<Item = PathBuf>,
    find_git: impl FnOnce() -> Option<PathBuf>,
    program_files: Option<&Path>,
) -> Option<PathBuf> {
    if !["bash", "bash.exe", "sh", "sh.exe"].iter().any(|shell| name.eq_ignore_ascii_case(shell)) {
        return found.next();
    }
    found.find(|program| !starts_wsl(program)).or_else(|| {
        let git = find_git();
        // `git.exe` is in `cmd`, `bin` or `mingw64\bin` below Git's root.
        let around = git.iter().flat_map(|git| git.ancestors().skip(2).take(2)).map(PathBuf::from);
        let usual = program_files.map(|folder| folder.join("Git"));
        let shell = Path::new("bin").join(name).with_extension("exe");
        around.chain(usual).map(|root| root.join(&shell)).find(|program| program.is_file())
    })
}

fn starts_wsl(program: &Path) -> bool {
    let folder = program.parent().and_then(Path::file_name).unwrap_or_default();
    ["System32", "Sysnative", "WindowsApps"].iter().any(|name| folder.eq_ignore_ascii_case(name))
}
