//! The plan: what `plan --json` prints, and `run` and `merge` read.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{History, Pin};
use crate::base::error::{Failure, Result};
use crate::base::{text_file, values};
use crate::settings::PlanSource;

/// This is large because a plan may hold a copy of the history.
const MAX_BYTES: u64 = 64 << 20;

/// Only `run` and `matrix` are required, so that a script can write a plan.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    #[serde(default = "current_version")]
    pub(crate) version: u32,
    /// Whether the matrix has any job.
    pub(crate) run: bool,
    /// Why nothing runs.
    pub(crate) reason: Option<String>,
    pub(crate) commit: Option<String>,
    pub(crate) matrix: Matrix,
    #[serde(default)]
    pub(crate) skipped: Vec<SkippedSuite>,
    #[serde(default)]
    pub(crate) history: Pin,
}

/// The jobs, in the shape that GitHub's `strategy.matrix` takes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Matrix {
    pub(crate) include: Vec<PlannedJob>,
}

/// One job. The keys are named as the Action's inputs are.
#[derive(Serialize, Deserialize)]
pub(crate) struct PlannedJob {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) platform: Option<String>,
    pub(crate) suites: String,
    /// Such as `1/4`.
    #[serde(default = "only_shard")]
    pub(crate) shard: String,
}

/// A suite that gets no job.
#[derive(Serialize, Deserialize)]
pub(crate) struct SkippedSuite {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) platform: Option<String>,
    pub(crate) suite: String,
    pub(crate) reason: String,
}

pub(crate) fn current_version() -> u32 {
    1
}

fn only_shard() -> String {
    "1/1".into()
}

impl Plan {
    pub(crate) fn load(source: &PlanSource) -> Result<Self> {
        match source {
            PlanSource::File(path) => Self::read(path),
            PlanSource::Input(text) => {
                Self::parse(text).map_err(|failure| failure.prefixed("input `plan`"))
            }
        }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = text_file::read_up_to(path, MAX_BYTES)?;
        Self::parse(&text).map_err(|failure| failure.prefixed(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        // A workflow may have filled the Action's input from a file, with its byte order mark.
        let text = text.trim_start_matches('\u{feff}');
        let known = current_version();
        if let Some(version) = super::format_version(text).filter(|&version| version != known) {
            let problem = format!("the plan has version {version}, and only {known} is known");
            let hint = "use one release of gpu-test in every job";
            return Err(Failure::usage(problem).with_hint(hint));
        }
        let hint = "give what `gpu-test plan --json` printed, or the plan job's output `plan`";
        let invalid =
            |why: &str| Failure::usage(why).prefixed("this is not a plan").with_hint(hint);
        let plan: Self = serde_json::from_str(text).map_err(|error| invalid(&error.to_string()))?;
        if plan.run == plan.jobs().is_empty() {
            let jobs = if plan.run { "no job" } else { "jobs" };
            return Err(invalid(&format!("`run` is {}, but the matrix has {jobs}", plan.run)));
        }
        for job in plan.jobs() {
            if job.suites().next().is_none() {
                return Err(invalid("a job names no suite"));
            }
            if job.k_of_n().is_none() {
                return Err(invalid(&format!("the shard `{}` is not K/N", job.shard)));
            }
        }
        Ok(plan)
    }

    pub(crate) fn jobs(&self) -> &[PlannedJob] {
        &self.matrix.include
    }

    /// The history that the plan was made with. Fails if this job tests another `commit`.
    pub(crate) async fn history(&self, commit: Option<&str>) -> Result<History> {
        if let Some((planned, tested)) = self.commit.as_deref().zip(commit)
            && planned != tested
        {
            let problem = format!("the plan is for commit {planned}, but this job has {tested}");
            return Err(Failure::usage(problem)
                .with_hint("plan again, with the same commit checked out as here"));
        }
        self.history.load().await
    }
}

impl PlannedJob {
    /// The names of the job's suites, which commas or spaces separate as in the input `suites`.
    pub(crate) fn suites(&self) -> impl Iterator<Item = &str> {
        self.suites.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty())
    }

    /// The job's shard and the number of shards. This is never `None` in a plan that was read.
    pub(crate) fn k_of_n(&self) -> Option<(usize, usize)> {
        values::k_of_n(&self.shard).filter(|&(number, count)| (1..=count).contains(&number))
    }
}

impl fmt::Display for PlannedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.suites, self.shard)?;
        self.platform.iter().try_for_each(|platform| write!(f, " on {platform}"))
    }
}
