//! A results folder that this command is writing to. A name is recorded before anything is written
//! there, so the record holds even if the command is killed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;
use std::{fs, io};

use gpu_test_files::{Lock, TEMPORARY_PREFIX};
use gpu_test_report::{REPORTS, Results};
use serde::Serialize;

use super::own_files::{OwnFiles, State};
use super::results_dir::LOGS;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::paths::OWN_FILES;
use crate::console::Console;
use crate::host;

const LOCK: &str = ".gpu-test.lock";
/// The folder for other programs' files that have come to stand where one of ours belongs.
const MOVED_ASIDE: &str = "moved-aside";

/// Dropping this completes the record, and lets the next command in.
pub(crate) struct ResultsFolder {
    path: PathBuf,
    record: RefCell<OwnFiles>,
    /// The names that this command has claimed.
    claimed: RefCell<BTreeSet<String>>,
    console: Rc<Console>,
    _lock: Lock,
}

impl ResultsFolder {
    /// Creates the folder if need be. `fault` is whose fault it is if that cannot be done.
    pub(crate) fn open(path: &Path, fault: Fault, console: &Rc<Console>) -> Result<Self> {
        let unwritable = |error| {
            let failure = Failure::of(fault, error);
            let failure = failure.prefixed(format!("cannot write results to {}", path.display()));
            failure.with_hint("choose another folder with --out")
        };
        let lock = fs::create_dir_all(path).and_then(|()| Lock::try_take(&path.join(LOCK)));
        let lock = lock.map_err(unwritable)?.ok_or_else(|| in_use(path))?;
        // The lock holds without this.
        let _ = lock.sign(&this_command());
        remove_temporary_files(path);
        let record = RefCell::new(OwnFiles::read(path));
        let console = Rc::clone(console);
        Ok(Self { path: path.into(), record, claimed: RefCell::default(), console, _lock: lock })
    }

    /// Fails if another command is writing to the folder at `path`.
    pub(crate) fn check_unused(path: &Path) -> Result<()> {
        if let Ok(None) = Lock::try_take(&path.join(LOCK)) { Err(in_use(path)) } else { Ok(()) }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.record.borrow().has(name)
    }

    /// Fails if there is a file at any of `names` that never was ours.
    pub(crate) fn check(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let record = self.record.borrow();
        let mut found = names.into_iter().flat_map(|name| record.found_at(name.as_ref()));
        let Some(foreign) = found.find(|name| !self.is_known(name)) else { return Ok(()) };
        let path = self.path.join(foreign);
        Err(Failure::usage(format!(
            "{} is in the way, and gpu-test did not write it",
            path.display()
        ))
        .with_hint("move it, or choose another folder with --out"))
    }

    /// Makes `names`, and all below them, this command's to write. The first claim of a name removes what
    /// an earlier command left there, and moves anything else aside.
    pub(crate) fn claim(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        for name in names {
            let name = name.as_ref();
            if self.claimed.borrow().contains(name) {
                continue;
            }
            self.remove([name])?;
            for foreign in self.record.borrow().found_at(name) {
                self.move_aside(&foreign)?;
            }
            let files = &mut self.record.borrow_mut().files;
            files.retain(|known, _| !Path::new(known).starts_with(name));
            files.insert(name.into(), State::Open);
            self.claimed.borrow_mut().insert(name.into());
        }
        let unwritable = format!("cannot write results to {}", self.path.display());
        self.record.borrow().write().or_fail_with(Fault::Infrastructure, unwritable)
    }

    /// Takes note that another program has written to the file that this command claimed as `name`.
    pub(super) fn give_up(&self, name: &str) {
        self.record.borrow_mut().files.insert(name.into(), State::Changed);
    }

    /// Removes what was ours at `names`. If it has been changed since, it is moved aside instead.
    pub(crate) fn remove(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let record = self.record.borrow();
        for name in names.into_iter().flat_map(|name| record.found_at(name.as_ref())) {
            if record.is_unchanged(&name) {
                self.remove_file(&name)?;
            } else if self.is_known(&name) {
                self.move_aside(&name)?;
            }
        }
        Ok(())
    }

