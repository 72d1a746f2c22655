//! `gpu-test-files.json`: the record of what gpu-test has written to a results folder. Any other file
//! there is the user's, and is never removed, replaced, embedded in the page or uploaded by default.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Component, Path, PathBuf};

use clap::ValueEnum;
use gpu_test_report::{MERGED_PARTS, REPORTS, Results};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::CoverageManifest;
use super::results_dir::{
    self, COVERAGE_DATA, COVERAGE_FRAGMENTS, COVERAGE_MANIFEST, JOURNAL, KEPT_FAILURES, LOGS,
    RESUME, RESUMED_RESULTS, SETUP_LOG,
};
use crate::base::paths::OWN_FILES;
use crate::base::text_file;
use crate::base::values::CoverageReport;

const MAX_BYTES: u64 = 64 << 20;

/// What is known of a name in the folder.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    /// A command is writing there, or was when it was killed. If it is a folder, all in it is ours.
    Open,
    /// The file as the command left it.
    Written { bytes: u64, crc32: u32 },
    /// Another program has changed the file since. It is moved aside if its name is needed.
    Changed,
}

impl State {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        let mut hash = crc32fast::Hasher::new();
        let mut bytes = 0;
        while let chunk @ [_, ..] = file.fill_buf()? {
            let length = chunk.len();
            hash.update(chunk);
            bytes += length as u64;
            file.consume(length);
        }
        Ok(Self::Written { bytes, crc32: hash.finalize() })
    }
}

/// Names start at the folder, and have `/` on every system.
#[derive(Serialize, Deserialize)]
pub(crate) struct OwnFiles {
    #[serde(skip)]
    folder: PathBuf,
    version: u32,
    pub(super) files: BTreeMap<String, State>,
}

impl OwnFiles {
    pub(crate) fn read(folder: &Path) -> Self {
        let text = text_file::read_up_to(&folder.join(OWN_FILES), MAX_BYTES).unwrap_or_default();
        let mut files = match serde_json::from_str::<Self>(&text) {
            Ok(record) => record.files,
            Err(_) => without_record(folder).into_iter().map(|name| (name, State::Open)).collect(),
        };
        // The folder may have been downloaded, or be part of a repository.
        let is_plain = |part: Component<'_>| matches!(part, Component::Normal(_));
        files.retain(|name, _| !name.is_empty() && Path::new(name).components().all(is_plain));
        Self { folder: folder.into(), version: 1, files }
    }

    pub(super) fn write(&self) -> io::Result<()> {
        let path = self.folder.join(OWN_FILES);
        if path.is_symlink() {
            return Err(io::Error::other(format!("{OWN_FILES} is a link")));
        }
        gpu_test_files::write(&path, |file| Ok(serde_json::to_writer_pretty(file, self)?))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Whether `name` is a plain file that gpu-test wrote.
    pub(crate) fn has(&self, name: &str) -> bool {
        let is_file = self.folder.join(name).symlink_metadata().is_ok_and(|found| found.is_file());
        is_file && self.state_of(name).is_some_and(|state| state != State::Changed)
    }

    /// The plain files that gpu-test wrote. Links are not followed, since they may lead anywhere.
    pub(crate) fn list(&self) -> Vec<String> {
        let is_behind_link = |name: &String| {
            let mut parents = Path::new(name).ancestors().skip(1);
            parents
                .any(|parent| parent.file_name().is_some() && self.folder.join(parent).is_symlink())
        };
        let recorded = self.files.keys().filter(|name| !is_behind_link(name));
        recorded.flat_map(|name| self.found_at(name)).filter(|name| self.has(name)).collect()
    }

    /// As [`Self::list`], without the files that another program has changed since.
    pub(crate) fn list_unchanged(&self) -> Vec<String> {
        self.list().into_iter().filter(|name| self.is_unchanged(name)).collect()
    }

    pub(super) fn is_unchanged(&self, name: &str) -> bool {
        let state = self.state_of(name);
        self.has(name)
            && (state == Some(State::Open) || state == State::of(&self.folder.join(name)).ok())
    }

    /// The state of `name`, or of the open folder that it is in.
    pub(super) fn state_of(&self, name: &str) -> Option<State> {
        let mut parents = name.match_indices('/').map(|(end, _)| self.files.get(&name[..end]));
        self.files
            .get(name)
            .or(parents.find(|state| *state == Some(&State::Open)).flatten())
            .copied()
    }

    /// All that is at `name` or below it, other than folders.
    pub(super) fn found_at(&self, name: &str) -> Vec<String> {
        let walk =
            WalkDir::new(self.folder.join(name)).follow_root_links(false).into_iter().flatten();
        let files = walk.filter(|entry| !entry.file_type().is_dir());
        let name_of = |entry: walkdir::DirEntry| {
            let parts = entry.path().strip_prefix(&self.folder).ok()?.iter();
            Some(parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/"))
        };
        files.filter_map(name_of).collect()
    }
}

/// The files of a folder that has results and no record, as release 0.1.0 wrote them.
fn without_record(folder: &Path) -> Vec<String> {
    let results = results_dir::read(folder).ok().or_else(|| results_dir::recover(folder).ok()?);
    let Some(results) = results else { return Vec::new() };
    let mut names = Vec::from(REPORTS);
    names.extend([JOURNAL, MERGED_PARTS]);
    names.extend([COVERAGE_MANIFEST, COVERAGE_FRAGMENTS]);
    let kept = results.suites.iter().filter(|suite| suite.identity.is_some());
    let kept = kept.map(|it| results_dir::saved_coverage(&it.name, it.variant.as_deref()));
    let kept = kept.chain([KEPT_FAILURES, RESUMED_RESULTS].map(String::from));
    let kept = kept.map(|name| format!("{RESUME}/{name}"));
    let reports = match CoverageManifest::read(folder) {
        Ok(Some(manifest)) => Some(manifest.reports().to_vec()),
        _ if results.coverage.is_some() => Some(CoverageReport::value_variants().to_vec()),
        _ if folder.join(COVERAGE_MANIFEST).exists() || !results.parts.is_empty() => {
            Some(Vec::new())
        }
        _ => None,
    };
    if let Some(reports) = &reports {
        names.extend(results_dir::coverage_reports(reports).chain([COVERAGE_DATA]));
    }
    let names = names.into_iter().map(String::from).chain(kept);
    names.filter(|name| folder.join(name).exists()).chain(logs_of(&results, folder)).collect()
}

fn logs_of(results: &Results, folder: &Path) -> Vec<String> {
    let suites =
        results.suites.iter().map(|it| results_dir::log_stem(&it.name, it.variant.as_deref()));
    let stems: Vec<_> = suites.chain([SETUP_LOG.into()]).collect();
    let is_ours = |name: &String| {
        let stem = name.strip_suffix(".log").unwrap_or_default();
        let of_rank = stem.rsplit_once(".rank-").map(|(stem, _)| stem);
        stems.iter().any(|own| own == stem || Some(own.as_str()) == of_rank)
    };
    let entries = folder.join(LOGS).read_dir().into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(is_ours).map(|name| format!("{LOGS}/{name}")).collect()
}
