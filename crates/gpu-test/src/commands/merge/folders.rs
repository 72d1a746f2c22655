//! Finds the result folders and reads them, changing nothing.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, anyhow};
use gpu_test_report::{MERGED_PARTS, Results};

use crate::base::paths::OWN_FILES;
use crate::store::Plan;
use crate::store::results_dir::{self, JOURNAL, JUNIT, LOGS, RESULTS};

/// In a merged folder, the name of the copy of the run that was in `--out` itself. No other part's
/// name starts with `_`.
pub(super) const ORIGINAL: &str = "_original";
/// In a merged folder, how the names of the plans' copies start.
pub(super) const PLAN_PREFIX: &str = "_plan-";
/// In a merged folder, the name of the list of what its merge could not find or read.
pub(super) const PROBLEMS: &str = "_problems.json";
const EARLIER: &str = "an earlier merge has found that ";
/// A downloaded artifact is one level down, and may hold the results folder rather than its files.
const USUAL_DEPTH: usize = 2;
/// Further down, a `results.json` may be another tool's, so it counts only with our other files.
const MAX_DEPTH: usize = 6;

/// The results folder of one job.
pub(super) struct Part {
    /// What messages call the part.
    pub(super) name: String,
    pub(super) folder: PathBuf,
    /// The results, or why they cannot be read.
    pub(super) results: Result<Results, String>,
    /// The job whose artifact this is, if it was downloaded.
    pub(super) origin: Option<String>,
    /// Whether the part's only copy is in `--out`, which the merge is about to overwrite.
    pub(super) is_original: bool,
}

/// The parts that have been found so far.
#[derive(Default)]
pub(super) struct Inputs {
    pub(super) parts: Vec<Part>,
    /// The plans that were stored in merged folders among the inputs.
    pub(super) plans: Vec<Plan>,
    pub(super) problems: Vec<String>,
    /// The problems that were stored in merged folders among the inputs.
    earlier_problems: Vec<String>,
    out: Option<PathBuf>,
    seen: HashSet<PathBuf>,
}

impl Inputs {
    pub(super) fn new(out: &Path) -> Self {
        Self { out: dunce::canonicalize(out).ok(), ..Self::default() }
    }

