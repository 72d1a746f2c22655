//! Compares what one suite was to measure with what it left.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use gpu_test_runner::Summary;

use super::Total;
use crate::base::error::{Failure, Fault};
use crate::console::Console;
use crate::settings::{SuiteKind, SuiteSpec};
use crate::store::CoverageManifest;

const NO_DATA_HINT: &str = "give a suite that is not to be measured `coverage: false`";
const UNSEEN_HINT: &str = "set `coverage.source`, so that files count even if they never run; or \
    give a suite that is not to be measured `coverage: false`";

/// A suite that is to be measured.
pub(super) struct MeasuredSuite {
    title: String,
    labelled_title: String,
    kind: SuiteKind,
    pub(super) progress: Progress,
}

pub(super) enum Progress {
    /// The suite has yet to run. If it never does, it was skipped or went to another shard.
    NotRun,
    /// The suite was to run, and did not end.
    Prevented,
    Ended(Box<Summary>),
    /// The suite's results and its data are an earlier run's.
    Reused,
}

impl MeasuredSuite {
    pub(super) fn new(spec: &SuiteSpec, progress: Progress) -> Self {
        let labelled_title = spec.labelled_title.clone();
        Self { title: spec.title.clone(), labelled_title, kind: spec.kind, progress }
    }

    pub(super) fn summary(&self) -> Option<&Summary> {
        match &self.progress {
            Progress::Ended(summary) => Some(summary),
            Progress::NotRun | Progress::Prevented | Progress::Reused => None,
        }
    }

    /// Adds the suite to `manifest`, and what its data lacks to `total`. `has_source` says that files
    /// count even if they never run.
    pub(super) fn account(
        &self,
        has_source: bool,
        total: &mut Total,
        manifest: &mut CoverageManifest,
        console: &Console,
    ) {
        let summary = match &self.progress {
            Progress::NotRun => return manifest.not_run.push(self.title.clone()),
            Progress::Prevented => return total.lacks(self.gap("it did not run")),
            Progress::Ended(summary) => summary,
            Progress::Reused => {
                return manifest.suites.get_or_insert_default().push(self.labelled_title.clone());
            }
        };
        let measured = &summary.measured;
        manifest.suites.get_or_insert_default().push(self.labelled_title.clone());
        for (name, was_imported) in &measured.source_modules {
            *manifest.source_modules.entry(name.clone()).or_default() |= was_imported;
        }
        if let Some(path) = first_deleted(&measured.fragments) {
            total.lacks(self.gap(&format!("its data in {} was deleted", path.display())));
        }
        for reason in &measured.lost {
            total.lacks(self.gap(reason));
        }
        if !measured.lost.is_empty() {
            return;
        }

        // A command may run no Python at all, and a test may call a tool that has its own Python.
        let saw_python = summary.measured_by.is_some() || summary.unmeasured.is_some();
        let unseen = if self.kind.is_command() && !saw_python {
            self.gap("no Python was measured")
        } else if measured.fragments.is_empty() {
            let reason = summary.unmeasured.as_deref().unwrap_or("no process saved any data");
            return total.lacks(self.gap(reason).with_hint(NO_DATA_HINT));
        } else if let Some(problem) = &summary.unmeasured {
            self.gap(problem)
        } else {
            return;
        };
        // With a `source`, a Python that is not measured can only lower the total.
        if total.has_threshold && !has_source {
            total.lacks(unseen.with_hint(UNSEEN_HINT));
        } else {
            total.warn(format!("coverage may be incomplete in {unseen}"), console);
        }
    }

    fn gap(&self, what: &str) -> Failure {
        Failure::new(Fault::Project, format!("suite `{}`: {what}", self.title))
    }
}

/// The first of `fragments`, which share a folder, that is no longer there under any suffix.
fn first_deleted(fragments: &BTreeSet<PathBuf>) -> Option<&PathBuf> {
    let entries = fs::read_dir(fragments.first()?.parent()?).into_iter().flatten().flatten();
    let present: BTreeSet<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    fragments.iter().find(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        present.range(name.clone()..).next().is_none_or(|next| !next.starts_with(&name))
    })
}
