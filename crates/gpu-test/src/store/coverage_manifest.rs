//! `measured.json`, which a run leaves beside its coverage data so that `merge` can report on that
//! data on another machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use gpu_test_coverage::Settings;
use serde::{Deserialize, Serialize};

use super::ResultsFolder;
use super::results_dir::{self, COVERAGE_MANIFEST};
use crate::base::digest;
use crate::base::error::Result;
use crate::base::paths::with_slashes;
use crate::base::values::CoverageReport;
use crate::repository;
use crate::settings::{CoverageSettings, ReportOptions};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CoverageManifest {
    /// The project's root, as the paths in the data spell it.
    pub(crate) root: String,
    /// Where coverage.py's configuration was looked for, from the root.
    pub(crate) folder: String,
    pub(crate) fail_under: Option<f64>,
    /// Whether there is a threshold, even one that only coverage.py's configuration sets.
    pub(crate) has_threshold: bool,
    /// The files that the tests made, ran and deleted, from the root.
    pub(crate) gone: Vec<String>,
    reports: Option<Vec<CoverageReport>>,
    include: Vec<String>,
    omit: Vec<String>,
    /// The labelled titles of the suites that the data is of. Release 0.1.0 does not list them.
    #[serde(default)]
    pub(crate) suites: Option<Vec<String>>,
    /// The titles of the measured suites that were skipped, not selected, or left to other shards.
    #[serde(default)]
    pub(crate) not_run: Vec<String>,
    /// Whether the command line picked some of the tests.
    #[serde(default)]
    pub(crate) selects_tests: bool,
    /// Whether no Python was measured, so that no data file belongs beside the manifest.
    #[serde(default)]
    pub(crate) has_no_data: bool,
    #[serde(default)]
    pub(crate) warnings: Vec<String>,
    /// What the data lacks.
    #[serde(default)]
    pub(crate) missing: Vec<String>,
    /// The entries of `source` that are no folders, each with whether a process imported it.
    #[serde(default)]
    pub(crate) source_modules: BTreeMap<String, bool>,
    /// The [`Self::exclusions_of`] coverage.py's settings in this run.
    #[serde(default)]
    pub(crate) exclusions: Option<String>,
    #[serde(default)]
    pub(crate) pytest_cov: Vec<PytestCovShare>,
}

/// The threshold of a suite's own pytest-cov, and one shard's data for it. Paths are from the root.
#[derive(Serialize, Deserialize)]
pub(crate) struct PytestCovShare {
    /// The suite's labelled title.
    pub(crate) suite: String,
    pub(crate) fail_under: f64,
    pub(crate) precision: u8,
    /// The folder that pytest-cov reports in.
    pub(crate) folder: String,
    pub(crate) rcfile: Option<String>,
    pub(crate) exclusions: Option<String>,
    /// The copy of the data, from the results folder. `None` if no measured line ran.
    pub(crate) data_file: Option<String>,
    /// The measured files that no longer existed when the tests were over.
    pub(crate) gone: Vec<String>,
}

impl CoverageManifest {
    /// Without `settings`, no suite of the run is measured by gpu-test.
    pub(crate) fn new(settings: Option<&CoverageSettings>) -> Self {
        let root = repository::current_root().to_string_lossy().into();
        let empty = Self { root, suites: Some(Vec::new()), ..Self::default() };
        let Some(settings) = settings else { return empty };
        Self {
            folder: Self::portable_name(&settings.folder),
            fail_under: settings.report.fail_under,
            reports: Some(settings.report.reports.clone()),
            include: settings.report.include.clone(),
            omit: settings.report.omit.clone(),
            ..empty
        }
    }

    /// Whether gpu-test was to measure any suite of the run, as opposed to pytest-cov alone.
    pub(crate) fn has_settings(&self) -> bool {
        self.reports.is_some()
    }

    /// The reports that the run was to write.
    pub(super) fn reports(&self) -> &[CoverageReport] {
        self.reports.as_deref().unwrap_or_default()
    }

    /// A digest of what `settings` leave out of a total, which is the same in any workspace.
    pub(crate) fn exclusions_of(settings: &Settings) -> String {
        let root = repository::current_root();
        let root = root.to_string_lossy();
        digest::short(settings.exclusions.iter().map(|option| option.replace(&*root, "")))
    }

    /// Names `path` as the manifest does: from the root, and the same on every machine.
    pub(crate) fn portable_name(path: &Path) -> String {
        portable(path, &repository::current_root())
    }

    pub(crate) fn portable_names(paths: &[PathBuf]) -> Vec<String> {
        let root = repository::current_root();
        paths.iter().map(|path| portable(path, &root)).collect()
    }

    /// Where the files with these portable names are on this machine.
    pub(crate) fn paths<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<PathBuf> {
        let root = repository::current_root();
        names.into_iter().map(|name| root.join(name)).collect()
    }

    /// Returns `None` if the run in `folder` was not measured.
    pub(crate) fn read(folder: &Path) -> anyhow::Result<Option<Self>> {
        results_dir::check_size(folder, COVERAGE_MANIFEST)?;
        let bytes = match fs::read(folder.join(COVERAGE_MANIFEST)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            outcome => outcome.with_context(|| format!("cannot read {COVERAGE_MANIFEST}"))?,
        };
        serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
            .with_context(|| format!("{COVERAGE_MANIFEST} is damaged"))
    }

    pub(crate) fn write(&self, out: &ResultsFolder) -> Result<()> {
        out.write_json(COVERAGE_MANIFEST, self)
    }

    /// The options that give every report that any manifest asks for, on every file that any of them
    /// reports on.
    pub(crate) fn union<'a>(manifests: impl Iterator<Item = &'a Self>) -> ReportOptions {
        let root = repository::current_root();
        let mut union = ReportOptions::default();
        let mut is_first = true;
        for manifest in manifests {
            let Some(reports) = &manifest.reports else { continue };
            let on_this_machine = |pattern: &String| match pattern.strip_prefix(&manifest.root) {
                Some(rest) if rest.starts_with(['/', '\\']) => format!("{}{rest}", root.display()),
                _ => pattern.clone(),
            };
            let include: Vec<_> = manifest.include.iter().map(on_this_machine).collect();
            let omit: Vec<_> = manifest.omit.iter().map(on_this_machine).collect();
            if std::mem::take(&mut is_first) {
                union.include.clone_from(&include);
                union.omit.clone_from(&omit);
            }
            add_missing(&mut union.reports, reports);
            union.omit.retain(|pattern| omit.contains(pattern));
            // An empty `include` means every file.
            if include.is_empty() || union.include.is_empty() {
                union.include.clear();
            } else {
                add_missing(&mut union.include, &include);
            }
        }
        if is_first {
            union.reports = CoverageReport::DEFAULT.into();
        }
        union
    }
}

fn portable(path: &Path, root: &Path) -> String {
    with_slashes(repository::relative(path, root))
}

fn add_missing<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !all.contains(item) {
            all.push(item.clone());
        }
    }
}
