//! Every key of the file. The comments on keys are the descriptions in the schema and the manual.

use std::rc::Rc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::Value;
use super::coverage::CoverageKeys;
use super::schema::{choice, count, entries_without, one_of, switch};
use super::shapes::{List, Shorthand};
use super::uploads::Uploads;
use crate::base::values::{FailOrSkip, Isolate, Order, ShardBy};

pub(crate) type Variables = IndexMap<String, Value>;

/// Gives each struct the shared keys as well as its own, and a [`Level`] that shows the shared ones.
/// `#[serde(flatten)]` would lose line numbers, let unknown keys pass and read `1.10` as 1.1.
macro_rules! levels {
    (shared $shared:tt $($(#[$doc:meta])* $name:ident $own:tt)+) => {
        levels!(@view $shared);
        $(levels!(@struct $(#[$doc])* $name $own $shared);)+
    };
    (@view { $($(#[$about:meta])* $key:ident: $type:ty,)+ }) => {
        /// The keys that the top level, a platform and a suite may all set.
        #[derive(Clone, Copy)]
        pub(crate) struct Level<'a> {
            $(pub(crate) $key: Option<&'a $type>,)+
        }
    };
    (@struct $(#[$doc:meta])* $name:ident { $($own:tt)* } { $($(#[$about:meta])* $key:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub(crate) struct $name {
            $($own)*
            $($(#[$about])* $key: Option<$type>,)+
        }

        impl $name {
            pub(super) fn level(&self) -> Level<'_> {
                Level { $($key: self.$key.as_ref(),)+ }
            }
        }
    };
}

levels! {
    shared {
        /// Skip a suite unless one of these files changed; `[]` sets no condition. Flag: `--base`.
        /// See docs/guides/skipping-suites.md.
        when_changed: Shorthand<WhenChanged>,
        /// How many jobs `plan` gives a suite. Flags of `plan`: `--shards`, `--target-duration`,
        /// `--max-shards`. See docs/guides/sharding.md#let-a-plan-decide.
        shards: Shorthand<Shards>,
        /// Skip a suite for a draft pull request.
        #[schemars(transform = switch)]
        skip_drafts: Value,
        /// Skip a suite on these systems. Flag: `--ignore-skip-on-os`.
        #[schemars(transform = one_of(&["linux", "macos", "windows", "Linux", "macOS", "Windows", "darwin", "win32"]))]
        skip_on_os: List<Value>,
        /// The conda environment to activate, by name or prefix. Flag: `--conda`. See
        /// docs/guides/environment.md#activate-conda-or-a-virtual-environment.
        conda: Value,
        /// The folder of the virtual environment to activate. Flag: `--venv`. See
        /// docs/guides/environment.md#activate-conda-or-a-virtual-environment.
        venv: Value,
        /// The interpreter, or a virtual environment's folder. Flag: `--python`.
        python: Value,
        /// Variables, by name. Flags: `--env-json`, `--env-file`. See
        /// docs/reference/config-file.md#variables.
        env: Variables,
        /// For each variable such as `PATH`, the entries to put first.
        prepend: IndexMap<String, List<Value>>,
        /// Steps to run before the tests. Those of every level run. Flag: `--setup-script`. See
        /// docs/guides/environment.md#run-set-up-steps.
        setup: List<Shorthand<Step>>,
        /// The GPUs, commands and packages that a suite needs. Flags: `--torch-ver`, `--cuda-ver`.
        /// See docs/guides/requirements.md.
        require: Require,
        /// The variable that selects GPUs. Any but `CUDA_VISIBLE_DEVICES` means that torch finds
        /// them.
        visibility_variable: Value,
        /// How long the GPUs' check may take, or `false` to heed no fault. Default: 30s. See
        /// docs/concepts/gpus.md#the-health-check.
        health_check: Value,
        /// Where the tests run.
        working_directory: Value,
        /// The time limit for one test, one file's import and the interpreter's exit. `auto` learns
        /// limits from the history. Flag: `--timeout`.
        timeout: Value,
        /// Further attempts at a failed test. Default: 0. Flag: `--retries`.
        #[schemars(transform = count)]
        retries: Value,
        /// More packages that are imported once, and then forked. See
        /// docs/concepts/workers.md#the-snapshot.
        preload: List<Value>,
        /// Tests that run but fail nothing. See docs/guides/flaky-tests.md#quarantine-a-test.
        quarantine: List<Value>,
        /// How many workers run at once: a number, or `auto` for one for each CPU. Default: 1.
        /// Flag: `-j`.
        workers: Value,
        /// Each worker's GPUs, or a fraction of one. Flag: `--gpus-per-worker`. See
        /// docs/guides/parallel.md.
        gpus_per_worker: Value,
        /// The most GPUs that a suite sees, with all that it starts. See
        /// docs/guides/parallel.md#run-suites-side-by-side.
        #[schemars(transform = count)]
        max_gpus: Value,
        /// What becomes of a test that is marked as needing more GPUs than there are. Default:
        /// `skip`.
        #[schemars(transform = one_of(&["skip", "fail"]))]
        too_few_gpus: Value,
        /// What gets a process of its own. Default: `none`. Flag: `--isolate`.
        #[schemars(transform = choice::<Isolate>)]
        isolate: Value,
        /// The order of the tests. Default: `collected`. Flag: `--order`. See
        /// docs/guides/parallel.md#run-likely-failures-first.
        #[schemars(transform = choice::<Order>)]
        order: Value,
        /// `false` starts every worker cold, and only watches a script's pytest.
        #[schemars(transform = switch)]
        fork: Value,
        /// The crashes, timeouts and GPU faults that a suite survives. Default: 100.
        #[schemars(transform = count)]
        max_restarts: Value,
    }

    /// The top level of the file, or one entry of `platforms`.
    Top {
        /// Each may set any other top-level key, and add to or change `suites`. Flag:
        /// `--platform`.
        #[schemars(transform = entries_without("platforms"))]
        pub(super) platforms: IndexMap<String, Option<Top>>,
        /// They run in this order. A name has letters, digits, `-`, `_` and `.`.
        /// Flags: `-i`, `-x`, `-f`, `-l`.
        pub(super) suites: IndexMap<String, Rc<Suite>>,
        /// Measure and report coverage. Flag: `-c`. See docs/guides/coverage.md.
        #[serde(deserialize_with = "present")]
        #[allow(clippy::option_option, reason = "the inner one is empty for a bare key")]
        pub(super) coverage: Option<Option<Shorthand<CoverageKeys>>>,
        /// The time limit for the whole run. Flag: `--deadline`.
        pub(crate) deadline: Option<Value>,
        /// Stop at the first failure, and skip later suites. Flag: `--fail-fast`.
        #[schemars(transform = switch)]
        pub(crate) fail_fast: Option<Value>,
        /// Run suites and variants that need only some GPUs at the same time. See
        /// docs/guides/parallel.md#run-suites-side-by-side.
        #[schemars(transform = switch)]
        pub(crate) concurrent_suites: Option<Value>,
        /// In the Action, a later attempt of a job reuses the passes of the earlier one. Flag:
        /// `--resume`. See docs/guides/resuming.md.
        #[schemars(transform = switch)]
        pub(crate) resume: Option<Value>,
        /// The file that keeps durations and outcomes, or `false`. Flag: `--history`. See
        /// docs/concepts/history.md.
        pub(crate) history: Option<Value>,
        /// Where to send the results. See docs/guides/uploads.md.
        pub(super) upload: Option<Uploads>,
        /// Files to keep between jobs. See docs/guides/github-actions.md#cache-files-between-jobs.
        pub(crate) cache: Option<List<Shorthand<Cache>>>,
    }

    /// One entry of `suites`, or one value of a variant.
    Suite {
        /// pytest's arguments, which are split into shell words before they expand. It may be
        /// empty. `-- ARGS` adds to them.
        #[serde(deserialize_with = "present")]
        #[allow(clippy::option_option, reason = "the inner one is empty for a bare key")]
        pub(super) pytest: Option<Option<Value>>,
        /// Instead of `pytest`: Python files, or patterns for them. See
        /// docs/guides/scripts.md#run-python-files.
        pub(super) script: Option<List<Value>>,
        /// Instead of `pytest`: a shell command. See docs/guides/scripts.md#run-a-shell-script.
        #[schemars(with = "Option<Value>")]
        pub(super) run: Option<String>,
        /// Arguments for each script, or more for pytest, as shell words.
        pub(crate) args: Option<Value>,
        /// What starts the ranks, such as `torchrun --nproc-per-node 2`. See
        /// docs/guides/scripts.md#run-under-torchrun-or-mpiexec.
        pub(crate) launcher: Option<Value>,
        /// For a `run` suite: patterns of the JUnit files that its command writes, whose cases become
        /// its results. See docs/guides/scripts.md#read-results-from-junit-files.
        pub(crate) junit: Option<List<Value>>,
        /// For a `run` suite: with `test`, every shard runs the command and its share of each pytest
        /// call. Default: `suite`, which goes whole to one shard. See
        /// docs/guides/scripts.md#spread-a-script-over-machines.
        #[schemars(transform = choice::<ShardBy>)]
        pub(crate) shard_by: Option<Value>,
        /// Whether this suite is measured. See docs/guides/coverage.md.
        #[schemars(transform = switch)]
        pub(crate) coverage: Option<Value>,
        /// `false` runs all of this suite in a resumed run too, as when a later suite needs its files.
        #[schemars(transform = switch)]
        pub(crate) resume: Option<Value>,
        /// Axes by name, each with its values by name. The suite runs once for each combination.
        /// See docs/reference/config-file.md#variants.
        pub(super) variants: IndexMap<String, IndexMap<String, Option<Rc<Suite>>>>,
        /// The time limit for this suite.
        pub(crate) deadline: Option<Value>,
    }
}

impl Suite {
    /// What runs when the file names no suite.
    pub(super) fn plain_pytest() -> Self {
        Self { pytest: Some(None), ..Self::default() }
    }
}

/// One entry of `setup`. A bare command stands for `run`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Step {
    /// The commands.
    #[schemars(with = "Value")]
    pub(crate) run: String,
    /// Its title in the log.
    pub(crate) name: Option<Value>,
    /// Variables for this step.
    pub(crate) env: Option<Variables>,
    /// A program with arguments, such as `bash -l` or `python`. `{0}` is the script's file, which
    /// otherwise comes last. Default: `bash`, or else `sh`.
    pub(crate) shell: Option<Value>,
    /// Where it runs. Default: `$WORKSPACE`, also for a suite's steps.
    pub(crate) working_directory: Option<Value>,
    /// The time limit for each attempt. The run's deadline holds too.
    pub(crate) deadline: Option<Value>,
    /// Further attempts, after pauses that double from 1 s to 30 s.
    #[schemars(transform = count)]
    pub(crate) retries: Option<Value>,
}

/// One entry of `cache`. A bare path stands for `path`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Cache {
    /// Files or folders; not patterns.
    pub(crate) path: List<Value>,
    /// Patterns, as in `hashFiles`. A change in these files makes a new cache.
    pub(crate) key_files: Option<List<Value>>,
    /// Text that keeps caches apart, such as a Python version.
    pub(crate) key: Option<Value>,
    /// Whether a new cache starts from the last one. By default only that of a tool such as pip does.
    #[schemars(transform = switch)]
    pub(crate) incremental: Option<Value>,
}

/// What a suite needs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Require {
    /// So many usable GPUs. If the job has a torch, it must see them too.
    #[schemars(transform = count)]
    pub(crate) gpus: Option<Value>,
    /// `false` lets a torch that sees no GPU pass, for tests that use GPUs through another library.
    #[schemars(transform = switch)]
    pub(crate) torch_sees_gpus: Option<Value>,
    /// This much free on each GPU, such as `20GiB`. It implies one GPU.
    pub(crate) free_memory: Option<Value>,
    /// At least this on each GPU, such as `8.0`. It implies one GPU.
    pub(crate) compute_capability: Option<Value>,
    /// How long to wait for GPUs that another job is using.
    pub(crate) wait: Option<Value>,
    /// Programs on `PATH`.
    pub(crate) commands: Option<List<Value>>,
    /// The leading components of versions, by name: `python`, `cuda` or a package. See
    /// docs/guides/requirements.md#require-versions.
    pub(crate) versions: Option<Variables>,
    /// Modules, imported in this order.
    pub(crate) imports: Option<List<Value>>,
    /// Names in modules, as `MODULE:NAME`.
    pub(crate) symbols: Option<List<Value>>,
    /// Well-known packages that must be whole.
    #[schemars(transform = one_of(&["transformer-engine"]))]
    pub(crate) preset: Option<List<Value>>,
    /// How long one import may take. Default: 5m.
    pub(crate) timeout: Option<Value>,
    /// What becomes of a suite that lacks something. Default: `fail`, which exits 2.
    #[schemars(transform = choice::<FailOrSkip>)]
    pub(crate) unmet: Option<Value>,
}

/// How `plan` divides a suite. A bare number stands for `count`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shards {
    /// So many shards.
    #[schemars(transform = count)]
    pub(crate) count: Option<Value>,
    /// Instead of `count`: the fewest shards that end within this time.
    pub(crate) target: Option<Value>,
    /// The most shards. Default with a `target`: 16.
    #[schemars(transform = count)]
    pub(crate) max: Option<Value>,
}

/// The files that a suite depends on. Bare patterns stand for `paths`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WhenChanged {
    /// Patterns, from the repository's root. One that starts with `!` takes files away. See
    /// docs/guides/skipping-suites.md#write-patterns.
    pub(crate) paths: Option<List<Value>>,
    /// A regular expression for paths. See docs/guides/skipping-suites.md#write-patterns.
    pub(crate) regex: Option<Value>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
