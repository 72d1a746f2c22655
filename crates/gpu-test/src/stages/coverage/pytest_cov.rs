//! The threshold of the user's own pytest-cov: a shard keeps its data, and `merge` judges all of it.

use gpu_test_coverage::{Combine, Input, Settings};
use gpu_test_env::Environment;
use gpu_test_runner::PytestCov;

use crate::base::error::Result;
use crate::console::Console;
use crate::repository;
use crate::store::results_dir::COVERAGE_FRAGMENTS;
use crate::store::{CoverageManifest, PytestCovShare, ResultsFolder};

/// Copies a shard's data into `out`, before the next pytest overwrites it. `index` is the suite's
/// position in the run.
pub(super) async fn keep(
    threshold: &PytestCov,
    index: usize,
    title: &str,
    variables: &Environment,
    out: &ResultsFolder,
    console: &Console,
) -> Result<PytestCovShare> {
    let mut share = PytestCovShare {
        suite: title.into(),
        fail_under: threshold.fail_under,
        precision: threshold.precision,
        folder: CoverageManifest::portable_name(&threshold.folder),
        rcfile: threshold.rcfile.as_deref().map(CoverageManifest::portable_name),
        exclusions: None,
        data_file: None,
        gone: Vec::new(),
    };
    let Some(data_file) = &threshold.data_file else { return Ok(share) };
    let copy = format!("{COVERAGE_FRAGMENTS}/pytest-cov-{index}");
    let rcfile = threshold.rcfile.as_deref();
    let settings = Settings::read(&threshold.folder, rcfile, |name| variables.get(name))
        .map_err(super::failure)?;
    share.exclusions = Some(CoverageManifest::exclusions_of(&settings));
    let mut copying = Combine::new(settings);
    copying.inputs.push(Input::new(data_file));
    out.claim([COVERAGE_FRAGMENTS])?;
    copying.output = Some(repository::workspace()?.join(out.path()).join(&copy));
    copying.keep = true;
    share.gone = CoverageManifest::portable_names(&super::combine(copying, console).await?.absent);
    share.data_file = Some(copy);
    Ok(share)
}
