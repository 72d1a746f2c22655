//! Runs the set-up script and the `setup` steps.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use gpu_test_ci::declared_secrets;
use gpu_test_env::{Background, Environment, Error, Exports, Step};
use gpu_test_report::{elapsed, one_line};

use crate::base::error::{Failure, Fault, Result};
use crate::console::Console;
use crate::context::Context;
use crate::environment::{EnvBuilder, TempResources, put_python_on_path};
use crate::host;
use crate::settings::{EnvSpec, ResolvedEnv, StepSettings};
use crate::store::LogFile;

/// How many of a failed step's last lines the reports show. The log has them all.
const REPORTED_LINES: usize = 25;
const MAX_LINE_LENGTH: usize = 300;
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// What lasts as long as one suite does, or as long as the whole run for the shared steps.
pub(crate) struct StepResources {
    pub(crate) temp: TempResources,
    /// The processes that the steps have left running, such as a server for the tests.
    servers: RefCell<Vec<Background>>,
}

impl StepResources {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { temp: TempResources::new()?, servers: RefCell::default() })
    }

    /// Asks the servers to stop, and waits for them. Dropping the resources would just kill them.
    pub(crate) async fn stop_servers(&self) {
        join_all(self.servers.take().into_iter().map(Background::end)).await;
    }
}

/// Runs steps, and writes their output to one log. What they export goes to the [`EnvBuilder`].
pub(crate) struct StepRunner<'a> {
    context: &'a Context,
    builder: &'a EnvBuilder<'a>,
    log: RefCell<LogFile<'a>>,
}

impl<'a> StepRunner<'a> {
    pub(crate) fn new(context: &'a Context, builder: &'a EnvBuilder<'a>, log: LogFile<'a>) -> Self {
        Self { context, builder, log: RefCell::new(log) }
    }

    /// Begins the set-up of a run: makes git trust the workspace, and runs `--setup-script` outside conda.
    pub(crate) async fn begin(
        &self,
        script: Option<&str>,
        whole: &EnvSpec,
        resources: &StepResources,
    ) -> Result<()> {
        let Self { context, builder, .. } = self;
        context.cancellable(builder.trust_workspace(&resources.temp).map(Ok)).await?;
        let Some(script) = script else { return Ok(()) };
        let settings = StepSettings::for_script(script, whole.workspace())?;
        let env = context.bounded(builder.build_for_script(whole, &resources.temp)).await?;
        let exports = Box::pin(self.run_with_retries(settings, &env, resources)).await?;
        builder.add_script_exports(whole, &env, exports);
        Ok(())
    }

    /// Runs a suite's own steps, or for the whole run the steps that come before all suites.
    pub(crate) async fn run_steps(&self, spec: &EnvSpec, resources: &StepResources) -> Result<()> {
        let Self { context, builder, .. } = self;
        for step in spec.steps() {
            let mut env = context.bounded(builder.build(spec, Some(step), &resources.temp)).await?;
            put_python_on_path(spec, &mut env, &resources.temp)?;
            // A step heeds the deadline and signals itself, so that its processes can clean up.
            let running = self.run_with_retries(step.resolve(&env)?, &env, resources);
            builder.add_exports(spec, step, Box::pin(running).await?);
        }
        if spec.has_steps() {
            builder.forget_installed();
        }
        Ok(())
    }

    async fn run_with_retries(
        &self,
        StepSettings { title, mut step, mut retries }: StepSettings,
        env: &ResolvedEnv,
        resources: &StepResources,
    ) -> Result<Exports> {
        self.builder.show(env);
        let Context { console, deadline, .. } = self.context;
        let title = one_line(&console.mask(&title), MAX_LINE_LENGTH);
        let own_limit = step.deadline;
        let mut pause = Duration::from_secs(1);
        loop {
            step.deadline = deadline.cap(own_limit);
            let (outcome, last_lines) = self.run_once(&title, &step, &env.variables).await;
            let error = match outcome {
                Ok((exports, server)) => {
                    resources.servers.borrow_mut().push(server);
                    publish_exports(&exports, console);
                    return Ok(exports);
                }
                Err(error) => error,
            };
            self.context.cancel.check()?;
            let fault = match error {
                Error::NoShell(_) => Fault::Usage,
                Error::Io { .. } => Fault::Infrastructure,
                _ => Fault::Project,
            };
            let why = match error {
                Error::TimedOut(_) if deadline.has_passed() => "the run's deadline passed".into(),
                error => Failure::of(fault, error).reason,
            };
            let problem = format!("set-up step `{title}` failed: {why}");
            self.log.borrow_mut().write(&console.mask(&problem));
            if retries == 0 || fault == Fault::Usage || deadline.is_within(pause) {
                let lines: Vec<_> = [problem].into_iter().chain(last_lines).collect();
                return Err(Failure::new(fault, lines.join("\n")));
            }
            console
                .warning(&format!("{problem}; trying again in {}", elapsed(pause.as_secs_f64())));
            self.context.cancellable(tokio::time::sleep(pause).map(Ok)).await?;
            retries -= 1;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Also returns the last lines that the step printed.
    async fn run_once(
        &self,
        title: &str,
        step: &Step,
        variables: &Environment,
    ) -> (Result<(Exports, Background), Error>, VecDeque<String>) {
        let console = &self.context.console;
        let name = format!("Set-up: {title}");
        let _lap = console.time(&name);
        console.begin_step(&name);
        self.log.borrow_mut().write(&format!("$ {title}"));
        let mut last_lines = VecDeque::new();
        let on_line = |line: &str| {
            for secret in declared_secrets(line) {
                console.add_secret_for_job(&secret);
            }
            let line = console.mask(line);
            console.line(&line);
            self.log.borrow_mut().write(&line);
            last_lines.push_back(one_line(&line, MAX_LINE_LENGTH));
            if last_lines.len() > REPORTED_LINES {
                last_lines.pop_front();
            }
        };
        let cancelled = self.context.cancel.clone().wait().map(drop);
        let outcome = step.run_until(cancelled, variables, on_line).await;
        console.end_step();
        (outcome, last_lines)
    }
}

/// Masks the secrets among a step's exports. On GitHub, also passes the exports on to the workflow's
/// later steps, as if the step had been one of them.
fn publish_exports(exports: &Exports, console: &Console) {
    console.add_secrets_in(exports.variables.iter().map(|(name, value)| (name, value)));
    let Some(step) = host::step() else { return };
    let variables =
        exports.variables.iter().try_for_each(|(name, value)| step.set_variable(name, value));
    if let Err(error) =
        variables.and_then(|()| exports.paths.iter().try_for_each(|path| step.add_path(path)))
    {
        console.warning(&format!("cannot hand a step's exports to the workflow: {error}"));
    }
}
