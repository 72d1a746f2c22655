//! The settings of one suite. A new key that the runner needs is resolved in [`runner_options`].

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;

use gpu_test_probe::Hardware;
use gpu_test_report::Suite;
use gpu_test_runner::{Isolation, Options, Share, Work};

use super::BUILT_IN;
use super::coverage::CoverageSettings;
use super::env::{EnvSpec, ResolvedEnv};
use super::probe::ProbeSettings;
use super::pytest_args;
use super::requirement::Requirement;
use super::skip::SkipRule;
use super::work::{self, SuiteKind};
use crate::base::error::{Failure, Result};
use crate::base::paths::with_slashes;
use crate::base::values::{self, FailOrSkip, Isolate, Order, Timeout};
use crate::base::{digest, os};
use crate::cli::{RequireFlags, RunArgs};
use crate::config::{Phase, Scope};
use crate::{host, repository};

pub(super) const ADDOPTS: &str = "PYTEST_ADDOPTS";

pub(super) const ONLY_FOR_PYTEST: &str = "the arguments after `--` are only for `pytest` suites";

/// One suite of a run, or one variant of a suite, with all that is known of it before set-up.
pub(crate) struct SuiteSpec {
    pub(crate) name: String,
    /// Such as `backend=gloo,init=file`.
    pub(crate) variant: Option<String>,
    /// The name with the variant, as reports print it.
    pub(crate) title: String,
    /// As `title`, with the labels of the job, the platform and the device.
    pub(crate) labelled_title: String,
    pub(crate) kind: SuiteKind,
    pub(crate) env: EnvSpec,
    pub(crate) skip_rule: SkipRule,
    pub(crate) order: Order,
    /// Whether a resumed run may reuse its passes.
    pub(crate) may_resume: bool,
    /// The settings as far as they can be known before set-up. A value that needs a variable from
    /// set-up is missing here, and there is no interpreter yet.
    pub(crate) before_setup: SuiteSettings,
    pub(super) args: Rc<RunArgs>,
}

/// What a suite runs with, in one particular environment.
pub(crate) struct SuiteSettings {
    /// The pipeline adds what only it knows: the GPUs, the shard, the order and the run's deadline.
    pub(crate) runner: Options,
    pub(crate) requirement: Requirement,
    pub(crate) max_gpus: Option<usize>,
    /// Whether `timeout` is `auto`.
    pub(crate) learns_limits: bool,
    /// `None` if the suite is not measured.
    pub(crate) coverage: Option<CoverageSettings>,
    /// What was asked for, and does not apply to this kind of suite.
    pub(crate) warnings: Vec<String>,
}

impl SuiteSpec {
    /// Reads every key of the suite, so that a mistake in the last suite neither waits for a long
    /// build nor hides behind a skip.
    pub(super) fn new(env: EnvSpec, args: &Rc<RunArgs>) -> Result<Self> {
        let known = env.before_setup()?;
        env.validate_steps()?;
        let before_setup = SuiteSettings::resolve(args, &env, known)?;
        ProbeSettings::resolve(&env, known)?;
        let file = env.resolver(known).strict();
        let skip_rule = SkipRule::for_run(&env.scope, file, &args.selection)?;
        let order = file.parse(env.scope.get(|keys| keys.order), values::choice)?;
        let resume = file.parse(env.scope.get_own(|keys| &keys.resume), values::boolean)?;
        Ok(Self {
            may_resume: resume != Some(false),
            name: env.scope.name.clone(),
            variant: env.scope.variant.clone(),
            title: env.title(),
            labelled_title: result_entry(args, &env.scope).title(),
            kind: SuiteKind::of(&env.scope)?,
            skip_rule,
            order: args.order.or(order).unwrap_or(Order::Collected),
            before_setup,
            args: Rc::clone(args),
            env,
        })
    }

