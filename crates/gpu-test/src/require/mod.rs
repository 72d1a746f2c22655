//! `require`: what a suite needs of the machine and of its environment, and whether it is there.

pub(crate) mod command;
mod flags;
pub(crate) mod hardware;
mod requirement;
mod software;
mod spelling;

use gpu_test_probe::packages::Findings;
use indexmap::IndexMap;

pub(crate) use self::flags::{Flags, VersionFlags};
pub(crate) use self::requirement::Requirement;
pub(crate) use self::software::{Python, Software};
use crate::config::Scope;
use crate::environment::{Builder, Built, Gpus};
use crate::failure::{Failure, Fault};

/// One suite's requirement, with what has been found out about it.
pub(crate) struct Case<'a> {
    suite: Option<&'a str>,
    pub(crate) scope: &'a Scope<'a>,
    pub(crate) built: Built<'a>,
    moment: Moment,
    required: Requirement,
    pub(crate) gpus: Gpus,
    /// Empty until the packages are checked.
    pub(crate) packages: Findings,
    unmet: Vec<Problem>,
}

/// When a case is judged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    BeforeSteps,
    AfterSteps,
}

struct Problem {
    /// A sentence, and perhaps further lines of detail.
    text: String,
    hint: Option<&'static str>,
    /// Whether `unmet: skip` applies to it.
    is_excusable: bool,
}

impl<'a> Case<'a> {
    pub(crate) async fn open(
        suite: Option<&'a str>,
        scope: &'a Scope<'a>,
        built: Built<'a>,
        moment: Moment,
        flags: &Flags,
        builder: &mut Builder<'_>,
    ) -> anyhow::Result<Self> {
        let required = Requirement::read(flags, scope, built.resolver())?;
        let gpus = builder.gpus(scope, &built).await?;
        let (packages, unmet) = Default::default();
        Ok(Self { suite, scope, built, moment, required, gpus, packages, unmet })
    }

    /// Why the suite is skipped, if it is.
    pub(crate) fn skip_reason(&self) -> Option<String> {
        let texts: Vec<_> = self.unmet.iter().map(|problem| problem.text.as_str()).collect();
        (!texts.is_empty() && !self.fails()).then(|| texts.join("\n"))
    }

    fn fails(&self) -> bool {
        self.unmet.iter().any(|problem| !(problem.is_excusable && self.required.skips))
    }
}

/// Fails with all that is unmet, each once however many suites it concerns.
pub(crate) fn all_met(cases: &[Case<'_>]) -> Result<(), Failure> {
    let mut suites_of: IndexMap<&str, Vec<&str>> = IndexMap::new();
    let mut hint = None;
    for case in cases.iter().filter(|case| case.fails()) {
        for problem in &case.unmet {
            suites_of.entry(&problem.text).or_default().extend(case.suite);
            hint = hint.or(problem.hint);
        }
    }
    let line = |(text, suites): (&&str, &Vec<&str>)| match &suites[..] {
        [] => (*text).to_owned(),
        [suite] => format!("suite `{suite}`: {text}"),
        suites => format!("suites `{}`: {text}", suites.join("`, `")),
    };
    let reason = match &suites_of.iter().map(line).collect::<Vec<_>>()[..] {
        [] => return Ok(()),
        [only] => only.clone(),
        lines => {
            let items = lines.iter().map(|line| format!("- {}", line.replace('\n', "\n  ")));
            let heading = format!("{} requirements are not met", lines.len());
            [heading].into_iter().chain(items).collect::<Vec<_>>().join("\n")
        }
    };
    Err(Failure { fault: Fault::Usage, reason, hint: hint.map(String::from) })
}
