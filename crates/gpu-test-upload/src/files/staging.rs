//! Unpacks an archive completely or not at all, and never outside its target.
//!
//! Members are unpacked into a private staging folder, in which no link is ever followed. They are
//! renamed into place only after the whole archive has been read without an error.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use tempfile::TempDir;

use super::{real, system};
use crate::error::Error;

/// While files are moved into a folder, its owner needs all permissions.
const OWNER_ONLY: u32 = 0o700;

pub(crate) struct Staging {
    target: PathBuf,
    folder: TempDir,
    /// The stored mode of each folder, by its member's name, parents first.
    modes: RefCell<Vec<(PathBuf, u32)>>,
}

impl Staging {
    /// Creates a staging folder for `target`, whose links must already be resolved.
    pub(crate) fn new(target: &Path) -> Result<Self, Error> {
        // Stage inside the nearest existing folder: a rename cannot cross file systems, and the
        // target itself may be a mount point.
        let nearest = target.ancestors().find(|path| path.is_dir()).unwrap_or(target);
        let folder = TempDir::with_prefix_in(".gpu-test-", nearest).map_err(Error::at(nearest))?;
        system::set_folder_mode(folder.path(), OWNER_ONLY).map_err(Error::at(nearest))?;
        Ok(Self { target: target.into(), folder, modes: RefCell::default() })
    }

    /// A folder that exists already ends up with no permission that it or `mode` lacks.
    pub(crate) fn add_folder(&self, member: &Path, mode: Option<u32>) -> io::Result<()> {
        let place = self.place(member)?;
        ensure_folder(&place)?;
        let Some(mode) = mode else { return Ok(()) };
        self.modes.borrow_mut().push((member.into(), mode));
        system::set_folder_mode(&place, mode | OWNER_ONLY)
    }

    pub(crate) fn add_file(&self, member: &Path) -> io::Result<File> {
        File::create_new(self.place(member)?)
    }

    /// Adds a symbolic link. It may point anywhere, as a virtual environment's `python` does.
    pub(crate) fn add_link(&self, member: &Path, original: &Path, mode: u32) -> io::Result<()> {
        if member.file_name().is_none() {
            return Err(io::Error::other("it would turn the whole path into a link"));
        }
        system::link(original, &self.place(member)?, mode)
    }

    fn top(&self) -> PathBuf {
        self.folder.path().join("new")
    }

    /// Returns a member's path in the staging folder, and creates its parents. The empty member
    /// stands for the target itself.
    fn place(&self, member: &Path) -> io::Result<PathBuf> {
        let mut place = self.top();
        for component in member.components().filter(|part| *part != Component::CurDir) {
            let name = match component {
                Component::Normal(name) if system::is_plain(name) => name,
                _ => return Err(io::Error::other("it leads out of its folder")),
            };
            ensure_folder(&place)?;
            place.push(name);
        }
        Ok(place)
    }

    /// Moves all staged files into their targets. After an error, undoes the moves already made.
    pub(crate) fn commit(stagings: &[Self]) -> Result<(), Error> {
        let modes: Vec<_> = stagings.iter().flat_map(Self::folder_modes).collect();
        // A folder that is another user's keeps its mode, and may still take the files.
        let set = |folder: &FolderMode, mode: Option<u32>| {
            if let Some(mode) = mode.filter(|_| real(&folder.path) == folder.path) {
                let _ = system::set_folder_mode(&folder.path, mode);
            }
        };
        for folder in &modes {
            set(folder, folder.before.map(|_| folder.after | OWNER_ONLY));
        }
        let mut renames = Renames::default();
        let outcome = stagings.iter().try_for_each(|staging| staging.put_in_place(&mut renames));
        if outcome.is_err() {
            renames.undo();
        }
        for folder in modes.iter().rev() {
            set(folder, if outcome.is_ok() { Some(folder.after) } else { folder.before });
        }
        outcome
    }

    fn folder_modes(&self) -> Vec<FolderMode> {
        let of_member = |(member, stored): (PathBuf, u32)| {
            let path: PathBuf = self.target.join(member).components().collect();
            let before = system::folder_mode(&path);
            let after = before.map_or(stored, |before| before & (stored | !0o777));
            FolderMode { path, before, after }
        };
        self.modes.take().into_iter().map(of_member).collect()
    }

    fn put_in_place(&self, renames: &mut Renames) -> Result<(), Error> {
        let at_target = Error::at(&self.target);
        if !self.top().exists() {
            return Ok(());
        }
        // One target may be inside another, whose files have just put a link on the way to this
        // one.
        if real(&self.target) != self.target {
            return Err(at_target(io::Error::other("a link now leads from here to elsewhere")));
        }
        self.target.parent().map_or(Ok(()), fs::create_dir_all).map_err(at_target)?;
        self.merge(&self.top(), &self.target, renames)
    }

    fn merge(&self, from: &Path, to: &Path, renames: &mut Renames) -> Result<(), Error> {
        let new = from.symlink_metadata().map_err(Error::at(from))?;
        match to.symlink_metadata() {
            Ok(old) if old.is_dir() && new.is_dir() => {
                let entries = fs::read_dir(from).and_then(Iterator::collect::<io::Result<Vec<_>>>);
                for entry in entries.map_err(Error::at(from))? {
                    self.merge(&entry.path(), &to.join(entry.file_name()), renames)?;
                }
                Ok(())
            }
            Ok(old) if old.is_dir() || new.is_dir() => Err(Error::at(to)(io::Error::other(
                "only one of it and its stored copy is a folder",
            ))),
            Ok(_) => {
                let aside = self.folder.path().join(format!("old-{}", renames.0.len()));
                renames.make(to, &aside).map_err(Error::at(to))?;
                renames.make(from, to).map_err(Error::at(to))
            }
            Err(_) => renames.make(from, to).map_err(Error::at(to)),
        }
    }
}

struct FolderMode {
    path: PathBuf,
    /// `None` if there is no such folder yet.
    before: Option<u32>,
    after: u32,
}

fn ensure_folder(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => Ok(()),
        Ok(_) => Err(io::Error::other("it goes through a link or a file")),
        Err(_) => fs::create_dir(path),
    }
}

#[derive(Default)]
struct Renames(Vec<(PathBuf, PathBuf)>);

impl Renames {
    fn make(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)?;
        self.0.push((from.into(), to.into()));
        Ok(())
    }

    fn undo(self) {
        for (from, to) in self.0.into_iter().rev() {
            // Ignore a failure: the error that caused the undo is the one to report.
            let _ = fs::rename(to, from);
        }
    }
}