    /// Fails for an option of pytest's that this suite cannot have.
    pub(crate) fn check_arguments(&self) -> Result<()> {
        let options = &self.before_setup.runner;
        if options.work != Work::Pytest {
            return Ok(());
        }
        let variable = self.env.before_setup()?.variables.get(ADDOPTS).unwrap_or_default();
        let words =
            [shell_words::split(&variable).unwrap_or_default(), options.pytest_args.clone()];
        let words = words.concat();
        let has_ranks = self.kind != SuiteKind::Pytest;
        let (problem, hint) = match pytest_args::refusal(&words) {
            _ if has_ranks && pytest_args::starts_debugger(&words) => (
                "a launcher's ranks have no terminal for a debugger".into(),
                "in a rank, wait for one that attaches from outside, such as debugpy",
            ),
            _ if options.terminal.is_none() && pytest_args::starts_debugger(&words) => (
                "--pdb and --trace need a keyboard".into(),
                "give that option after `--`, in a terminal",
            ),
            Some(problem) if !has_ranks => (problem, "drop that option, or run pytest itself"),
            _ => return Ok(()),
        };
        Err(Failure::usage(format!("suite `{}`: {problem}", self.title)).with_hint(hint))
    }

    /// The settings in `env`, which is the suite's environment once its set-up has run.
    pub(crate) fn resolve(&self, env: &ResolvedEnv) -> Result<SuiteSettings> {
        SuiteSettings::resolve(&self.args, &self.env, env)
    }

    /// Fails for a mistake in what the suite runs, such as a missing interpreter or script. `coverage` is
    /// left out: its keys are shared by all suites, and may use what a later suite's steps export.
    pub(crate) fn validate(&self, env: &ResolvedEnv) -> Result<()> {
        runner_options(&self.args, &self.env, env).map(drop)
    }

    /// A digest of all that may make one commit's suite run something else: pytest's arguments from outside
    /// the file, and the files that `script` has matched. `merge` compares it between runs.
    pub(crate) fn invocation(&self, work: &Work, env: &ResolvedEnv) -> String {
        let files = if let Work::Scripts(files) = work { &files[..] } else { &[] };
        let files = files.iter().map(with_slashes);
        let arguments = self.args.pytest_args.iter().chain(&self.args.tests).cloned();
        let only_failed = self.args.only_failed.as_ref().map(|_| "--only-failed".into());
        digest::short(files.chain(arguments).chain(only_failed).chain(env.variables.get(ADDOPTS)))
    }

    /// What the flags make of the set-up.
    pub(crate) fn describe_setup(&self) -> String {
        format!("{:?} {}", self.args.setup.script(), self.args.no_setup)
    }

    pub(crate) fn config_name(&self) -> Option<String> {
        super::history::config_name(&self.args)
    }

    /// The labels of the job and of the device, from `--job` and `--device`.
    pub(crate) fn job_and_device(&self) -> (Option<&str>, Option<&str>) {
        (self.args.job.as_deref(), self.args.device.as_deref())
    }

    /// The requirement alone. It is checked while the rest may not resolve yet, and a suite that it
    /// skips need not have its files.
    pub(crate) fn requirement(&self, env: &ResolvedEnv) -> Result<Requirement> {
        requirement(&self.args, &self.env, env)
    }
}

impl SuiteSettings {
    fn resolve(args: &RunArgs, spec: &EnvSpec, env: &ResolvedEnv) -> Result<Self> {
        let mut runner = runner_options(args, spec, env)?;
        let mut warnings = Vec::new();
        if matches!(runner.work, Work::Shell(_)) {
            warnings = work::keep_own_division(&spec.scope, &mut runner);
        }
        if runner.work != Work::Pytest && !args.pytest_args.is_empty() {
            warnings.push(format!("suite `{}` runs whole: {ONLY_FOR_PYTEST}", spec.title()));
        }
        let requirement = requirement(args, spec, env)?;
        Ok(Self {
            max_gpus: max_gpus(spec, env, &runner, &requirement)?,
            learns_limits: timeout(args, spec, env)? == Some(Timeout::Auto)
                && !pytest_args::starts_debugger(&args.debugger_args),
            coverage: CoverageSettings::resolve(args, spec, env, &runner.directory)?,
            runner,
            warnings,
            requirement,
        })
    }
}

