//! Keeps the files that tests write from deciding a later trial. None is deleted: each is moved to a
//! folder in the project.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::repository::{self, Tree};

pub(super) const FOLDER: &str = ".gpu-test-why";

pub(super) struct WrittenFiles<'a> {
    results: &'a Path,
    root: PathBuf,
    /// Has a folder for each time that files were moved.
    folder: PathBuf,
    /// The untracked files that stay where they are.
    kept: HashSet<PathBuf>,
    /// The red run's files, each with the place where it waits to be put back.
    borrowed: Vec<(PathBuf, PathBuf)>,
    moves: usize,
}

impl<'a> WrittenFiles<'a> {
    /// Moves away the untracked files that were created while the red suite ran, which is `period`.
    pub(super) async fn new(results: &'a Path, period: Option<(SystemTime, Duration)>) -> Self {
        let root = repository::current_root();
        let folder = root.join(FOLDER).join(std::process::id().to_string());
        let mut files =
            Self { results, root, folder, kept: HashSet::new(), borrowed: Vec::new(), moves: 0 };
        let is_of_red_run = |file: &PathBuf| {
            let created = file.symlink_metadata().and_then(|it| it.created()).ok();
            let age =
                period.zip(created).and_then(|((start, _), it)| it.duration_since(start).ok());
            age.zip(period).is_some_and(|(age, (_, length))| age <= length)
        };
        let (written, kept): (Vec<_>, _) =
            files.untracked().await.into_iter().partition(is_of_red_run);
        files.kept.extend(kept);
        files.borrowed = files.move_away(written);
        files
    }

    /// The names of the red run's files.
    pub(super) fn of_red_run(&self) -> Vec<String> {
        self.borrowed.iter().map(|(file, _)| repository::relative(file, &self.root)).collect()
    }

    pub(super) async fn after_trial(&mut self) {
        let mut new = self.untracked().await;
        new.retain(|file| !self.kept.contains(file));
        self.move_away(new);
    }

    /// Puts the red run's files back. Returns the folder if it holds files of the trials.
    pub(super) fn restore(&mut self) -> Option<String> {
        for (file, place) in self.borrowed.drain(..).filter(|(file, _)| !file.exists()) {
            let _ = file.parent().map(fs::create_dir_all);
            let _ = fs::rename(place, file);
        }
        self.folder.exists().then(|| repository::relative(&self.folder, &self.root))
    }

    async fn untracked(&self) -> Vec<PathBuf> {
        let mut files = Tree::read(&[self.results]).await.untracked;
        // New code is more likely the user's.
        files.retain(|file| file.extension().is_none_or(|extension| extension != "py"));
        files
    }

    fn move_away(&mut self, files: Vec<PathBuf>) -> Vec<(PathBuf, PathBuf)> {
        let folder = self.folder.join(self.moves.to_string());
        self.moves += 1;
        let move_one = |file: PathBuf| {
            let place = folder.join(file.strip_prefix(&self.root).ok()?);
            fs::create_dir_all(place.parent()?).ok()?;
            // These keep git, pytest and the identity of a run from looking into the folder.
            fs::write(self.root.join(FOLDER).join(".gitignore"), "*\n").ok()?;
            fs::write(self.root.join(FOLDER).join("CACHEDIR.TAG"), "").ok()?;
            fs::rename(&file, &place).ok()?;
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
