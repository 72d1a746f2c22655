//! The settings of `gpu-test run` that apply to all suites together.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use gpu_test_env::Environment;
use gpu_test_report::Suite;
use gpu_test_runner::Shard;

use super::cache::CacheSettings;
use super::env::EnvSpec;
use super::history::config_name;
use super::history::{HistoryLocation, PlanSource};
use super::narrowing::{self, NamedTest, Narrowing};
use super::skip::{RepoPaths, SkipSettings};
use super::suite::{ADDOPTS, ONLY_FOR_PYTEST, SuiteSpec, result_entry};
use super::{pytest_args, suite_names};
use crate::base::error::{Failure, Result};
use crate::base::{digest, values};
use crate::cli::RunArgs;
use crate::config::{Scope, WorkKey};
use crate::console::Console;
use crate::{host, repository};

/// A run whose suites are chosen, but whose values are not yet read.
///
/// Resolving has three steps: [`Self::new`], [`Self::environments`] and [`RunSettings::resolve`].
/// They are apart so that a run which stops at a mistake still does what it can. After the first,
/// its report can name the suites; after the second, it can upload that report.
pub(crate) struct RunSpec {
    args: Rc<RunArgs>,
    config: Scope,
    /// Each variant of each chosen suite, in the order that they run.
    suites: Vec<Scope>,
    narrowing: Rc<Narrowing>,
    /// Tells this job's artifacts from those of others.
    labels: Vec<String>,
    pub(crate) history: HistoryLocation,
}

/// The environments of the whole run, and of each suite in order.
pub(crate) struct RunEnvironments {
    pub(crate) whole: EnvSpec,
    suites: Vec<EnvSpec>,
}

/// Everything that a run goes by.
#[allow(clippy::struct_excessive_bools, reason = "each is a setting of its own")]
pub(crate) struct RunSettings {
    /// The results folder.
    pub(crate) out: PathBuf,
    /// The environment and the steps that come before all suites.
    pub(crate) env: EnvSpec,
    pub(crate) setup_script: Option<String>,
    pub(crate) caches: Vec<CacheSettings>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) fail_fast: bool,
    pub(crate) concurrent_suites: bool,
    /// The labels by which a later attempt of this CI job finds its progress, if `resume` is on.
    pub(crate) resume_labels: Option<Vec<String>>,
    pub(crate) narrowing: Rc<Narrowing>,
    /// Whether flags choose among the file's suites.
    pub(crate) suites_are_chosen: bool,
    /// Whether `-i` is one of those.
    pub(crate) suites_are_included: bool,
    pub(crate) skipping: SkipSettings,
    pub(crate) shard: Option<Shard>,
    pub(crate) plan: Option<PlanSource>,
    /// In the order that they run, which is also their order in the results.
    pub(crate) suites: Vec<SuiteSpec>,
}

impl RunSpec {
    /// `failed` has the suites that `--only-failed` names, if that is given.
    pub(crate) fn new(
        mut args: RunArgs,
        config: Scope,
        failed: Option<Vec<Suite>>,
    ) -> Result<Self> {
        let labels = artifact_labels(&args);
        narrowing::take_tests_from_suite_lists(&mut args, &config);
        args.debugger_args = pytest_args::take_debugger(&mut args.pytest_args);
        args.setup.environment.skips_steps = args.no_setup;
        let suites = suite_names::choose(&config, &args.selection)?;
        let narrowing = match failed {
            Some(failed) => Narrowing::Failed(failed),
            None if args.tests.is_empty() => Narrowing::None,
            None => {
                let workspace = repository::workspace()?;
                Narrowing::Named(
                    args.tests.iter().map(|it| NamedTest::new(it, &workspace)).collect(),
                )
            }
        };
        if args.is_planned() && suites.iter().any(|it| is_narrowed(it, &args, &config, &suites)) {
            return Err(Failure::usage("a job of a plan has to run its suites whole")
                .with_hint("name no single test or variant, or leave out --plan"));
        }
        let takes_none =
            |scope: &Scope| matches!(scope.work(), Ok(WorkKey::Script(_) | WorkKey::Run(_)));
        if let Some(first) = args.pytest_args.first()
            && !(suites.is_empty() || args.is_planned())
            && suites.iter().all(takes_none)
        {
            let option = first.split('=').next().unwrap_or_default();
            let problem = format!("no chosen suite can use `{option}`: {ONLY_FOR_PYTEST}");
            let hint = "put them in a `script` suite's `args`, or in a `run` suite's command";
            return Err(Failure::usage(problem).with_hint(hint));
        }
        let history = HistoryLocation::resolve(&args.history, &config)?;
        Ok(Self {
            args: Rc::new(args),
            config,
            suites,
            narrowing: narrowing.into(),
            labels,
            history,
        })
    }

