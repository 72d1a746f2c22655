//! All that a suite's results depend on, and how that differs from an earlier run's.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;

use gpu_test_ci::Host;
use gpu_test_env::Environment;
use gpu_test_probe::packages::Installed;
use gpu_test_report::{Gpu, Identity, Suite};
use gpu_test_runner::Options;
use indexmap::IndexMap;

use super::outside_files;
use crate::base::differences::{differing, package_changes};
use crate::base::digest;
use crate::base::words::some_of;
use crate::console::Console;
use crate::host;
use crate::repository::{self, Tree};
use crate::settings::{ResolvedEnv, SuiteSpec};

/// How the names of the inherited variables begin that steer Python, pytest and the GPU libraries.
const FAMILIES: [&str; 19] = [
    "CUBLAS_",
    "CUDA_",
    "CUDNN_",
    "DS_",
    "HIP_",
    "JAX_",
    "LD_",
    "MKL_",
    "NCCL_",
    "NVIDIA_TF32",
    "NVTE_",
    "OMP_",
    "PYTEST_",
    "PYTHON",
    "PYTORCH_",
    "TF_FORCE",
    "TORCH",
    "TRITON_",
    "XLA_",
];
/// These differ between like machines.
const INCIDENTAL: [&str; 3] = ["PATH", "PYTEST_CURRENT_TEST", "PYTHONUNBUFFERED"];
/// How the variables begin that describe a CI job. A step may name them, and each attempt has its own.
const OF_THE_JOB: [&str; 7] =
    ["BUILD_BUILD", "BUILD_NUMBER", "BUILDKITE", "CI_", "CIRCLE_", "GITHUB_", "SLURM_"];
/// The parts whose values are words, and not digests.
const SPELLED_OUT: [&str; 4] = ["gpu-test", "the system", "Python", "the GPUs"];
/// How the name of a part begins that is a variable.
pub(crate) const VARIABLE: &str = "the variable ";
const MAX_NAMED: usize = 8;

/// What a suite is about to run in.
pub(crate) struct Surroundings {
    /// An error says why a later run could not tell whether anything has changed.
    pub(crate) identity: Result<Identity, String>,
    pub(crate) packages: BTreeMap<String, String>,
}

impl Surroundings {
    /// `variables` are those of `env`, without what differs from run to run.
    pub(crate) fn new(
        spec: &SuiteSpec,
        options: &Options,
        (env, variables): (&ResolvedEnv, &Environment),
        tree: &Tree,
        gpus: &[Gpu],
        console: &Console,
    ) -> Self {
        let root = repository::current_root();
        let portable = |text: &str| portable(&console.mask(text), &root);
        let identity = tree.parts.clone().map(|mut parts| {
            parts.insert("gpu-test".into(), env!("CARGO_PKG_VERSION").into());
            parts.insert("the system".into(), format!("{OS} on {ARCH}"));
            parts.insert("the GPUs".into(), describe_gpus(gpus));
            let settings = settings(spec, options, env, variables);
            for (name, value) in &settings {
                parts.insert((*name).into(), digest::brief([portable(value)]));
            }
            let named = settings.iter().flat_map(|(_, text)| variables_in(text));
            let named: BTreeSet<_> = named.filter(|name| !is_of_job(name)).collect();
            for (name, value) in variables.iter() {
                let name = name.to_string_lossy();
                let is_known = FAMILIES.iter().any(|start| name.starts_with(start));
                let is_incidental =
                    INCIDENTAL.contains(&&*name) || name.ends_with("VISIBLE_DEVICES");
                let is_used = env.declared.contains(&*name) || named.contains(&*name);
                if (is_known || is_used) && !is_incidental {
                    let value = value.to_string_lossy();
                    // A longer secret may be new in each attempt, and so counts only as its mask.
                    let digest = digest::of_short_secret(&value, &console.mask(&value))
                        .unwrap_or_else(|| digest::brief([portable(&value)]));
                    parts.insert(format!("{VARIABLE}{name}"), digest);
                }
            }
            let root = options.coverage.as_ref().map(|_| root.to_string_lossy().into());
            Identity { parts, root }
        });
        Self { identity, packages: BTreeMap::new() }
    }

    /// Adds what the suite's Python has, or why that is not known.
    pub(crate) fn add_python(&mut self, installed: Result<&Installed, String>) {
        let installed = match installed {
            Ok(installed) => installed,
            Err(why) => return self.identity = Err(format!("its packages are not known: {why}")),
        };
        self.packages.clone_from(&installed.packages);
        let Ok(Identity { parts, .. }) = &mut self.identity else { return };
        let python = installed.versions.iter().find(|version| version.name == "python");
        parts.extend(python.map(|version| ("Python".into(), version.found.clone())));
        parts.insert("the code outside the project".into(), installed.loose_code.clone());
        let origins = installed.origins.iter();
        parts.extend(origins.map(|(name, digest)| (origin_of(name), digest.clone())));
    }

    /// The error says what differs.
    pub(super) fn check_same_as(&self, earlier: &Suite) -> Result<(), String> {
        let now = &self.identity.as_ref().map_err(Clone::clone)?.parts;
        let before = &earlier.identity.as_ref().ok_or("the earlier run has no identity")?.parts;
        let mut changes = package_changes(&earlier.packages, &self.packages);
        let with_other_version: BTreeSet<_> = differing(&earlier.packages, &self.packages)
            .map(|(name, ..)| origin_of(name))
            .collect();
        for (name, before, now) in differing(before, now) {
            match (before, now) {
                _ if with_other_version.contains(name) => {}
                (Some(before), Some(now)) if SPELLED_OUT.contains(&name) => {
                    changes.push(format!("{name} ({before} then, {now} now)"));
                }
                _ => changes.push(name.into()),
            }
        }
        changes.extend(outside_files::changed(earlier));
        if changes.is_empty() {
            return Ok(());
        }
        Err(format!("this differs from the earlier run: {}", some_of(&changes, MAX_NAMED, "; ")))
    }
}

