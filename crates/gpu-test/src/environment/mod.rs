//! Builds the environment that a step or a suite gets. From the bottom up, it has:
//!
//! 1. this process's variables, less those meant for gpu-test alone, and the JSON overrides;
//! 2. the conda environment, and then the virtual one;
//! 3. the built-in variables;
//! 4. the `env` maps, each followed by what its level's steps have exported;
//! 5. `prepend`, and then the folders that steps have added to `PATH`;
//! 6. the variables that keep a suite to its `max-gpus`.

mod activation;
mod built_in;
mod exports;
mod gpus;
mod log;
mod memo;
mod packages;
mod python_on_path;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use gpu_test_env::{Environment, Exports};
use gpu_test_probe::packages::{Findings, Requirements};

use self::activation::Activations;
pub(crate) use self::built_in::TempResources;
use self::exports::ExportHistory;
use self::gpus::GpuProbes;
pub(crate) use self::gpus::{Gpus, card_name, prober};
use self::log::ChangeLog;
use self::memo::Memo;
pub(crate) use self::packages::SuitePython;
pub(crate) use self::python_on_path::{put_python_on_path, put_python_on_path_of_tests};
use crate::base::error::Result;
use crate::base::os::is_list;
use crate::console::Console;
use crate::host;
use crate::settings::{EnvSpec, Interpreter, Phase, ProbeSettings, ResolvedEnv, StepSpec};

/// Builds the environments of one run. It remembers what steps have exported, and caches whatever is
/// slow to find out. Every method takes `&self`, so all suites can share one builder.
pub(crate) struct EnvBuilder<'a> {
    console: &'a Console,
    /// The first layer, with what the set-up script has exported.
    base: RefCell<Environment>,
    exports: RefCell<ExportHistory>,
    log: RefCell<ChangeLog>,
    /// The last layer, by the suite's title.
    gpu_limits: RefCell<HashMap<String, Vec<(String, String)>>>,
    activations: Activations,
    gpu_probes: GpuProbes,
    site_packages: Memo<Interpreter, Option<PathBuf>>,
    package_checks: Memo<(SuitePython, Requirements), Findings>,
}

impl<'a> EnvBuilder<'a> {
    /// Any spec of the run will do, since they all start from the same variables.
    pub(crate) fn new(spec: &EnvSpec, console: &'a Console) -> Self {
        Self {
            console,
            base: RefCell::new(spec.base().clone()),
            exports: RefCell::default(),
            log: RefCell::new(ChangeLog::since(spec.inherited())),
            gpu_limits: RefCell::default(),
            activations: Memo::new(),
            gpu_probes: Memo::new(),
            site_packages: Memo::new(),
            package_checks: Memo::new(),
        }
    }

    /// The whole environment of `spec`, with the `env` of `step` on top.
    pub(crate) async fn build(
        &self,
        spec: &EnvSpec,
        step: Option<StepSpec<'_>>,
        temp: &TempResources,
    ) -> Result<ResolvedEnv> {
        let mut bottom = self.activate(spec).await?;
        self.add_built_ins(&mut bottom, spec, temp)?;

        let partial = self.preview(spec, &bottom)?;
        let python = spec.interpreter(&partial).ok();
        if let Some(python) = python.clone() {
            let command = python.command(&partial.variables);
            let ask = async |_: &_| Ok(gpu_test_env::site_packages(command).await);
            if let Some(folder) = self.site_packages.get(python, ask).await? {
                bottom.set("SITE_PACKAGES", folder);
                spec.json_overrides().restore(&mut bottom);
            }
        }
        let partial = self.layer(spec, &bottom, step, Phase::BeforeSetup)?;
        let probe = ProbeSettings::resolve(spec, &partial)?;
        let gpus = gpus::find(&partial.variables, probe, python, &self.gpu_probes).await?;
        set_gpu_count(&mut bottom, spec, &gpus);

        let env = self.layer(spec, &bottom, step, Phase::Final)?;
        self.console.add_secrets_in(env.variables.iter());
        Ok(env)
    }

