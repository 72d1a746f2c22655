//! The way through a run: relevance, set-up, and the suites in order.

use std::path::Path;
use std::time::{Duration, Instant};

use gpu_test_report::{Journal, Record, Results, Status};
use gpu_test_runner::Options;
use tokio::time::timeout;

use super::project::Project;
use super::recorder::Recorder;
use crate::cancel::Cancel;
use crate::config::{Scope, Stage};
use crate::console::Console;
use crate::environment::{Builder, Fresh};
use crate::failure::{Failure, Fault};
use crate::log_file::LogFile;
use crate::relevance::{self, Rule};
use crate::setup::{self, Setup};
use crate::{suites, values};

const DEADLINE_PASSED: &str = "the deadline passed";
/// No suite's name starts with `_`.
const SETUP_LOG: &str = "_setup";

pub(super) struct Run<'a> {
    start: Instant,
    out: &'a Path,
    cancel: Cancel,
    journal: Journal,
    console: &'a mut Console,
    /// The suites that have no verdict yet, by their index in the journal.
    pending: Vec<usize>,
    /// The first thing that went wrong, which decides the run's verdict.
    first_failure: Option<(Fault, Option<String>)>,
}

/// What bears on all suites together.
struct Bounds {
    end: Option<Instant>,
    fail_fast: bool,
}

