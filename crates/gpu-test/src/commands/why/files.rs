//! Keeps the files that tests write from deciding a later trial. None is deleted: each waits in a folder
//! of the project until the search is over.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use crate::base::paths::is_python;
use crate::repository::{self, Tree};

pub(super) const FOLDER: &str = ".gpu-test-why";
/// These keep git, pytest and the identity of a run from looking into the folder.
const MARKS: [(&str, &str); 2] = [(".gitignore", "*\n"), ("CACHEDIR.TAG", "")];

type Period = RangeInclusive<SystemTime>;

pub(super) struct WrittenFiles<'a> {
    /// The names of the untracked files that the red run has created.
    pub(super) of_red_run: Vec<String>,
    /// The names of the tracked files that it has changed, which stay as they are.
    pub(super) edited: Vec<String>,
    results: &'a Path,
    root: PathBuf,
    /// Has a folder for each time that files were moved.
    folder: PathBuf,
    /// The untracked files that stay where they are.
    kept: HashSet<PathBuf>,
    /// Each file that was moved, with where it waits. Of several with one name, the first goes back.
    waiting: Vec<(PathBuf, PathBuf)>,
    moves: usize,
    began: SystemTime,
}

impl<'a> WrittenFiles<'a> {
    /// Moves away the untracked files that were created while the red suite ran, which is `period`.
    pub(super) async fn new(results: &'a Path, period: Option<Period>) -> Self {
        let root = repository::current_root();
        let Tree { untracked, edited, .. } = Tree::read(&[results]).await;
        let is_within =
            |file: &Path, time| period.as_ref().is_some_and(|it| has_time_in(file, time, it));
        // New code is more likely the user's.
        let (written, kept): (Vec<_>, Vec<_>) = untracked
            .into_iter()
            .partition(|it| !is_python(it) && is_within(it, Metadata::created));
        let edited = edited.iter().filter(|file| is_within(file, Metadata::modified));
        let name = |file: &PathBuf| repository::relative(file, &root);
        let mut files = Self {
            of_red_run: written.iter().map(name).collect(),
            edited: edited.map(name).collect(),
            results,
            folder: root.join(FOLDER).join(std::process::id().to_string()),
            root,
            kept: kept.into_iter().collect(),
            waiting: Vec::new(),
            moves: 0,
            began: SystemTime::now(),
        };
        if let Some(period) = period {
            files.waiting = files.move_away(written, &period);
        }
        files
    }

    pub(super) async fn after_trial(&mut self) {
        let mut new = Tree::read(&[self.results]).await.untracked;
        new.retain(|file| !is_python(file) && !self.kept.contains(file));
        let moved = self.move_away(new, &(self.began..=SystemTime::now()));
        // The user may have written such a file, so its latest state goes back, unless the red run's does.
        let at = self.of_red_run.len().min(self.waiting.len());
        self.waiting.splice(at..at, moved);
    }

    /// Puts a file of each name back. Returns the folder if it still holds any.
    pub(super) fn restore(&mut self) -> Option<String> {
        let mut is_any_left = false;
        for (file, place) in self.waiting.drain(..) {
            let _ = file.parent().map(fs::create_dir_all);
            is_any_left |= file.symlink_metadata().is_ok() || fs::rename(place, file).is_err();
        }
        if !is_any_left {
            self.remove_empty_folders();
        }
        is_any_left.then(|| repository::relative(&self.folder, &self.root))
    }

    fn remove_empty_folders(&self) {
        for entry in WalkDir::new(&self.folder).contents_first(true).into_iter().flatten() {
            let _ = fs::remove_dir(entry.path());
        }
        let top = self.root.join(FOLDER);
        let entries = fs::read_dir(&top).into_iter().flatten().flatten();
        if entries.into_iter().all(|entry| MARKS.iter().any(|(name, _)| entry.file_name() == *name))
        {
            let _ = fs::remove_dir_all(top);
        }
    }

    /// Also removes the folders that this empties, if they were created in `period`.
    fn move_away(&mut self, files: Vec<PathBuf>, period: &Period) -> Vec<(PathBuf, PathBuf)> {
        let folder = self.folder.join(self.moves.to_string());
        self.moves += 1;
        let move_one = |file: PathBuf| {
            let place = folder.join(file.strip_prefix(&self.root).ok()?);
            fs::create_dir_all(place.parent()?).ok()?;
            for (name, text) in MARKS {
                fs::write(self.root.join(FOLDER).join(name), text).ok()?;
            }
            fs::rename(&file, &place).ok()?;
            for parent in file.ancestors().skip(1) {
                if !has_time_in(parent, Metadata::created, period)
                    || fs::remove_dir(parent).is_err()
                {
                    break;
                }
            }
            Some((file, place))
        };
        files.into_iter().filter_map(move_one).collect()
    }
}

impl Drop for WrittenFiles<'_> {
    fn drop(&mut self) {
        self.restore();
    }
}

fn has_time_in(
    path: &Path,
    time: fn(&Metadata) -> io::Result<SystemTime>,
    period: &Period,
) -> bool {
    path.symlink_metadata().and_then(|found| time(&found)).is_ok_and(|time| period.contains(&time))
}
