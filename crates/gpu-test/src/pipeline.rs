//! `gpu-test run`: the suites in order, and then the reports, whatever happened.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;
use gpu_test_ci::Secrets;
use gpu_test_ci::github::Step;
use gpu_test_report::{Journal, Record, Results, Status, Suite};
use gpu_test_runner::Options;

use crate::cancel::Cancel;
use crate::cli::{DEFAULT_OUT, RunArgs};
use crate::console::Console;
use crate::recorder::Recorder;
use crate::suites::{self, Plan};
use crate::{action, hint};

// Exit codes.
const FAILED: u8 = 1;
const MISUSE: u8 = 2;
const INFRASTRUCTURE: u8 = 3;

/// The first thing that went wrong, which decides the run's verdict.
struct Failure {
    code: u8,
    reason: Option<String>,
}

/// Returns the exit code. Arguments that could not be read still get a report.
pub(crate) async fn run(args: Result<RunArgs>) -> u8 {
    let step = Step::detect(|name| std::env::var(name).ok());
    let mut console = Console::new(args.as_ref().is_ok_and(|args| args.verbose));
    let out = args.as_ref().map_or_else(|_| DEFAULT_OUT.into(), |args| args.out.clone());
    let (code, results) = match run_and_report(args, &out, &mut console).await {
        Ok(ended) => ended,
        Err(error) => {
            console.error(&format!("{error:#}"), hint::of(&error));
            let mut results = Results::new(Status::Error);
            results.reason = Some(format!("{error:#}"));
            (if hint::of(&error).is_some() { MISUSE } else { INFRASTRUCTURE }, results)
        }
    };
    if let Some(Err(error)) = step.map(|step| action::publish(&step, &results, &out)) {
        console.warning(&format!("cannot report to GitHub: {error}"));
    }
    console.verdict(&results, &out);
    code
}

async fn run_and_report(
    args: Result<RunArgs>,
    out: &Path,
    console: &mut Console,
) -> Result<(u8, Results)> {
    let (start, cancel) = (Instant::now(), Cancel::listen()?);
    let mut results = Results::new(Status::Cancelled);
    results.commit = commit();
    let plan = args.and_then(|args| {
        let plan = suites::plan(&args)?;
        for (name, _) in &plan.suites {
            let mut suite = Suite::new(name);
            (suite.job, suite.device) = (args.job.clone(), args.device.clone());
            results.suites.push(suite);
        }
        Ok(plan)
    });
    let configured =
        plan.iter().flat_map(|plan| &plan.suites).flat_map(|(_, options)| options.env.clone());
    let secrets = Secrets::in_environment(suites::inherited().into_iter().chain(configured));
    let journal = Journal::create(out, results).map_err(|error| {
        hint::error(format!("{:#}", anyhow::Error::new(error)), "choose another folder with --out")
    })?;

    let mut run = Run { start, out: out.into(), cancel, secrets, journal, console, failure: None };
    match plan {
        Ok(plan) => run.suites(plan).await,
        Err(error) => run.fail(MISUSE, Some(&format!("{error:#}")), hint::of(&error)),
    }

    let (code, status, reason) = match (run.cancel.exit_code(), run.failure) {
        (Some(code), _) => (code, Status::Cancelled, run.cancel.reason()),
        (None, Some(Failure { code: FAILED, reason })) => (FAILED, Status::Failed, reason),
        (None, Some(Failure { code, reason })) => (code, Status::Error, reason),
        (None, None) => (0, Status::Passed, None),
    };
    Ok((code, run.journal.finish(status, reason, start.elapsed().as_secs_f64())?))
}

struct Run<'a> {
    start: Instant,
    out: PathBuf,
    cancel: Cancel,
    secrets: Secrets,
    journal: Journal,
    console: &'a mut Console,
    failure: Option<Failure>,
}

impl Run<'_> {
    async fn suites(&mut self, plan: Plan) {
        for (index, (_, mut options)) in plan.suites.into_iter().enumerate() {
            let left = plan.deadline.map(|deadline| deadline.saturating_sub(self.start.elapsed()));
            let stopped = self
                .failure
                .as_ref()
                .is_some_and(|failure| plan.fail_fast || failure.code != FAILED);
            let (status, reason) = if let Some(reason) = self.cancel.reason() {
                (Status::Cancelled, reason)
            } else if left.is_some_and(|left| left.is_zero()) {
                self.failure.get_or_insert(Failure {
                    code: FAILED,
                    reason: Some("the deadline passed".into()),
                });
                (Status::Failed, "the deadline passed".into())
            } else if stopped {
                (Status::Skipped, "an earlier suite failed".into())
            } else {
                options.deadline = options.deadline.into_iter().chain(left).min();
                self.suite(index, &options).await;
                continue;
            };
            let reason = Some(format!("not run: {reason}"));
            self.journal.record(index, Record::Ended { status, reason, duration: 0.0 });
        }
    }

    async fn suite(&mut self, index: usize, options: &Options) {
        let start = Instant::now();
        self.console.begin(&self.journal.results().suites[index]);
        let mut recorder =
            Recorder::new(index, &self.out, &self.secrets, &mut self.journal, self.console);
        let summary = gpu_test_runner::run(options, self.cancel.clone().wait(), |event| {
            recorder.record(event);
        })
        .await;
        self.console.end(summary.as_ref().ok().and_then(|summary| summary.durations));

        let (code, status, reason, hint, junit) = match summary {
            Ok(summary) => {
                let code = if summary.status == Status::Error { MISUSE } else { FAILED };
                (code, summary.status, summary.reason, summary.hint, summary.junit)
            }
            Err(error) => (
                INFRASTRUCTURE,
                Status::Error,
                Some(format!("{:#}", anyhow::Error::new(error))),
                None,
                None,
            ),
        };
        let reason = reason.map(|reason| self.secrets.mask(&reason).into_owned());
        if matches!(status, Status::Failed | Status::Error) {
            self.fail(code, reason.as_deref(), hint.as_deref());
        }
        self.journal.record(
            index,
            Record::Ended { status, reason, duration: start.elapsed().as_secs_f64() },
        );
        let suite = &self.journal.results().suites[index];
        if let Some(Err(error)) = junit.map(|path| gpu_test_report::write_junit(suite, &path)) {
            self.fail(INFRASTRUCTURE, Some(&format!("{:#}", anyhow::Error::new(error))), None);
        }
    }

    fn fail(&mut self, code: u8, reason: Option<&str>, hint: Option<&str>) {
        let reason = reason.map(|reason| self.secrets.mask(reason).into_owned());
        if let Some(reason) = &reason {
            self.console.error(reason, hint.map(|hint| self.secrets.mask(hint)).as_deref());
        }
        self.failure.get_or_insert(Failure { code, reason });
    }
}

fn commit() -> Option<String> {
    let git =
        Command::new("git").args(["rev-parse", "--verify", "HEAD"]).stdin(Stdio::null()).output();
    let head = git
        .ok()
        .filter(|git| git.status.success())
        .and_then(|git| String::from_utf8(git.stdout).ok());
    head.map(|head| head.trim().to_owned()).or_else(|| std::env::var("GITHUB_SHA").ok())
}