    /// The first two layers.
    pub(crate) async fn activate(&self, spec: &EnvSpec) -> Result<Environment> {
        // The name of an environment cannot wait for a variable that a step inside it exports.
        let outside = ResolvedEnv { phase: Phase::Final, ..self.without_activation(spec)? };
        let base = self.base.borrow().clone();
        activation::activate(base, spec, &outside, &self.activations, self.console).await
    }

    /// The environment of the set-up script. Nothing is activated, since the script may be what
    /// creates the conda environment.
    pub(crate) async fn build_for_script(
        &self,
        spec: &EnvSpec,
        temp: &TempResources,
    ) -> Result<ResolvedEnv> {
        let mut bottom = self.base.borrow().clone();
        self.add_built_ins(&mut bottom, spec, temp)?;
        let gpus = self.gpus(spec, &self.preview(spec, &bottom)?).await?;
        set_gpu_count(&mut bottom, spec, &gpus);
        let env = self.preview(spec, &bottom)?;
        self.console.add_secrets_in(env.variables.iter());
        Ok(env)
    }

    /// The variables of the file and of the steps so far. This starts no process.
    pub(crate) fn without_activation(&self, spec: &EnvSpec) -> Result<ResolvedEnv> {
        self.preview(spec, &self.base.borrow())
    }

    /// Logs how `env` differs from the environment that was shown last.
    pub(crate) fn show(&self, env: &ResolvedEnv) {
        self.log.borrow_mut().show(env, self.console);
    }

    /// The GPUs that `env` can see. Before set-up its interpreter may not be the final one, so only
    /// NVIDIA's driver is asked then, and not torch.
    pub(crate) async fn gpus(&self, spec: &EnvSpec, env: &ResolvedEnv) -> Result<Gpus> {
        let python = spec.interpreter(env).ok().filter(|_| env.phase == Phase::Final);
        let probe = ProbeSettings::resolve(spec, env)?;
        gpus::find(&env.variables, probe, python, &self.gpu_probes).await
    }

    /// Checks the packages of `python`, unless the same check has been made since the last step.
    pub(crate) async fn check_packages(
        &self,
        python: &SuitePython,
        required: Requirements,
        temp: &TempResources,
    ) -> Result<Findings> {
        let key = (python.with_placeholders(temp), required);
        self.package_checks.get(key, async |(_, required)| python.check(required).await).await
    }

    /// Makes [`Self::gpus`] repeat this probe, since other jobs may have freed memory. Those of other
    /// suites are kept, as they might next be made while this run's own suites fill the cards.
    pub(crate) fn forget_gpus(&self, stale: &Gpus) {
        self.gpu_probes.forget(|key, _| *key == stale.key);
    }

    /// From now on the suite gets `variables`, which select its GPUs, whatever else sets them.
    pub(crate) fn limit_gpus(&self, spec: &EnvSpec, variables: Vec<(String, String)>) {
        self.gpu_limits.borrow_mut().insert(spec.title(), variables);
    }

    /// Clears what steps and scripts can make untrue, by installing a Python, a package or an activation script.
    pub(crate) fn forget_installed(&self) {
        self.activations.clear();
        self.site_packages.clear();
        self.package_checks.clear();
        // A torch that found no GPU may have been replaced by one that does.
        self.gpu_probes.forget(|key, machine| key.python.is_some() && machine.gpus.is_empty());
    }

    /// Adds what a step of `spec` has exported to all later environments.
    pub(crate) fn add_exports(&self, spec: &EnvSpec, step: StepSpec<'_>, mut exports: Exports) {
        exports.variables.retain(|(name, value)| spec.json_overrides().allows(name, value));
        self.exports.borrow_mut().add(spec, exports, Some(step));
    }