/// Says how the Python, the packages, the GPUs and the settings here differ from those of `earlier`.
pub(crate) fn describe_machine_changes(
    earlier: &Suite,
    surroundings: &Surroundings,
    now: &Installed,
    gpus: &[Gpu],
) -> String {
    let before = earlier.versions.iter().map(|it| (it.name.clone(), it.version.clone()));
    let before: BTreeMap<_, _> =
        before.filter(|(name, _)| name == "python" || name == "cuda").collect();
    let versions = now.versions.iter().map(|it| (it.name.clone(), it.found.clone()));
    let mut changes =
        package_changes(&before, &versions.filter(|(name, _)| name != "torch").collect());
    let [gpus_before, gpus_now] = [&earlier.gpus, gpus].map(describe_gpus);
    if gpus_before != gpus_now {
        changes.push(format!("the GPUs ({gpus_before} then, {gpus_now} now)"));
    }
    if let (Some(before), Ok(now)) = (&earlier.identity, &surroundings.identity) {
        let names = differing(&before.parts, &now.parts).map(|(name, ..)| name);
        let is_setting = |name: &&str| name.starts_with('`') || name.starts_with(VARIABLE);
        changes.extend(names.filter(is_setting).map(String::from));
    }
    if earlier.packages.is_empty() {
        changes.push("perhaps packages, which that run has not recorded".into());
    } else {
        changes.extend(package_changes(&earlier.packages, &now.packages));
    }
    if changes.is_empty() {
        return "Python, the packages and the GPUs are the same as in that run".into();
    }
    format!("this differs from that run:\n  {}", some_of(&changes, 40, "\n  "))
}

/// The shell expands the variables of a command or a step, so the text does not show their values.
fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    text.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches('{').split(|it: char| !it.is_alphanumeric() && it != '_').next()
    })
}

fn origin_of(package: &str) -> String {
    format!("the source of {package}")
}

/// Their kinds and numbers, but not which cards they are.
fn describe_gpus(gpus: &[Gpu]) -> String {
    let mut kinds = IndexMap::<_, usize>::new();
    for gpu in gpus.iter().filter(|gpu| gpu.fault.is_none()) {
        let mut kind = gpu.name.clone().unwrap_or_else(|| "GPU".into());
        // Like cards differ by a few MiB.
        kind.extend(gpu.total_memory.map(|bytes| format!(", {} GiB", (bytes + (1 << 29)) >> 30)));
        kind.extend(gpu.driver_version.iter().map(|version| format!(", driver {version}")));
        *kinds.entry(kind).or_default() += 1;
    }
    kinds.sort_keys();
    let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} × {kind}")).collect();
    if kinds.is_empty() { "none".into() } else { kinds.join(" and ") }
}

/// Each setting that bears on what a test sees or on its result, by name.
fn settings(
    spec: &SuiteSpec,
    options: &Options,
    env: &ResolvedEnv,
    variables: &Environment,
) -> Vec<(&'static str, String)> {
    let Options { work, launcher, script_args, python_args, pytest_args, directory, .. } = options;
    let mut command =
        format!("{work:?} {launcher:?} {script_args:?} {python_args:?} {pytest_args:?}");
    for name in ["TEMP_DIR", "FREE_PORT"] {
        if let Some((value, placeholder)) = env.variables.get(name).zip(variables.get(name)) {
            command = command.replace(&value, &placeholder);
        }
    }
    let config = fs::read(spec.env.config_path()).unwrap_or_default();
    let coverage = options.coverage.as_ref().map(|it| (&it.source, it.branch));
    vec![
        ("the configuration", String::from_utf8_lossy(&config).into()),
        ("the command or its arguments", command),
        ("the set-up", spec.describe_setup()),
        ("the folder", directory.to_string_lossy().into()),
        ("the platform", format!("{:?}", spec.env.platform())),
        ("the selected tests", format!("{:?}", options.selection)),
        ("the shard", format!("{:?}", options.shard.as_ref().map(ToString::to_string))),
        ("`timeout`", format!("{:?}", options.timeout)),
        ("`retries`", options.retries.to_string()),
        ("`workers`", format!("{:?}", options.workers)),
        ("`gpus-per-worker`", format!("{:?}", options.gpus.per_worker)),
        ("`isolate`", format!("{:?}", options.isolation)),
        ("`coverage`", format!("{coverage:?}")),
    ]
}

/// Replaces the folders that each machine has in another place.
fn portable(text: &str, root: &Path) -> String {
    let mut text = text.to_owned();
    let root = Some(root.to_string_lossy().into_owned());
    for (folder, name) in [
        (root, "$ROOT"),
        (host::variable("RUNNER_TEMP"), "$RUNNER_TEMP"),
        (host::variable("RUNNER_TOOL_CACHE"), "$RUNNER_TOOL_CACHE"),
        (host::variable("HOME"), "$HOME"),
    ] {
        if let Some(folder) = folder.filter(|folder| folder.len() > 1) {
            text = text.replace(&folder, name);
        }
    }
    text
}

fn is_of_job(name: &str) -> bool {
    // A project may well have variables of its own that begin so.
    let of_this_host: &[&str] = match host::job().map(|job| &job.host) {
        Some(Host::Azure) => &["AGENT_", "SYSTEM_"],
        Some(Host::GitHub(_)) => &["RUNNER_"],
        _ => &[],
    };
    OF_THE_JOB.iter().chain(of_this_host).any(|start| name.starts_with(start))
}
