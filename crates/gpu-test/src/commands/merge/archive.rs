//! Copies each part into the merged folder: its logs, and all that is needed to merge it again.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use gpu_test_files::TEMPORARY_PREFIX;
use gpu_test_report::{MERGED_PARTS, REPORTS, Results, Status};

use super::folders::{ORIGINAL, PLAN_PREFIX, PROBLEMS, Part};
use crate::base::error::{Fault, OrFail, Result};
use crate::store::results_dir::{
    self, COVERAGE_DATA, COVERAGE_FRAGMENTS, COVERAGE_MANIFEST, JOURNAL, LOGS, RESULTS,
};
use crate::store::{OwnFiles, Plan, ResultsFolder};

/// Of a part's own files, these are copied, besides its results or its journal.
const COPIED: [&str; 4] = [LOGS, COVERAGE_DATA, COVERAGE_MANIFEST, COVERAGE_FRAGMENTS];
const MAX_NAME_LENGTH: usize = 80;

/// Removes the reports in `out`, so that none says `passed` if this merge does not finish. What a later
/// merge needs to find its `parts` there stays.
pub(super) fn take_over(parts: &[Part], out: &ResultsFolder) -> Result<()> {
    let is_part = parts.iter().any(|part| part.is_original && !part.folder.ends_with(ORIGINAL));
    out.remove(REPORTS.into_iter().filter(|&name| !is_part || name != RESULTS))?;
    if !is_part && out.path().join(MERGED_PARTS).is_dir() && out.check([RESULTS]).is_ok() {
        mark_unfinished(out)?;
    }
    out.check(REPORTS.into_iter().chain([JOURNAL, MERGED_PARTS]))
}

fn mark_unfinished(out: &ResultsFolder) -> Result<()> {
    let mut results = Results::new(Status::Cancelled);
    results.reason = Some("the merge did not finish".into());
    out.write_json(RESULTS, &results)
}

fn unwritable(out: &ResultsFolder) -> String {
    format!("cannot write results to {}", out.path().display())
}

/// Copies the parts, the plans and the `problems` in finding them to `out`, and points each part's
/// `folder` at its copy. Nothing in `out` is replaced until all of them are copied.
pub(super) fn copy_parts(
    parts: &mut [Part],
    plans: &[Plan],
    problems: &[String],
    out: &ResultsFolder,
) -> Result<()> {
    let scratch = tempfile::TempDir::with_prefix_in(TEMPORARY_PREFIX, out.path());
    let scratch = scratch.or_fail_with(Fault::Infrastructure, unwritable(out))?;
    let staging = scratch.path().join("new");
    let archive = out.path().join(MERGED_PARTS);
    let names = stage(parts, plans, problems, &staging)
        .or_fail_with(Fault::Infrastructure, unwritable(out))?;
    for (part, name) in parts.iter_mut().zip(names) {
        part.folder = archive.join(name);
    }

    // What is moved into `scratch` is deleted with it.
    match fs::rename(&archive, scratch.path().join("old")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        moved => moved.or_fail_with(Fault::Infrastructure, unwritable(out))?,
    }
    out.claim([MERGED_PARTS])?;
    fs::rename(staging, archive).or_fail_with(Fault::Infrastructure, unwritable(out))?;
    mark_unfinished(out)?;
    out.remove([JOURNAL])?;
    out.remove_earlier()
}

/// Returns the name of each part's copy in `staging`.
fn stage(
    parts: &[Part],
    plans: &[Plan],
    problems: &[String],
    staging: &Path,
) -> anyhow::Result<Vec<String>> {
    fs::create_dir(staging)?;
    let mut taken = HashSet::new();
    let mut chosen = Vec::new();
    for part in parts {
        let stem = folder_name(part);
        let numbered = (2..=taken.len() + 1).map(|number| format!("{stem}.{number}"));
        let mut names = [stem.clone()].into_iter().chain(numbered);
        let name = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
        copy(&part.folder, &staging.join(&name))?;
        chosen.push(name);
    }
    for (index, plan) in plans.iter().enumerate() {
        let path = staging.join(format!("{PLAN_PREFIX}{}.json", index + 1));
        fs::write(path, serde_json::to_vec(plan)?)?;
    }
    if !problems.is_empty() {
        fs::write(staging.join(PROBLEMS), serde_json::to_vec(problems)?)?;
    }
    Ok(chosen)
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

/// A file that is too large to be read is left out. The part is refused for it, now and in a later merge.
fn copy(part: &Path, to: &Path) -> anyhow::Result<()> {
    // Where each file is a link, as after `cp -rs`, the part is the folder that they lead to.
    let results = dunce::canonicalize(part.join(RESULTS)).ok().filter(|it| it.ends_with(RESULTS));
    let part = results.as_deref().and_then(Path::parent).unwrap_or(part);
    let mut names = OwnFiles::read(part).list();
    names.retain(|name| COPIED.iter().any(|wanted| Path::new(name).starts_with(wanted)));
    let results = [RESULTS, JOURNAL].into_iter().filter(|name| part.join(name).is_file());
    names.extend(results.map(String::from));
    fs::create_dir(to)?;
    for name in names.iter().filter(|name| results_dir::check_size(part, name).is_ok()) {
        let (from, to) = (part.join(name), to.join(name));
        fs::create_dir_all(to.parent().unwrap_or(&to))?;
        fs::copy(&from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    }
    Ok(())
}