    /// The results folder and the history's file, which earlier runs may have left in the tree.
    pub(crate) fn own_files(&self) -> Vec<&Path> {
        let mut files = vec![self.args.out.as_path()];
        files.extend(
            [&self.args.resume, &self.args.only_failed].into_iter().flatten().map(PathBuf::as_path),
        );
        if let HistoryLocation::File(path) = &self.history {
            files.push(path);
        }
        files
    }

    /// Whether this job is only a part of a run: one of several shards, or a job of a plan. If so,
    /// `merge` is to judge the whole and upload it.
    pub(crate) fn is_part(&self) -> bool {
        self.args.is_planned() || self.args.shard.as_ref().is_some_and(|shard| shard.count() > 1)
    }

    /// Whether the run is added to the history. A shard that did so would change how the shards that
    /// start later divide the tests, so that is left to `merge`.
    pub(crate) fn records_history(&self) -> bool {
        self.args.shard.is_none()
    }

    /// `--base`.
    pub(crate) fn base(&self) -> Option<&str> {
        self.args.base.as_deref()
    }

    /// The names of all suites in the file, chosen or not.
    pub(crate) fn all_suite_names(&self) -> Vec<&str> {
        self.config.suite_names()
    }

    /// The chosen suites as the results begin with them: labelled, and not yet run. `tree_is_clean`
    /// says that the files are those of the commit.
    pub(crate) fn result_entries(&self, tree_is_clean: bool) -> impl Iterator<Item = Suite> {
        let inherited = host::variable(ADDOPTS).unwrap_or_default();
        let given = self.args.pytest_args.iter().map(String::as_str);
        let words = inherited.split_whitespace().chain(given);
        let may_select = pytest_args::may_select(words.clone());
        let filters_warnings = words
            .clone()
            .any(|word| word.starts_with("-W") || word.starts_with("--pythonwarnings"));
        let request = request(&self.args, words.clone());
        let arguments_digest = (may_select || filters_warnings).then(|| digest::brief(words));
        let is_whole = matches!(*self.narrowing, Narrowing::None) && !self.args.no_setup;
        let config = config_name(&self.args);
        self.suites.iter().map(move |scope| {
            let mut suite = result_entry(&self.args, scope);
            suite.as_committed = tree_is_clean && is_whole && !may_select;
            suite.has_clean_tree = tree_is_clean && is_whole;
            suite.is_narrowed = is_narrowed(scope, &self.args, &self.config, &self.suites);
            suite.config.clone_from(&config);
            suite.request.clone_from(&request);
            suite.arguments_digest.clone_from(&arguments_digest);
            suite
        })
    }

    /// Also has `console` mask the secrets that the environments define. `inherited` holds the
    /// variables of this process.
    pub(crate) fn environments(
        &self,
        inherited: Environment,
        console: &Console,
    ) -> Result<RunEnvironments> {
        let flags = &self.args.setup.environment;
        let whole = EnvSpec::new(flags, self.config.clone(), inherited, console)?;
        let suites = self.suites.iter().map(|scope| whole.for_scope(scope.clone(), console));
        Ok(RunEnvironments { suites: suites.collect(), whole })
    }
}

/// A digest of what `args` and pytest's `words` ask for beyond the file, if that may bear on an outcome.
fn request<'a>(args: &RunArgs, words: impl Iterator<Item = &'a str>) -> Option<String> {
    let describe = |args: &RunArgs| {
        let RunArgs {
            tests, no_setup, timeout, retries, workers, gpus_per_worker, isolate, ..
        } = args;
        let (env, versions) = (&args.setup.environment, &args.versions);
        let work = (tests, args.only_failed.is_some(), no_setup, args.setup.script());
        let running =
            (timeout, retries, workers, gpus_per_worker, isolate, args.order, args.coverage);
        let python = (&env.python, &env.venv, &env.conda, &versions.torch_ver, &versions.cuda_ver);
        format!("{work:?} {running:?} {python:?}")
    };
    let (flags, words) = (describe(args), pytest_args::significant(words));
    let is_plain = words.is_empty() && flags == describe(&RunArgs::plain());
    (!is_plain).then(|| digest::brief([flags, words.join("\0")]))
}

/// Whether `args` choose single tests, or `chosen` lacks a variant of `suite`.
fn is_narrowed(suite: &Scope, args: &RunArgs, config: &Scope, chosen: &[Scope]) -> bool {
    let all = config.suite(&suite.name).and_then(|suite| suite.variants());
    let chosen = chosen.iter().filter(|other| other.name == suite.name);
    !args.tests.is_empty()
        || args.only_failed.is_some()
        || all.is_ok_and(|all| chosen.count() < all.len())
}