fn runner_options(args: &RunArgs, spec: &EnvSpec, env: &ResolvedEnv) -> Result<Options> {
    let scope = &spec.scope;
    let file = spec.resolver(env);
    let mut runner = Options::new(PathBuf::new(), spec.directory(env)?);
    runner.name = spec.title();
    runner.root = repository::root(spec.workspace()).into();
    work::resolve(scope, file, &mut runner)?;
    runner.pytest_args.extend_from_slice(&args.pytest_args);
    if env.phase == Phase::Final {
        set_interpreter(spec, env, &mut runner)?;
    }
    set_variables(spec, env, &mut runner);
    runner.verbose = args.verbose;

    if let Some(Timeout::Fixed(time)) = timeout(args, spec, env)? {
        runner.timeout = values::limit(Some(time));
    }
    let deadline = file.parse(scope.get_own(|keys| &keys.deadline), values::time)?;
    runner.deadline = values::limit(deadline);
    let retries = file.parse(scope.get(|keys| keys.retries), values::count)?;
    runner.retries = args.retries.or(retries).unwrap_or(0);
    if let Some(patterns) = scope.get(|keys| keys.quarantine) {
        let patterns = patterns.iter().map(|pattern| pattern.value.trim());
        // An empty one would cover the tests outside pytest's root, whose ids begin with `::`.
        let names_something = |pattern: &&str| !pattern.trim_end_matches('/').is_empty();
        runner.quarantine = patterns.filter(names_something).map(String::from).collect();
    }
    let workers = file.parse(scope.get(|keys| keys.workers), values::workers)?;
    runner.workers = args.workers.or(workers);
    let share = file.parse(scope.get(|keys| keys.gpus_per_worker), values::share)?;
    runner.gpus.per_worker = args.gpus_per_worker.or(share);
    let too_few = file.parse(scope.get(|keys| keys.too_few_gpus), values::choice)?;
    runner.gpus.fail_if_too_few = too_few == Some(FailOrSkip::Fail);
    let isolate = file.parse(scope.get(|keys| keys.isolate), values::choice)?;
    runner.isolation = match args.isolate.or(isolate) {
        None | Some(Isolate::None) => Isolation::None,
        Some(Isolate::File) => Isolation::File,
        Some(Isolate::Test) => Isolation::Test,
    };
    runner.fork = file.parse(scope.get(|keys| keys.fork), values::boolean)?.unwrap_or(true);
    if let Some(packages) = scope.get(|keys| keys.preload) {
        runner.preload = file.parse_each(packages, values::package)?;
    }
    runner.max_restarts = file.parse(scope.get(|keys| keys.max_restarts), values::count)?;
    allow_debugger(args, env, &mut runner);
    Ok(runner)
}

fn timeout(args: &RunArgs, spec: &EnvSpec, env: &ResolvedEnv) -> Result<Option<Timeout>> {
    let of_file = spec.resolver(env).parse(spec.scope.get(|keys| keys.timeout), values::timeout)?;
    Ok(args.timeout.or(of_file))
}

/// In CI, a `breakpoint()` that was left in a test must not wait for anyone.
fn allow_debugger(args: &RunArgs, env: &ResolvedEnv, runner: &mut Options) {
    let is_asked_for = pytest_args::starts_debugger(&args.debugger_args);
    runner.terminal = os::terminal().filter(|_| is_asked_for || host::job().is_none());
    if is_asked_for {
        runner.workers = Some(NonZeroUsize::MIN);
        runner.timeout = None;
        runner.deadline = None;
        runner.retries = 0;
    }
    if runner.work == Work::Pytest {
        runner.pytest_args.extend_from_slice(&args.debugger_args);
    } else if !args.debugger_args.is_empty() {
        let own = env.variables.get(ADDOPTS).unwrap_or_default();
        let options = format!("{own} {}", shell_words::join(&args.debugger_args));
        runner.env.push((ADDOPTS.into(), options));
    }
}

