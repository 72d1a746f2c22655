//! What a run has to draw on, and what one of its suites takes from that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use gpu_test_report::{Results, Status, Suite, Test};
use tempfile::TempDir;

use super::{Surroundings, vetting};
use crate::base::error::{self, Fault, OrFail};
use crate::settings::SuiteSpec;
use crate::store::ResultsFolder;
use crate::store::results_dir::{self, RESUME, RESUMED_RESULTS};

/// An earlier run, with what that had kept from the runs before it. This needs none of their files
/// any more, so their folder may be the new run's.
pub(crate) struct Earlier {
    pub(crate) has_passed: bool,
    results: Results,
    /// A copy of each measured suite's coverage data.
    copies: TempDir,
}

/// An earlier run of a suite, in the same surroundings.
pub(crate) struct EarlierSuite<'a> {
    pub(crate) suite: &'a Suite,
    /// Its coverage data, with the project's root as that spells it.
    pub(crate) coverage: Option<(PathBuf, &'a str)>,
}

impl Earlier {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let run = results_dir::read_or_recover(folder)?;
        if !run.parts.is_empty() {
            bail!("these are merged results, and each part has to resume its own");
        }
        let kept = folder.join(RESUME);
        let mut before = Vec::new();
        if kept.join(RESUMED_RESULTS).exists() {
            before = results_dir::read_file(&kept, RESUMED_RESULTS)?.suites;
        }
        let has_passed = run.status == Status::Passed;
        let mut results = Results::new(Status::Cancelled);
        results.suites = vetting::vet(run, before);

        let copies = tempfile::tempdir().context("cannot create a temporary folder")?;
        // The name comes from a file that anyone may have written.
        for name in results.suites.iter().map(data_name).filter(|it| !it.contains(['/', '\\'])) {
            if results_dir::check_size(&kept, &name).is_ok() {
                let _ = fs::copy(kept.join(&name), copies.path().join(&name));
            }
        }
        Ok(Self { has_passed, results, copies })
    }

    /// Writes all this to `out`, so that it is not lost if the new run is stopped early too.
    pub(crate) fn keep_in(&self, out: &ResultsFolder) -> error::Result<()> {
        out.claim([RESUME])?;
        let folder = out.path().join(RESUME);
        let copy_coverage = || -> io::Result<()> {
            fs::create_dir_all(&folder)?;
            for entry in fs::read_dir(self.copies.path())? {
                let entry = entry?;
                fs::copy(entry.path(), folder.join(entry.file_name()))?;
            }
            Ok(())
        };
        let unwritable = format!("cannot write to {}", folder.display());
        copy_coverage().or_fail_with(Fault::Infrastructure, unwritable)?;
        out.write_json(&format!("{RESUME}/{RESUMED_RESULTS}"), &self.results)
    }

    /// The error says why nothing of the suite can be reused.
    pub(crate) fn suite(
        &self,
        spec: &SuiteSpec,
        now: &Surroundings,
    ) -> Result<EarlierSuite<'_>, String> {
        if !spec.may_resume {
            return Err("it has `resume: false`".into());
        }
        let is_same = |suite: &&Suite| suite.name == spec.name && suite.variant == spec.variant;
        let suite = self.results.suites.iter().find(is_same);
        let suite = suite.ok_or("the earlier run has no results of it that could be compared")?;
        now.check_same_as(suite)?;
        let root = suite.identity.as_ref().and_then(|identity| identity.root.as_deref());
        let coverage = root.map(|root| (self.copies.path().join(data_name(suite)), root));
        if coverage.as_ref().is_some_and(|(data, _)| !data.exists()) {
            return Err("the earlier run's coverage data is missing".into());
        }
        Ok(EarlierSuite { suite, coverage })
    }
}

impl EarlierSuite<'_> {
    pub(crate) fn by_id(&self) -> BTreeMap<String, Test> {
        self.suite.tests.iter().map(|test| (test.id.clone(), test.clone())).collect()
    }

    pub(crate) fn reusable(&self) -> usize {
        self.suite.counts().reused
    }

    /// Fails unless a suite that starts its own processes need not run at all.
    pub(crate) fn check_whole(&self) -> Result<(), String> {
        let Suite { status, tests, expected, .. } = self.suite;
        let why = match tests.iter().find(|test| test.reused.is_none()) {
            _ if *status != Status::Passed || *expected != Some(tests.len()) => {
                "it did not pass".into()
            }
            Some(test) => format!("{} has no pass to reuse", test.id),
            None => return Ok(()),
        };
        Err(format!("a script is reused whole or not at all, and {why}"))
    }
}

fn data_name(suite: &Suite) -> String {
    results_dir::saved_coverage(&suite.name, suite.variant.as_deref())
}
