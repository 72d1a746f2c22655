//! Checks what a suite requires of the machine and of its environment.

mod hardware;
mod software;

use gpu_test_probe::packages::Findings;
use indexmap::IndexMap;

pub(crate) use self::hardware::{NOT_FREED, check_hardware, check_health};
pub(crate) use self::software::check_software;
use crate::base::error::{Failure, Result};
use crate::environment::{EnvBuilder, Gpus};
use crate::settings::{EnvSpec, Requirement, ResolvedEnv};
use crate::store::{CardLock, CardLocks};

/// One suite's requirement, with what has been found out about it so far. [`check_hardware`] and
/// [`check_software`] add to it, and [`all_met`] gives the verdict.
pub(crate) struct RequirementCheck<'a> {
    pub(crate) spec: &'a EnvSpec,
    pub(crate) env: ResolvedEnv,
    pub(crate) gpus: Gpus,
    /// This is empty until the packages are checked.
    pub(crate) packages: Findings,
    required: Requirement,
    /// Keeps other waiting jobs off the GPUs for as long as this check is kept.
    locks: Vec<(String, CardLock)>,
    unmet: Vec<Problem>,
}

/// When a check is made.
#[derive(Clone, Copy)]
pub(crate) enum CheckPhase<'a> {
    /// The suite's steps are still to come, and may install a torch that finds its GPUs.
    BeforeSteps,
    AfterSteps,
    /// The suite is about to start, so the check must not rely on an earlier reading of free memory.
    /// If the suite waits for GPUs, it takes its turn.
    BeforeTests(&'a CardLocks),
}

/// Something that is required and missing.
struct Problem {
    /// A sentence, and perhaps further lines of detail.
    text: String,
    hint: Option<&'static str>,
    /// Whether `unmet: skip` applies to it.
    allows_skip: bool,
}

impl<'a> RequirementCheck<'a> {
    /// Begins a check, by finding the GPUs that `env` can see.
    pub(crate) async fn new(
        spec: &'a EnvSpec,
        required: Requirement,
        env: ResolvedEnv,
        builder: &EnvBuilder<'_>,
    ) -> Result<Self> {
        let gpus = builder.gpus(spec, &env).await?;
        let packages = Findings::default();
        Ok(Self { spec, env, gpus, packages, required, locks: Vec::new(), unmet: Vec::new() })
    }

    /// Returns `None` unless something is missing and `unmet: skip` applies to all of it.
    pub(crate) fn skip_reason(&self) -> Option<String> {
        if self.unmet.is_empty() || self.fails() {
            return None;
        }
        Some(self.unmet.iter().map(|problem| problem.text.as_str()).collect::<Vec<_>>().join("\n"))
    }

    pub(crate) fn requires_gpus(&self) -> bool {
        self.required.hardware.count() > 0 || self.required.needs_gpu_to_lease
    }

    fn fails(&self) -> bool {
        self.unmet.iter().any(|problem| !(problem.allows_skip && self.required.skips_if_unmet))
    }
}

/// Fails with one error that lists all that is unmet. A problem that several suites share is listed
/// once.
pub(crate) fn all_met(checks: &[RequirementCheck<'_>]) -> Result<()> {
    let mut suites_by_problem: IndexMap<&str, Vec<String>> = IndexMap::new();
    let mut hint = None;
    for check in checks.iter().filter(|check| check.fails()) {
        for problem in &check.unmet {
            suites_by_problem.entry(&problem.text).or_default().push(check.spec.title());
            hint = hint.or(problem.hint);
        }
    }
    let line = |(text, suites): (&&str, &Vec<String>)| match &suites[..] {
        // `gpu-test check` need not name a suite.
        [no_suite, ..] if no_suite.is_empty() => (*text).to_owned(),
        [suite] => format!("suite `{suite}`: {text}"),
        suites => format!("suites `{}`: {text}", suites.join("`, `")),
    };
    let reason = match &suites_by_problem.iter().map(line).collect::<Vec<_>>()[..] {
        [] => return Ok(()),
        [only] => only.clone(),
        lines => {
            let items = lines.iter().map(|line| format!("- {}", line.replace('\n', "\n  ")));
            let heading = format!("{} requirements are not met", lines.len());
            [heading].into_iter().chain(items).collect::<Vec<_>>().join("\n")
        }
    };
    Err(Failure { hint: hint.map(String::from), ..Failure::usage(reason) })
}
