//! The default names of artifacts, by which `merge` finds the parts of its workflow run.
//!
//! A name is a prefix, the job's labels, and a hash of all that tells the job apart from others. If
//! that name is taken, a random hash is appended.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use crate::base::digest;
use crate::host;

/// The prefix for an unsharded job, which uploads only if its configuration asks for that.
pub(crate) const RUN_PREFIX: &str = "gpu-test";
/// The prefix for the `paths` of a shard, whose results go in an artifact of their own.
pub(crate) const FILES_PREFIX: &str = "gpu-test.files";
pub(crate) const MERGE_PREFIX: &str = "gpu-test.merged";
const PART_PREFIX: &str = "gpu-test.attempt";
const PROGRESS_PREFIX: &str = "gpu-test.progress";
/// The labels are cut to this, since a downloaded artifact's name becomes a file's name.
const MAX_LABEL_BYTES: usize = 100;
const HASH_DIGITS: usize = 8;

/// The prefix for the results of a shard or a planned job, in one attempt of the workflow run.
pub(crate) fn part_prefix(attempt: u32) -> String {
    format!("{PART_PREFIX}{attempt}")
}

/// All that follows the prefix stays the same when a job is run again.
pub(crate) fn default(prefix: &str, labels: &[String]) -> String {
    let [job, step, matrix] = ["GITHUB_JOB", "GITHUB_ACTION", "INPUT_MATRIX"]
        .map(|name| host::variable(name).unwrap_or_default());
    let hash = digest::short([&job, &step, &matrix].into_iter().chain(labels));

    let labels = [&job].into_iter().chain(labels);
    let words =
        labels.flat_map(|label| label.split(|c: char| !c.is_alphanumeric() && !"._".contains(c)));
    let mut shown: String =
        words.filter(|word| !word.is_empty()).flat_map(|word| ["-", word]).collect();
    shown.truncate(shown.floor_char_boundary(MAX_LABEL_BYTES));
    format!("{prefix}{shown}-{hash:.HASH_DIGITS$}")
}

/// Another name for an artifact whose default name is `taken`.
pub(crate) fn instead_of(taken: &str) -> String {
    format!("{taken}-{}", random_hash())
}

fn random_hash() -> String {
    digest::short([RandomState::new().hash_one(()).to_le_bytes()])[..HASH_DIGITS].into()
}

/// Names the artifacts in which a job saves its progress, and knows those of its other attempts.
pub(crate) struct ProgressNames {
    /// All that follows a prefix in the job's names.
    job: String,
    prefix: String,
    count: Cell<u32>,
}

/// An artifact that a later attempt of its job may resume.
pub(crate) struct Progress<'a> {
    pub(crate) attempt: u32,
    /// Tells apart two jobs with the same labels.
    pub(crate) writer: &'a str,
    /// Counts the saves. A shard's results for `merge` come last.
    pub(crate) number: u32,
}

impl Progress<'_> {
    pub(crate) fn is_part(&self) -> bool {
        self.number == u32::MAX
    }
}

impl ProgressNames {
    pub(crate) fn new(attempt: u32, labels: &[String]) -> Self {
        let prefix = format!("{PROGRESS_PREFIX}{attempt}.{}", random_hash());
        Self { job: default("", labels), prefix, count: Cell::new(0) }
    }

    pub(crate) fn next(&self) -> String {
        self.count.update(|count| count + 1);
        format!("{}.{}{}", self.prefix, self.count.get(), self.job)
    }

    /// Returns `None` for an artifact of another job or kind.
    pub(crate) fn parse<'a>(&self, name: &'a str) -> Option<Progress<'a>> {
        if let Some(Uploader { job, attempt }) = Uploader::of(name) {
            let attempt = attempt.filter(|_| job == self.job)?;
            return Some(Progress { attempt, writer: name, number: u32::MAX });
        }
        let mut fields = name.strip_suffix(&self.job)?.strip_prefix(PROGRESS_PREFIX)?.split('.');
        let attempt = fields.next()?.parse().ok()?;
        Some(Progress { attempt, writer: fields.next()?, number: fields.next()?.parse().ok()? })
    }
}

/// The job that uploaded an artifact of results.
#[derive(Debug, PartialEq)]
pub(crate) struct Uploader<'a> {
    /// The job's labels and hash, which are the same in each attempt.
    pub(crate) job: &'a str,
    /// `None` for an unsharded job, whose artifact's name has no attempt.
    pub(crate) attempt: Option<u32>,
}

impl<'a> Uploader<'a> {
    /// Returns `None` for a merge's artifact, and for one that gpu-test did not name.
    pub(crate) fn of(name: &'a str) -> Option<Self> {
        let shorter = without_hash(name)?;
        let name = if without_hash(shorter).is_some() { shorter } else { name };
        let (prefix, job) =
            name.split_at(RUN_PREFIX.len() + name.strip_prefix(RUN_PREFIX)?.find('-')?);
        let attempt = match prefix {
            RUN_PREFIX => None,
            _ => Some(prefix.strip_prefix(PART_PREFIX)?.parse().ok()?),
        };
        Some(Self { job, attempt })
    }
}

fn without_hash(name: &str) -> Option<&str> {
    let is_hash =
        |text: &str| text.len() == HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once('-').filter(|(_, last)| is_hash(last)).map(|(rest, _)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_known_in_each_attempt_and_no_other_artifact_is_taken_for_results() {
        let labels = ["cuda".to_owned(), "1/4".to_owned()];
        let [first, second, whole, files, merged] =
            [&part_prefix(1), &part_prefix(2), RUN_PREFIX, FILES_PREFIX, MERGE_PREFIX]
                .map(|prefix| default(prefix, &labels));
        let job = Uploader::of(&first).unwrap().job;
        assert_eq!(Uploader::of(&instead_of(&second)), Some(Uploader { job, attempt: Some(2) }));
        assert_eq!(Uploader::of(&whole), Some(Uploader { job, attempt: None }));
        for name in [&files, &merged, "gpu-test-results", "gpu-tests-0123abcd", "wheel-0123abcd"] {
            assert_eq!(Uploader::of(name), None, "{name}");
        }
    }
}