impl RunEnvironments {
    /// Notes in `entries` that `--env-json` or `--env-file` has set variables. A run with others is then no
    /// re-run of this one, and a pass vouches for no whole suite if they may select among the tests.
    pub(crate) fn describe_overrides(&self, entries: &mut [Suite], console: &Console) {
        let json = &self.whole.inputs.json;
        let overrides: BTreeMap<_, _> = json.iter().collect();
        if overrides.is_empty() {
            return;
        }
        // Even a long masked value counts, since it may be a setting, as in `MODEL_KEY`.
        let describe = |(name, value): (&String, &String)| {
            let digits = digest::of_short_secret(value, &console.mask(value));
            format!("{name}={}", digits.unwrap_or_else(|| digest::brief([value])))
        };
        let digest = digest::brief(overrides.into_iter().map(describe));
        let may_select = json
            .get(ADDOPTS)
            .is_some_and(|options| pytest_args::may_select(options.split_whitespace()));
        for entry in entries {
            entry.request.get_or_insert_default().push_str(&digest);
            entry.as_committed &= !may_select;
        }
    }
}

impl RunSettings {
    /// Reads every key of the run and of its suites, and fails for the first mistake.
    pub(crate) fn resolve(spec: &RunSpec, environments: RunEnvironments) -> Result<Self> {
        let RunEnvironments { whole: env, suites } = environments;
        let args = &spec.args;
        let file = env.resolver(env.before_setup()?).strict();
        let deadline = file.parse(env.scope.get_top(|keys| &keys.deadline), values::time)?;
        let fail_fast = file.parse(env.scope.get_top(|keys| &keys.fail_fast), values::boolean)?;
        let concurrent =
            file.parse(env.scope.get_top(|keys| &keys.concurrent_suites), values::boolean)?;
        let resume = file.parse(env.scope.get_top(|keys| &keys.resume), values::boolean)?;
        env.validate_steps()?;

        let caches = if args.no_setup { Vec::new() } else { CacheSettings::from_file(&env)? };
        let is_debugged = pytest_args::starts_debugger(&args.debugger_args);
        let is_narrowed = !matches!(*spec.narrowing, Narrowing::None);
        let suites = suites.into_iter().map(|env| SuiteSpec::new(env, args));

        let mut settings_files = vec![&*env.scope.path];
        settings_files.extend(args.setup.script().map(Path::new));
        settings_files.extend(args.setup.environment.env_file.iter().map(PathBuf::as_path));
        Ok(Self {
            out: args.out.clone(),
            caches,
            deadline: values::limit(args.deadline.or(deadline)).filter(|_| !is_debugged),
            fail_fast: args.fail_fast || fail_fast == Some(true),
            concurrent_suites: concurrent == Some(true) && !is_debugged,
            resume_labels: (resume == Some(true) && args.only_failed.is_none())
                .then(|| spec.labels.clone()),
            narrowing: Rc::clone(&spec.narrowing),
            suites_are_chosen: args.selection.chooses(),
            suites_are_included: !args.selection.include.is_empty(),
            skipping: SkipSettings {
                base: args.base.clone(),
                suites_are_named: is_narrowed
                    || args.is_planned()
                    || !args.selection.include.is_empty(),
                paths: RepoPaths::in_clone(&settings_files, Some(&args.out)),
            },
            shard: args.shard.clone(),
            plan: PlanSource::new(args.plan.as_ref(), args.plan_text.as_ref()),
            suites: suites.collect::<Result<_>>()?,
            setup_script: args.setup.script().filter(|_| !args.no_setup).map(String::from),
            env,
        })
    }

    /// Whether only some tests of the suites are asked for, by name or as an earlier run's failures.
    pub(crate) fn is_narrowed(&self) -> bool {
        !matches!(*self.narrowing, Narrowing::None)
    }
}

/// The labels of the artifact in which a shard or a planned job hands its results to `merge`, or
/// `None` for any other job. They come from the flags alone, since a job whose checkout failed has
/// to report too.
pub(crate) fn shard_artifact_labels(args: &RunArgs) -> Option<Vec<String>> {
    Some(artifact_labels(args)).filter(|_| args.shard.is_some() || args.is_planned())
}

fn artifact_labels(args: &RunArgs) -> Vec<String> {
    let labels = [&args.job, &args.setup.environment.platform, &args.device].into_iter().flatten();
    let mut labels: Vec<_> = labels.chain(&args.selection.include).cloned().collect();
    // The job's label is made of the matrix's values, which often include the other labels.
    let job = args.job.as_deref().unwrap_or_default();
    labels.retain(|label| label == job || !job.split([',', ' ']).any(|word| word == label));
    labels
        .extend(args.shard.as_ref().map(|shard| format!("{}of{}", shard.number(), shard.count())));
    labels
}

/// The option after `--` with which pytest runs no test, such as `--collect-only`.
pub(crate) fn informing_option(args: &RunArgs) -> Option<&str> {
    pytest_args::informing(&args.pytest_args)
}