/// The suite as the results begin with it: labelled, and not yet run.
pub(super) fn result_entry(args: &RunArgs, scope: &Scope) -> Suite {
    let mut suite = Suite::new(&scope.name);
    suite.variant.clone_from(&scope.variant);
    suite.shard = args.shard.as_ref().map(ToString::to_string);
    suite.job.clone_from(&args.job);
    suite.device.clone_from(&args.device);
    suite.platform.clone_from(&args.setup.environment.platform);
    suite
}

fn requirement(args: &RunArgs, spec: &EnvSpec, env: &ResolvedEnv) -> Result<Requirement> {
    let flags = RequireFlags { versions: args.versions.clone(), ..RequireFlags::default() };
    let mut required = Requirement::resolve(&flags, args.gpus_per_worker, spec, env)?;
    // A failure may well show on a laptop. If its test is skipped there, the run stays red.
    if args.only_failed.is_some() && host::job().is_none() {
        required.hardware = Hardware::default();
    }
    Ok(required)
}

/// A suite's GPUs are chosen before its steps, so this key cannot wait for a variable from set-up.
fn max_gpus(
    spec: &EnvSpec,
    env: &ResolvedEnv,
    runner: &Options,
    requirement: &Requirement,
) -> Result<Option<usize>> {
    let file = spec.resolver(spec.before_setup().unwrap_or(env)).strict();
    let key = spec.scope.get(|keys| keys.max_gpus);
    let Some((key, most)) = key.zip(file.parse(key, values::max_gpus)?) else { return Ok(None) };
    let lease = runner.gpus.per_worker.map_or(0, Share::gpus);
    for (name, needed) in
        [("gpus-per-worker", lease), ("require.gpus", requirement.hardware.count())]
    {
        if needed > most {
            let problem = format!(
                "suite `{}` has `max-gpus: {most}`, but `{name}` is {needed}",
                spec.title()
            );
            let hint = format!("raise `max-gpus` to {needed}, or lower `{name}`");
            return Err(file.error(key, problem).with_hint(hint));
        }
    }
    Ok(Some(most))
}

fn set_interpreter(spec: &EnvSpec, env: &ResolvedEnv, runner: &mut Options) -> Result<()> {
    let python = match spec.interpreter(env) {
        // A shell command may need no Python at all.
        Err(_) if matches!(runner.work, Work::Shell(_)) && !spec.names_python() => return Ok(()),
        python => python?,
    };
    runner.python = python.program;
    runner.python_args = python.args;
    Ok(())
}

/// Gives the runner the difference between `env` and our own variables.
fn set_variables(spec: &EnvSpec, env: &ResolvedEnv, runner: &mut Options) {
    let inherited = &spec.inputs.inherited;
    // A test that reads the job's own `GPU_COUNT` or `TEMP_DIR` must find what it does under plain pytest.
    // `CUDA_HOME` begins as the job's own, and an activation may change it.
    let is_shadowed = |name: &str| {
        let is_unused = !env.declared.contains(name) && !spec.scope.mentions(name);
        let is_inherited = inherited.get(name).is_some_and(|value| !value.is_empty());
        BUILT_IN.contains(&name) && name != "CUDA_HOME" && is_inherited && is_unused
    };
    for (name, value) in env.variables.changes_since(inherited) {
        if runner.work == Work::Pytest && name.to_str().is_some_and(is_shadowed) {
            continue;
        }
        match value {
            Some(value) => runner.unlisted_env.push((name.into(), value.into())),
            None => runner.removed_env.push(name.to_string_lossy().into()),
        }
    }
}