    /// Adds the parts in a folder that the user named.
    pub(super) fn add_given(&mut self, folder: &Path, may_be_empty: bool) {
        let shown = folder.display();
        let problem = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                format!("there is no folder {shown}")
            }
            Err(error) => return self.problems.push(format!("cannot list {shown}: {error}")),
            Ok(_) if self.search(folder, 0) || self.is_out(folder) => return,
            Ok(_) => format!("there are no results in {shown}"),
        };
        if !may_be_empty {
            self.problems.push(problem);
        }
    }

    /// What an earlier merge has missed is still missing, unless a job's results have been added since, or
    /// the folder is among those `given` now.
    pub(super) fn keep_earlier_problems(&mut self, given: &[PathBuf]) {
        let is_copy =
            |part: &&Part| part.folder.parent().is_some_and(|it| it.ends_with(MERGED_PARTS));
        let (copies, others): (Vec<_>, Vec<_>) = self.parts.iter().partition(is_copy);
        let is_added = |part: &&Part| copies.iter().all(|copy| copy.results != part.results);
        if self.earlier_problems.is_empty() || others.iter().any(is_added) {
            return;
        }
        for problem in std::mem::take(&mut self.earlier_problems) {
            let problem = problem.trim_start_matches(EARLIER);
            if !given.iter().any(|folder| problem.ends_with(&format!(" {}", folder.display()))) {
                self.problems.push(format!("{EARLIER}{problem}"));
            }
        }
    }

    /// Adds the parts that it finds, and returns whether there are results in `folder` or below it.
    pub(super) fn search(&mut self, folder: &Path, depth: usize) -> bool {
        let may_be_ours =
            depth <= USUAL_DEPTH || has_other_reports(folder) || folder.join(JOURNAL).is_file();
        let found = if may_be_ours { read(folder) } else { None };
        let mut holds_more = false;
        // A run's folder holds whatever its tests left there, so below it only a whole run counts. That
        // does not hold for a folder that the user named or for `--out`, where shards are often put.
        let is_run = found.is_some() && depth > 0 && !self.is_out(folder);
        let next_depth = if is_run { depth.max(USUAL_DEPTH) + 1 } else { depth + 1 };
        if depth < MAX_DEPTH {
            for below in self.list(folder) {
                let name = below.file_name().unwrap_or_default().to_string_lossy();
                if below.is_dir() && name != MERGED_PARTS && !name.starts_with('.') {
                    holds_more |= self.search(&below, next_depth);
                }
            }
        }
        match found {
            None if !holds_more && has_other_reports(folder) && !self.is_out(folder) => {
                self.problems.push(format!("there are no results in {}", folder.display()));
            }
            None => return holds_more,
            Some(Ok(results)) if results_dir::is_merged(folder, &results) => {
                // What an earlier merge left in `--out` must not stand in for a shard that is lost.
                let is_stale = self.is_out(folder) && (depth > 0 || holds_more);
                self.add_merged(folder, results, is_stale);
            }
            Some(results) => self.add(folder, results),
        }
        true
    }

    /// Expands a merged folder into its parts, so that a re-run can add one or replace one.
    fn add_merged(&mut self, folder: &Path, results: Results, is_stale: bool) {
        let copies = self.list(&folder.join(MERGED_PARTS));
        if copies.is_empty() && !self.is_out(folder) {
            self.add(folder, Ok(results));
        }
        for path in copies.iter().filter(|path| !is_stale || path.ends_with(ORIGINAL)) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if path.is_dir() {
                self.add(path, read(path).unwrap_or_else(|| Err(anyhow!("it is empty"))));
            } else if name.starts_with(PLAN_PREFIX) && self.is_new(path) {
                match Plan::read(path) {
                    Ok(plan) => self.plans.push(plan),
                    Err(failure) => self.problems.push(failure.reason),
                }
            } else if name == PROBLEMS && self.is_new(path) {
                let stored = fs::read(path).ok().and_then(|it| serde_json::from_slice(&it).ok());
                let unreadable = || vec![format!("cannot read {}", path.display())];
                self.earlier_problems.extend(stored.unwrap_or_else(unreadable));
            }
        }
    }

    fn add(&mut self, folder: &Path, results: Result<Results>) {
        let was_moved = folder.ends_with(Path::new(MERGED_PARTS).join(ORIGINAL));
        let home = folder.ancestors().nth(if was_moved { 2 } else { 0 }).unwrap_or(folder);
        if self.is_new(folder) {
            self.parts.push(Part {
                name: folder.display().to_string(),
                folder: folder.into(),
                results: results.map_err(|error| format!("{error:#}")),
                origin: None,
                is_original: self.is_out(home),
            });
        }
    }

    fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(dunce::canonicalize(path).unwrap_or_else(|_| path.into()))
    }

    fn is_out(&self, folder: &Path) -> bool {
        self.out.is_some() && dunce::canonicalize(folder).ok() == self.out
    }

    /// Records a problem if `folder` cannot be listed, since it may hold a failed part.
    fn list(&mut self, folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = paths.unwrap_or_else(|error| {
            self.problems.push(format!("cannot list {}: {error}", folder.display()));
            Vec::new()
        });
        paths.sort();
        paths
    }
}

/// Whether a folder has the files that a run leaves beside its results.
fn has_other_reports(folder: &Path) -> bool {
    // A run that ends before its first step has no logs, and one of release 0.1.0 no list of its files.
    folder.join(JUNIT).is_file() && (folder.join(LOGS).is_dir() || folder.join(OWN_FILES).is_file())
}

/// Reads a run's results, or the journal of one that was killed. Returns `None` if there is neither.
fn read(folder: &Path) -> Option<Result<Results>> {
    if folder.join(RESULTS).symlink_metadata().is_ok() {
        return Some(results_dir::read(folder));
    }
    results_dir::recover(folder).transpose()
}