    /// As [`Self::add_exports`], for the set-up script. That ran outside conda, so its lists such as
    /// `PATH` go beneath the activation, and do not replace the activation's. `given` is what it ran with.
    pub(crate) fn add_script_exports(
        &self,
        spec: &EnvSpec,
        given: &ResolvedEnv,
        mut exports: Exports,
    ) {
        exports.variables.retain(|(name, value)| spec.json_overrides().allows(name, value));
        let mut base = self.base.borrow_mut();
        let mut history = self.exports.borrow_mut();
        for (name, value) in std::mem::take(&mut exports.variables) {
            base.set(&name, &value);
            let is_from_file = spec.is_in_file(&name) && given.declared.contains(&name);
            // A list that the script has replaced overrides the file's, as any other value does.
            let overrides_file = match given.variables.get(&name).filter(|_| is_from_file) {
                _ if !is_list(&name) => true,
                Some(old) => !history.add_script_list(&name, &value, &old),
                None => false,
            };
            if overrides_file {
                exports.variables.push((name, value));
            }
        }
        base.prepend("PATH", std::mem::take(&mut exports.paths).iter().rev());
        history.add(spec, exports, None);
    }

    /// Makes git trust the CI job's workspace, which in a container belongs to another user.
    pub(crate) async fn trust_workspace(&self, temp: &TempResources) {
        let workspace = host::job().and_then(|job| job.workspace.as_ref());
        let Some(clone) = workspace.filter(|folder| folder.join(".git").exists()) else { return };
        let inherited = |name: &str| self.base.borrow().get(name).map(Into::into);
        match gpu_test_git::trust_variables(clone, &temp.folder().join("git"), inherited).await {
            Ok(variables) => {
                for (name, value) in variables {
                    self.log.borrow_mut().leave_out(&name, &value);
                    self.base.borrow_mut().set(name, value);
                }
            }
            Err(error) => {
                self.console.warning(&format!("cannot make git trust the workspace: {error}"));
            }
        }
    }

    /// Adds the built-in variables, except `SITE_PACKAGES` and `GPU_COUNT`, which depend on the rest.
    fn add_built_ins(
        &self,
        bottom: &mut Environment,
        spec: &EnvSpec,
        temp: &TempResources,
    ) -> Result<()> {
        temp.add_to(bottom);
        bottom.remove("SITE_PACKAGES");
        spec.json_overrides().restore(bottom);
        if let Some(home) = built_in::cuda_home(&self.preview(spec, bottom)?.variables) {
            bottom.set("CUDA_HOME", home);
            spec.json_overrides().restore(bottom);
        }
        Ok(())
    }

    /// As [`Self::layer`], leaving out each value that needs a variable which `bottom` lacks so far.
    fn preview(&self, spec: &EnvSpec, bottom: &Environment) -> Result<ResolvedEnv> {
        self.layer(spec, bottom, None, Phase::BeforeSetup)
    }

    /// Puts the last three layers on top of `bottom`.
    fn layer(
        &self,
        spec: &EnvSpec,
        bottom: &Environment,
        step: Option<StepSpec<'_>>,
        phase: Phase,
    ) -> Result<ResolvedEnv> {
        let exports = self.exports.borrow();
        let exports = exports.seen_by(spec, &self.base.borrow(), bottom);
        let mut env = spec.apply(bottom.clone(), &exports, step, phase)?;
        for (name, value) in self.gpu_limits.borrow().get(&spec.title()).into_iter().flatten() {
            env.variables.set(name, value);
            env.shown.set(name, value);
        }
        Ok(env)
    }
}

/// `GPU_COUNT` goes beneath the `env` maps, so that they can use it, but counts what they leave visible.
fn set_gpu_count(bottom: &mut Environment, spec: &EnvSpec, gpus: &Gpus) {
    let healthy = gpus.machine.gpus.iter().filter(|gpu| gpu.health.fault().is_none());
    bottom.set("GPU_COUNT", healthy.count().to_string());
    spec.json_overrides().restore(bottom);
}