impl Bounds {
    fn left(&self) -> Option<Duration> {
        self.end.map(|end| end.saturating_duration_since(Instant::now()))
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(
        start: Instant,
        out: &'a Path,
        cancel: Cancel,
        journal: Journal,
        console: &'a mut Console,
    ) -> Self {
        let pending = (0..journal.results().suites.len()).collect();
        Self { start, out, cancel, journal, console, pending, first_failure: None }
    }

    /// An error is what kept the remaining suites from running.
    pub(super) async fn all_stages(&mut self, project: &Project) -> Result<(), Failure> {
        let Project { args, config, chosen } = project;
        let builder = Builder::new(&args.setup.environment, self.console)?;
        let whole = config.whole();
        let scopes = chosen.iter().map(|name| config.suite(name)).collect::<Result<Vec<_>, _>>()?;
        for scope in scopes.iter().chain([&whole]) {
            builder.hide_secrets_of(scope, self.console);
        }
        let bounds = self.bounds(project, &builder)?;
        // A mistake in the last suite should not wait for a long build, or hide behind a skip.
        setup::check(&builder, &whole)?;
        let mut rules = Vec::new();
        for (name, scope) in chosen.iter().zip(&scopes) {
            let draft = builder.draft(scope, None)?;
            setup::check(&builder, scope)?;
            suites::options(args, scope, &builder, &draft)?;
            rules.push(Rule::read(name, scope, draft.resolver())?);
        }

        let skips = relevance::skips(&rules, args, &config.path, self.console);
        let skips = async {
            let late = |_| Failure::new(Fault::Project, DEADLINE_PASSED);
            timeout(bounds.left().unwrap_or(Duration::MAX), skips).await.map_err(late)
        };
        for (index, reason) in self.cancel.guard(skips).await?.into_iter().enumerate() {
            if let Some(reason) = reason {
                self.end(index, Status::Skipped, Some(&reason), Duration::ZERO);
            }
        }
        if self.pending.is_empty() {
            return Ok(());
        }

        let mut setup = Setup::new(builder, LogFile::new(self.out, SETUP_LOG), bounds.end)?;
        let outcome = self.set_up_and_test(project, &scopes, &bounds, &mut setup).await;
        setup.end().await;
        outcome
    }

    fn bounds(&self, project: &Project, builder: &Builder<'_>) -> anyhow::Result<Bounds> {
        let whole = project.config.whole();
        let draft = builder.draft(&whole, None)?;
        let resolver = draft.resolver().at(Stage::Final);
        let deadline = resolver.read(whole.pick_top(|it| it.deadline.as_ref()), values::time)?;
        let fail_fast =
            resolver.read(whole.pick_top(|it| it.fail_fast.as_ref()), values::boolean)?;
        Ok(Bounds {
            end: values::limit(project.args.deadline.or(deadline)).map(|limit| self.start + limit),
            fail_fast: project.args.fail_fast || fail_fast.unwrap_or_default(),
        })
    }

    async fn set_up_and_test(
        &mut self,
        project: &Project,
        scopes: &[Scope<'_>],
        bounds: &Bounds,
        setup: &mut Setup<'_>,
    ) -> Result<(), Failure> {
        let (args, console) = (&project.args, &mut *self.console);
        let preparation = async {
            let script = args.setup.setup_script.as_deref();
            setup.before_suites(script, &project.config.whole(), console).await?;
            // Up to the first step that is still to come, all is known now.
            setup.builder.begin_suite();
            let scopes = self.pending.iter().map(|&index| &scopes[index]);
            for scope in scopes.take_while(|scope| scope.steps().is_empty()) {
                let built = setup.builder.build(scope, None, &setup.fresh, console).await?;
                suites::options(args, scope, &setup.builder, &built)?;
            }
            Ok(())
        };
        self.cancel.guard(preparation).await?;

        while let Some(&index) = self.pending.first() {
            let stops = |(fault, _): &(Fault, _)| bounds.fail_fast || *fault != Fault::Project;
            if let Some(reason) = self.cancel.reason() {
                self.leave_out(Status::Cancelled, &format!("not run: {reason}"));
            } else if bounds.left() == Some(Duration::ZERO) {
                self.first_failure.get_or_insert((Fault::Project, Some(DEADLINE_PASSED.into())));
                self.leave_out(Status::Failed, &format!("not run: {DEADLINE_PASSED}"));
            } else if self.first_failure.as_ref().is_some_and(stops) {
                self.leave_out(Status::Skipped, "not run: an earlier suite failed");
            } else {
                let (scope, fresh) = (&scopes[index], Fresh::new()?);
                let preparation = async {
                    setup.builder.begin_suite();
                    let servers = setup.steps(scope, Some(&fresh), self.console).await?;
                    let built = setup.builder.build(scope, None, &fresh, self.console).await?;
                    setup.builder.show(&built, self.console);
                    Ok((suites::options(args, scope, &setup.builder, &built)?, servers))
                };
                let (mut options, servers) = self.cancel.guard(preparation).await?;
                options.deadline = options.deadline.into_iter().chain(bounds.left()).min();
                options.fail_fast = bounds.fail_fast;
                self.suite(index, &options).await;
                setup::end_all(servers).await;
            }
        }
        Ok(())
    }

    async fn suite(&mut self, index: usize, options: &Options) {
        let start = Instant::now();
        self.console.begin(&self.journal.results().suites[index]);
        let mut recorder = Recorder::new(index, self.out, &mut self.journal, self.console);
        let record = |event| recorder.record(event);
        let summary = gpu_test_runner::run(options, self.cancel.clone().wait(), record).await;
        self.console.end(summary.as_ref().ok().and_then(|summary| summary.durations));

        let (fault, status, reason, hint, junit) = match summary {
            Ok(summary) => {
                let fault =
                    if summary.status == Status::Error { Fault::Usage } else { Fault::Project };
                (fault, summary.status, summary.reason, summary.hint, summary.junit)
            }
            Err(error) => {
                let Failure { fault, reason, hint } = Failure::of(Fault::Infrastructure, error);
                (fault, Status::Error, Some(reason), hint, None)
            }
        };
        if matches!(status, Status::Failed | Status::Error) {
            self.fail(fault, reason.as_deref(), hint.as_deref());
        }
        self.end(index, status, reason.as_deref(), start.elapsed());
        let suite = &self.journal.results().suites[index];
        if let Some(Err(error)) = junit.map(|path| gpu_test_report::write_junit(suite, &path)) {
            let failure = Failure::of(Fault::Infrastructure, error);
            self.fail(failure.fault, Some(&failure.reason), None);
        }
    }

    /// Gives the suites that now cannot run the failure, so that no report shows them green.
    pub(super) fn stop(&mut self, failure: &Failure) {
        self.console.end_step();
        if let Some(reason) = self.cancel.reason() {
            return self.leave_out(Status::Cancelled, &format!("not run: {reason}"));
        }
        self.fail(failure.fault, Some(&failure.reason), failure.hint.as_deref());
        self.leave_out(status_of(failure.fault), &failure.reason);
    }

    /// Writes the reports, and returns the exit code with them.
    pub(super) fn finish(self) -> Result<(u8, Results), Failure> {
        let suites = &self.journal.results().suites;
        let (code, status, reason) = match (self.cancel.exit_code(), self.first_failure) {
            (Some(code), _) => (code, Status::Cancelled, self.cancel.reason()),
            (None, Some((fault, reason))) => (fault as u8, status_of(fault), reason),
            (None, None) if suites.iter().all(|suite| suite.status == Status::Skipped) => {
                let reason = suites.first().and_then(|first| first.reason.clone());
                let is_shared = suites.iter().all(|suite| suite.reason == reason);
                (
                    0,
                    Status::Skipped,
                    if is_shared { reason } else { Some("every suite was skipped".into()) },
                )
            }
            (None, None) => (0, Status::Passed, None),
        };
        let results = self.journal.finish(status, reason, self.start.elapsed().as_secs_f64());
        Ok((code, results.map_err(|error| Failure::of(Fault::Infrastructure, error))?))
    }

    fn leave_out(&mut self, status: Status, reason: &str) {
        for index in self.pending.clone() {
            self.end(index, status, Some(reason), Duration::ZERO);
        }
    }

    fn end(&mut self, index: usize, status: Status, reason: Option<&str>, time: Duration) {
        self.pending.retain(|&pending| pending != index);
        let reason = reason.map(|reason| self.console.secrets().mask(reason).into_owned());
        self.journal.record(index, Record::Ended { status, reason, duration: time.as_secs_f64() });
    }

    fn fail(&mut self, fault: Fault, reason: Option<&str>, hint: Option<&str>) {
        if let Some(reason) = reason {
            self.console.error(reason, hint);
        }
        let reason = reason.map(|reason| self.console.secrets().mask(reason).into_owned());
        self.first_failure.get_or_insert((fault, reason));
    }
}

fn status_of(fault: Fault) -> Status {
    if fault == Fault::Project { Status::Failed } else { Status::Error }
}