    /// Removes what earlier commands wrote, so that none of it is taken for this one's.
    pub(crate) fn remove_earlier(&self) -> Result<()> {
        let mut record = self.record.borrow_mut();
        let claimed = self.claimed.borrow();
        for name in record.list() {
            if claimed.iter().any(|own| Path::new(&name).starts_with(own)) {
                continue;
            }
            if record.is_unchanged(&name) {
                self.remove_file(&name)?;
            } else {
                record.files.insert(name, State::Changed);
            }
        }
        let exists = |name: &String| self.path.join(name).is_file();
        record.files.retain(|name, _| claimed.contains(name) || exists(name));
        Ok(())
    }

    /// Claims `name`, or the folder that it begins with, and writes `value` there.
    pub(crate) fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.claim(name.split('/').next())?;
        let path = self.path.join(name);
        let write = |file: &mut dyn Write| Ok(serde_json::to_writer(file, value)?);
        fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| gpu_test_files::write(&path, write))
            .or_fail_with(Fault::Infrastructure, format!("cannot write {}", path.display()))
    }

    /// Writes the four reports. If one cannot be written, the others still are.
    pub(crate) fn write_reports(&self, results: &Results) -> Result<()> {
        let recorded = self.claim(REPORTS);
        if REPORTS.iter().any(|&name| !self.claimed.borrow().contains(name)) {
            return recorded;
        }
        let own: BTreeSet<PathBuf> =
            self.record.borrow().list().into_iter().map(Into::into).collect();
        let written = gpu_test_report::write_reports(results, &self.path, &|log| own.contains(log));
        written.or_fail(Fault::Infrastructure).and(recorded)
    }

    fn move_aside(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        let mut place = self.path.join(MOVED_ASIDE).join(name);
        let mut number = 1;
        while place.symlink_metadata().is_ok() {
            number += 1;
            place = self.path.join(MOVED_ASIDE).join(format!("{name}.{number}"));
        }
        fs::create_dir_all(place.parent().unwrap_or(&place))
            .and_then(|()| fs::rename(&path, &place))
            .or_fail_with(Fault::Infrastructure, format!("cannot move {} aside", path.display()))?;
        self.console.warning(&format!(
            "another program has written {}, where gpu-test's own belongs; it is now {}",
            path.display(),
            place.display()
        ));
        Ok(())
    }

    /// Whether `name` is a plain file that gpu-test wrote, whatever has become of it since.
    fn is_known(&self, name: &str) -> bool {
        let is_file = self.path.join(name).symlink_metadata().is_ok_and(|found| found.is_file());
        is_file && self.record.borrow().state_of(name).is_some()
    }

    /// Also removes the folders that this leaves empty, except for the one that may be the user's.
    fn remove_file(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed
                .or_fail_with(Fault::Infrastructure, format!("cannot remove {}", path.display()))?,
        }
        for (end, _) in name.rmatch_indices('/').filter(|&(end, _)| &name[..end] != LOGS) {
            let _ = fs::remove_dir(self.path.join(&name[..end]));
        }
        Ok(())
    }
}

impl Drop for ResultsFolder {
    /// Notes each file as it is now, so that a later command can tell whether it still is ours.
    fn drop(&mut self) {
        let record = self.record.get_mut();
        for (name, state) in std::mem::take(&mut record.files) {
            for found in record.found_at(&name) {
                let path = self.path.join(&found);
                let state = match state {
                    State::Open if path.is_file() && !path.is_symlink() => State::of(&path).ok(),
                    State::Open => None,
                    known => Some(known).filter(|_| found == name),
                };
                record.files.extend(state.map(|state| (found, state)));
            }
        }
        // If this fails, the record is as a killed command would leave it.
        let _ = if record.is_empty() {
            fs::remove_file(self.path.join(OWN_FILES))
        } else {
            record.write()
        };
    }
}

fn this_command() -> String {
    let since = humantime::format_rfc3339_seconds(SystemTime::now());
    let job = host::job().and_then(|job| job.run.job.as_ref());
    let job = job.map(|name| format!(" of the job {name}")).unwrap_or_default();
    format!("pid {}{job}, since {since}", std::process::id())
}

fn in_use(path: &Path) -> Failure {
    let holder = fs::read_to_string(path.join(LOCK)).ok().filter(|holder| !holder.is_empty());
    let holder = holder.map(|holder| format!(" ({holder})")).unwrap_or_default();
    Failure::usage(format!("another gpu-test{holder} is using {}", path.display()))
        .with_hint("wait for it, or choose another folder with --out")
}

/// Those that a killed command left.
fn remove_temporary_files(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}
