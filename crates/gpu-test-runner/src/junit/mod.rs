//! Finds the JUnit files that a command has written, and turns them into results.

mod parse;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gpu_test_report::Test;

use crate::Options;

const MOST_BYTES: u64 = 256_000_000;
/// Some file systems keep times only to the nearest two seconds.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// A file as it was at one time.
#[derive(PartialEq)]
pub(crate) struct Version {
    path: PathBuf,
    modified: Option<SystemTime>,
    bytes: Option<u64>,
}

impl Version {
    pub(crate) fn of(path: &Path) -> Self {
        let metadata = path.metadata().ok();
        Self {
            path: path.canonicalize().unwrap_or_else(|_| path.into()),
            modified: metadata.as_ref().and_then(|metadata| metadata.modified().ok()),
            bytes: metadata.map(|metadata| metadata.len()),
        }
    }

    /// Whether `other` is this very file, though perhaps moved.
    fn has_become(&self, other: &Self) -> bool {
        (self.modified, self.bytes) == (other.modified, other.bytes)
            && (self.path == other.path || !self.path.exists())
    }
}

pub(crate) struct JunitFiles {
    patterns: Vec<String>,
    directory: PathBuf,
    start: SystemTime,
    /// The files that matched before the command.
    earlier: Vec<Version>,
}

impl JunitFiles {
    /// Call this before the command starts.
    pub(crate) fn new(options: &Options) -> Self {
        let directory = options.directory.clone();
        let found = options.junit.iter().flat_map(|pattern| matching(pattern, &directory));
        let earlier = found.map(|file| Version::of(&directory.join(file))).collect();
        Self { patterns: options.junit.clone(), directory, start: SystemTime::now(), earlier }
    }

    /// The results of each file, or the error that takes their place, and whether the file is among the
    /// `known` ones. If the command `was_cut_off`, files that it has not come to write are left out.
    pub(crate) async fn read(
        self,
        known: Vec<Version>,
        was_cut_off: bool,
    ) -> Vec<(Vec<Test>, bool)> {
        if self.patterns.is_empty() {
            return Vec::new();
        }
        let reading = tokio::task::spawn_blocking(move || self.read_all(&known, was_cut_off));
        reading.await.unwrap_or_else(|error| vec![fault(&error.to_string())])
    }

    fn read_all(&self, known: &[Version], was_cut_off: bool) -> Vec<(Vec<Test>, bool)> {
        let mut results = Vec::new();
        let mut seen = Vec::new();
        for pattern in &self.patterns {
            let files = matching(pattern, &self.directory);
            if files.is_empty() && !was_cut_off {
                results.push(fault(&format!("the command has written no `{pattern}`")));
            }
            for file in files {
                let version = Version::of(&self.directory.join(&file));
                if seen.contains(&version) {
                    continue;
                }
                let is_known = known.iter().any(|known| known.has_become(&version));
                match self.read_one(&version) {
                    Ok(tests) if tests.is_empty() && !is_known && !was_cut_off => {
                        results.push(fault(&format!("{} has no tests", file.display())));
                    }
                    Ok(tests) => results.push((tests, is_known)),
                    Err(_) if was_cut_off => {}
                    Err(why) => results.push(fault(&format!("{} {why}", file.display()))),
                }
                seen.push(version);
            }
        }
        results
    }

    /// An error completes a sentence that begins with the file's name.
    fn read_one(&self, file: &Version) -> Result<Vec<Test>, String> {
        let cannot_read = |error| format!("cannot be read: {error}");
        let opened = File::open(&file.path).map_err(cannot_read)?;
        if self.earlier.contains(file) || file.modified < self.start.checked_sub(TIME_SLACK) {
            return Err("is older than the command, which has not written it".into());
        }
        if file.bytes > Some(MOST_BYTES) {
            return Err(format!("is larger than {} MB", MOST_BYTES / 1_000_000));
        }
        parse::results(opened).map_err(|why| format!("is damaged: {why}"))
    }
}

fn matching(pattern: &str, directory: &Path) -> Vec<PathBuf> {
    gpu_test_files::matching(pattern, directory).unwrap_or_default()
}

fn fault(message: &str) -> (Vec<Test>, bool) {
    (vec![Test::error("(junit)", message)], false)
}
