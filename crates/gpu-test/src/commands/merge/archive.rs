//! Copies each part into the merged folder: its logs, and all that is needed to merge it again.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use clap::ValueEnum;
use gpu_test_report::{MERGED_PARTS, Results, Status, remove_reports, write_atomically};

use super::folders::{ORIGINAL, PLAN_PREFIX, Part};
use crate::base::values::CoverageReport;
use crate::store::results_dir::{
    self, COVERAGE_DATA, COVERAGE_FRAGMENTS, COVERAGE_MANIFEST, JOURNAL, LOGS, RESULTS,
};
use crate::store::{Plan, UploadManifest};

const COPIED: [&str; 7] = [
    RESULTS,
    JOURNAL,
    LOGS,
    COVERAGE_DATA,
    COVERAGE_MANIFEST,
    COVERAGE_FRAGMENTS,
    UploadManifest::FILE_NAME,
];
const MAX_NAME_LENGTH: usize = 80;

/// Removes the reports in `out`, so that none says `passed` if this merge does not finish. What a later
/// merge needs to find its `parts` there stays.
pub(super) fn remove_earlier_reports(parts: &[Part], out: &Path) -> Result<()> {
    let is_part = parts.iter().any(|part| part.is_original && !part.folder.ends_with(ORIGINAL));
    remove_reports(out, if is_part { Some(RESULTS) } else { None })?;
    if !is_part && out.join(MERGED_PARTS).is_dir() {
        let mut results = Results::new(Status::Cancelled);
        results.reason = Some("the merge did not finish".into());
        write_atomically(&out.join(RESULTS), |file| Ok(serde_json::to_writer(file, &results)?))
            .with_context(|| format!("cannot write results to {}", out.display()))?;
    }
    Ok(())
}

/// Copies the parts and the plans to `out`, and points each part's `folder` at its copy. Nothing in
/// `out` is replaced until all of them are copied.
pub(super) fn copy_parts(parts: &mut [Part], plans: &[Plan], out: &Path) -> Result<()> {
    let unwritable = || format!("cannot write results to {}", out.display());
    fs::create_dir_all(out).with_context(unwritable)?;
    let scratch = tempfile::tempdir_in(out).with_context(unwritable)?;
    let staging = scratch.path().join("new");
    let archive = out.join(MERGED_PARTS);
    fs::create_dir(&staging).with_context(unwritable)?;

    let mut taken = HashSet::new();
    for part in parts.iter_mut() {
        let stem = folder_name(part);
        let numbered = (2..=taken.len() + 1).map(|number| format!("{stem}.{number}"));
        let mut names = [stem.clone()].into_iter().chain(numbered);
        let name = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
        fs::create_dir(staging.join(&name)).with_context(unwritable)?;
        for file in COPIED {
            let from = part.folder.join(file);
            copy(&from, &staging.join(&name).join(file))
                .with_context(|| format!("cannot copy {} to {}", from.display(), out.display()))?;
        }
        part.folder = archive.join(name);
    }
    for (index, plan) in plans.iter().enumerate() {
        let path = staging.join(format!("{PLAN_PREFIX}{}.json", index + 1));
        fs::write(path, serde_json::to_vec(plan)?).with_context(unwritable)?;
    }

    // An earlier journal would be recovered over this merge, and earlier coverage uploaded as its own.
    let mut stale = vec![JOURNAL];
    if out.join(COVERAGE_MANIFEST).exists()
        || (archive.exists() && out.join(COVERAGE_DATA).exists())
    {
        stale.extend(results_dir::coverage_reports(CoverageReport::value_variants()));
        stale.extend([COVERAGE_DATA, COVERAGE_MANIFEST]);
    }
    // What is moved into `scratch` is deleted with it.
    let discard = |name: &str| match fs::rename(out.join(name), scratch.path().join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(unwritable),
    };
    discard(MERGED_PARTS)?;
    fs::rename(staging, archive).with_context(unwritable)?;
    stale.into_iter().try_for_each(discard)
}

/// Such as `cuda-unit-1-of-4`.
fn folder_name(part: &Part) -> String {
    if part.is_original {
        return ORIGINAL.into();
    }
    let (labels, shard) =
        match part.results.as_ref().ok().and_then(|results| results.suites.first()) {
            Some(suite) => {
                let labels = [&suite.job, &suite.platform, &suite.device].into_iter().flatten();
                (
                    labels.chain([&suite.name]).cloned().collect::<Vec<_>>().join("-"),
                    suite.shard.as_deref(),
                )
            }
            None => {
                (Path::new(&part.name).file_name().unwrap_or_default().display().to_string(), None)
            }
        };
    let shard = shard.unwrap_or_default().replace('/', " of ");
    let text = format!("{labels:.MAX_NAME_LENGTH$} {shard:.20}");
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "part".into() } else { words.join("-") }
}

/// Copies a file or a folder, if it exists. Links inside a folder are left out, since they may lead to
/// anything on the machine.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        fs::copy(from, to)?;
    } else if from.is_dir() && !from.is_symlink() && !is_inside(to, from) {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            if !entry.file_type()?.is_symlink() {
                copy(&entry.path(), &to.join(entry.file_name()))?;
            }
        }
    }
    Ok(())
}

/// Whether `to` is inside `from`, so that copying the one to the other would never end.
fn is_inside(to: &Path, from: &Path) -> bool {
    let parent = to.parent().and_then(|parent| dunce::canonicalize(parent).ok());
    parent.zip(dunce::canonicalize(from).ok()).is_some_and(|(to, from)| to.starts_with(from))
}
