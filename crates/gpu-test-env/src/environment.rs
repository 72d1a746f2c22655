//! A set of variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use bstr::ByteSlice;

use crate::error::Error;
use crate::expand::expand;
use crate::system::{self, LIST_SEPARATOR, key};

/// Variables for a command to run with. Values that are not UTF-8 pass through unchanged.
///
/// On Windows, names ignore case, lists are joined by `;`, and `HOME` reads as `USERPROFILE` unless
/// it is set.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Environment(BTreeMap<OsString, Variable>);

#[derive(Clone, PartialEq, Eq)]
struct Variable {
    /// The name as it was last spelt. On Windows the map's key is in upper case.
    name: OsString,
    value: OsString,
}

impl Environment {
    /// A copy of this process's variables.
    pub fn inherited() -> Self {
        env::vars_os().collect()
    }

    /// A variable's value, with invalid UTF-8 replaced.
    pub fn get(&self, name: &str) -> Option<String> {
        let home = || self.value(system::HOME).filter(|_| name == "HOME");
        self.value(name).or_else(home).map(|value| value.to_string_lossy().into_owned())
    }

    /// Sets a variable. The name and the value are not validated.
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        let name = name.into();
        self.0.insert(key(&name).into_owned(), Variable { name, value: value.into() });
    }

    /// Unsets a variable.
    pub fn remove(&mut self, name: impl AsRef<OsStr>) {
        self.0.remove(&*key(name.as_ref()));
    }

    /// Puts folders at the front of a list such as `PATH`, in the order given.
    ///
    /// A folder that is already in the list moves to the front. Empty entries are not added, since
    /// they would mean the current folder.
    pub fn prepend(&mut self, name: &str, folders: impl IntoIterator<Item: AsRef<OsStr>>) {
        let mut list: Vec<OsString> = Vec::new();
        for entry in folders.into_iter().flat_map(|folder| entries(folder.as_ref())) {
            if !entry.is_empty() && !list.contains(&entry) {
                list.push(entry);
            }
        }
        if list.is_empty() {
            return;
        }
        let mut rest = self.value(name).map(entries).unwrap_or_default();
        rest.retain(|entry| !list.contains(entry));
        list.extend(rest);
        self.set(name, list.join(OsStr::new(LIST_SEPARATOR)));
    }

    /// Replaces `$NAME`, `${NAME}` and `${NAME:-default}` in `text` by these variables, and `$$` by
    /// `$`. An unset variable with no default is an error.
    pub fn expand(&self, text: &str) -> Result<String, Error> {
        expand(text, |name| self.get(name))
    }

    /// Iterates over all variables, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.values().map(|variable| (variable.name.as_os_str(), variable.value.as_os_str()))
    }

    /// Lists the variables that were set or changed since `before`, and then those that were unset,
    /// whose value is `None`.
    pub fn changes_since<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a OsStr, Option<&'a OsStr>)> {
        let set = self.iter().filter(|&(name, value)| before.value(name) != Some(value));
        let unset = before.iter().filter(|(name, _)| self.value(name).is_none());
        set.map(|(name, value)| (name, Some(value))).chain(unset.map(|(name, _)| (name, None)))
    }

    /// Finds a program on this `PATH`. Links are not followed, since a virtual environment's
    /// `python` is a link that leads out of it.
    ///
    /// On Windows, `bash` and `sh` are also looked for in Git's folder, and are never WSL's.
    pub fn which(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        let here = env::current_dir().unwrap_or_default();
        let found = which::which_in_all(program.as_ref(), self.value("PATH"), here);
        let found = found.into_iter().flatten();
        system::choose(program.as_ref(), found, || self.which("git"), self.path("ProgramFiles"))
    }

    /// A command that has these variables and no others.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.iter());
        command
    }

    /// Returns a copy with changes from [`Self::changes_since`] applied.
    pub(crate) fn with_changes<'a>(
        &self,
        changes: impl Iterator<Item = (&'a OsStr, Option<&'a OsStr>)>,
    ) -> Self {
        let mut changed = self.clone();
        for (name, value) in changes {
            match value {
                Some(value) => changed.set(name, value),
                None => changed.remove(name),
            }
        }
        changed
    }

    /// A variable's value as a path. Returns `None` if it is unset or empty.
    pub(crate) fn path(&self, name: &str) -> Option<&Path> {
        self.value(name).filter(|value| !value.is_empty()).map(Path::new)
    }

    fn value(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(&*key(name.as_ref())).map(|variable| variable.value.as_os_str())
    }
}

fn entries(list: &OsStr) -> Vec<OsString> {
    let entries = list.as_encoded_bytes().split_str(LIST_SEPARATOR);
    entries.filter(|_| !list.is_empty()).map(|entry| entry.to_os_str_lossy().into()).collect()
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let mut environment = Self::default();
        for (name, value) in variables {
            environment.set(name, value);
        }
        environment
    }
}

/// Shows the names alone, since a value may be secret.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepended(before: Option<&str>, folders: &[&str]) -> Option<String> {
        let native = |list: &str| list.replace(':', LIST_SEPARATOR);
        let mut environment: Environment =
            before.map(|list| ("LIST", native(list))).into_iter().collect();
        environment.prepend("LIST", folders.iter().copied().map(native));
        environment.get("LIST").map(|list| list.replace(LIST_SEPARATOR, ":"))
    }

    #[test]
    fn prepending_never_adds_the_current_folder() {
        assert_eq!(prepended(None, &["/a", ""]).unwrap(), "/a");
        assert_eq!(prepended(Some(""), &["/a:"]).unwrap(), "/a");
        assert_eq!(prepended(None, &[""]), None);
    }

    #[test]
    fn a_folder_that_is_listed_already_moves_to_the_front() {
        assert_eq!(prepended(Some("/x::/b"), &["/a", "/b", "/a"]).unwrap(), "/a:/b:/x:");
    }
}
