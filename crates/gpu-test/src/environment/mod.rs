//! The environment that a step or a suite gets. From the bottom up:
//!
//! 1. this process's variables, less the withheld ones, and those given as JSON;
//! 2. the conda environment, and then the virtual one;
//! 3. the built-in variables;
//! 4. the `env` maps, each followed by what its level's steps have exported;
//! 5. `prepend`, and then the folders that steps have added to `PATH`.

mod built_in;
pub(crate) mod command;
mod given;
mod gpus;
mod log;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpu_test_ci::Job;
use gpu_test_env::{Conda, Environment, Error, Exports};

pub(crate) use self::built_in::Fresh;
use self::given::{Given, has_entry, is_list};
pub(crate) use self::gpus::Gpus;
use self::gpus::Probes;
use self::log::Log;
use crate::cli::EnvironmentArgs;
use crate::config::{self, Layers, Resolver, Scope, Stage, Value, Variables};
use crate::console::Console;
use crate::hint;
use crate::interpreter::{self, Interpreter};

/// Builds environments, remembering what is slow to find out.
pub(crate) struct Builder<'a> {
    args: &'a EnvironmentArgs,
    pub(crate) workspace: PathBuf,
    given: Given,
    base: Environment,
    exports: Vec<Exports>,
    /// Where the exports of the current suite's own steps begin.
    own_exports: usize,
    activated: Vec<(Conda, Environment)>,
    site_packages: HashMap<Interpreter, Option<PathBuf>>,
    probes: Probes,
    log: Log,
}

pub(crate) struct Built<'a> {
    path: &'a Path,
    stage: Stage,
    pub(crate) environment: Environment,
    /// The names that a flag, the file or a step has set.
    pub(crate) declared: HashSet<String>,
}

impl Built<'_> {
    pub(crate) fn resolver(&self) -> Resolver<'_> {
        Resolver { path: self.path, environment: &self.environment, stage: self.stage }
    }
}

impl<'a> Builder<'a> {
    pub(crate) fn new(args: &'a EnvironmentArgs, console: &mut Console) -> Result<Self> {
        let workspace = std::env::current_dir().context("cannot find the current folder")?;
        let given = Given::read(args)?;
        console.secrets_mut().add_environment(given.iter());

        let inherited = Environment::inherited();
        let is_passed_on =
            |name: &std::ffi::OsStr| !gpu_test_ci::is_withheld(&name.to_string_lossy());
        let mut base: Environment =
            inherited.iter().filter(|(name, _)| is_passed_on(name)).collect();
        let log = Log::since(base.clone());
        base.set("WORKSPACE", &workspace);
        base.remove("GPU_COUNT");
        given.iter().for_each(|(name, value)| base.set(name, value));
        let (exports, activated, site_packages, probes) = Default::default();
        Ok(Self {
            args,
            workspace,
            given,
            base,
            exports,
            own_exports: 0,
            activated,
            site_packages,
            probes,
            log,
        })
    }

    /// The environment outside conda, with whatever the file defines that can be known already.
    pub(crate) fn draft<'c>(
        &self,
        scope: &Scope<'c>,
        step: Option<&Variables>,
    ) -> Result<Built<'c>> {
        self.layered(self.base.clone(), scope, step, Stage::Draft)
    }

    /// For the set-up script, which may be about to create the conda environment.
    pub(crate) async fn outside_conda<'c>(
        &mut self,
        scope: &Scope<'c>,
        fresh: &Fresh,
        console: &mut Console,
    ) -> Result<Built<'c>> {
        let mut bottom = self.with_built_ins(self.base.clone(), scope, fresh)?;
        self.count_gpus(&mut bottom, scope, None, None).await?;
        let built = self.layered(bottom, scope, None, Stage::Draft)?;
        hide_secrets(&built.environment, console);
        Ok(built)
    }

    /// Has the secrets that the file defines masked, before any error can quote one.
    pub(crate) fn hide_secrets_of(&self, scope: &Scope<'_>, console: &mut Console) {
        if let Ok(draft) = self.draft(scope, None) {
            hide_secrets(&draft.environment, console);
        }
    }

    /// `step` is a step's own `env`.
    pub(crate) async fn build<'c>(
        &mut self,
        scope: &Scope<'c>,
        step: Option<&Variables>,
        fresh: &Fresh,
        console: &mut Console,
    ) -> Result<Built<'c>> {
        let activated = self.activate(scope, console).await?;
        let mut bottom = self.with_built_ins(activated, scope, fresh)?;
        let draft = self.layered(bottom.clone(), scope, None, Stage::Draft)?;
        if let Some(folder) = self.site_packages(scope, &draft).await {
            bottom.set("SITE_PACKAGES", folder);
            self.given.restore(&mut bottom);
        }
        self.count_gpus(&mut bottom, scope, step, self.interpreter(scope, &draft).ok()).await?;
        let built = self.layered(bottom, scope, step, Stage::Final)?;
        hide_secrets(&built.environment, console);
        Ok(built)
    }

    /// Shows how `built` differs from the environment that was shown last.
    pub(crate) fn show(&mut self, built: &Built<'_>, console: &mut Console) {
        self.log.show(&built.environment, console);
    }

    pub(crate) fn interpreter(&self, scope: &Scope<'_>, built: &Built<'_>) -> Result<Interpreter> {
        let resolver = built.resolver();
        let named =
            chosen(self.args.python.as_ref(), "--python", scope.pick(|it| it.python), resolver)?;
        let is_named = named.is_some() || built.environment.get("PYCMD").is_some();
        let python = interpreter::find(named, &built.environment)?;

        let conda =
            chosen(self.args.conda.as_ref(), "--conda", scope.pick(|it| it.conda), resolver)?;
        let mut active =
            ["CONDA_PREFIX", "VIRTUAL_ENV"].iter().filter_map(|name| built.environment.get(name));
        match conda {
            Some((name, place))
                if !is_named && !active.any(|prefix| python.program.starts_with(prefix)) =>
            {
                let hint =
                    format!("install one there, or give --python {}", python.program.display());
                Err(hint::error(
                    format!("{place}: the conda environment `{name}` has no Python"),
                    hint,
                ))
            }
            _ => Ok(python),
        }
    }

    pub(crate) fn names_python(&self, scope: &Scope<'_>) -> bool {
        self.args.python.is_some() || scope.pick(|it| it.python).is_some()
    }

    /// So that a step's `pip` installs for the interpreter that runs the tests.
    pub(crate) fn lead_with_interpreter(&self, scope: &Scope<'_>, built: &mut Built<'_>) {
        let Ok(python) = self.interpreter(scope, built) else { return };
        let on_path = built.environment.which("python");
        if on_path.as_deref().and_then(Path::parent) != python.programs() {
            built.environment.prepend("PATH", python.programs());
        }
    }

    /// A script's `pytest` and a launcher's `torchrun` are to be the chosen interpreter's. A plain
    /// pytest suite sees the `PATH` that `python -m pytest` would.
    pub(crate) fn lead_unless_pytest(&self, scope: &Scope<'_>, built: &mut Built<'_>) {
        let has_launcher = scope.pick_own(|it| it.launcher.as_ref()).is_some();
        if has_launcher || !matches!(scope.kind(), Ok(config::Kind::Pytest(_))) {
            self.lead_with_interpreter(scope, built);
        }
    }

    /// In a container, a CI job's workspace belongs to another user, and git would refuse it.
    pub(crate) async fn trust_workspace(&mut self, fresh: &Fresh, console: &mut Console) {
        let job = Job::detect(|name| std::env::var(name).ok());
        let workspace = job.and_then(|job| job.workspace);
        let Some(workspace) = workspace.filter(|folder| folder.join(".git").exists()) else {
            return;
        };
        let scratch = fresh.folder().join("git");
        let inherited = |name: &str| self.base.get(name).map(Into::into);
        match gpu_test_git::trust_variables(&workspace, &scratch, inherited).await {
            Ok(variables) => {
                for (name, value) in variables {
                    self.log.pass_over(&name, &value);
                    self.base.set(name, value);
                }
            }
            Err(error) => console.warning(&format!("cannot make git trust the workspace: {error}")),
        }
    }

    /// Takes what a step has exported.
    pub(crate) fn absorb(&mut self, mut exports: Exports) {
        exports.variables.retain(|(name, value)| self.given.allows(name, value));
        self.exports.push(exports);
    }

    /// The set-up script ran outside conda, so its lists must not replace those of an activation.
    pub(crate) fn absorb_from_script(&mut self, mut exports: Exports) {
        exports.variables.retain(|(name, value)| self.given.allows(name, value));
        exports.variables.iter().for_each(|(name, value)| self.base.set(name, value));
        self.base.prepend("PATH", std::mem::take(&mut exports.paths).iter().rev());
        exports.variables.retain(|(name, _)| !is_list(name));
        self.exports.push(exports);
    }

    /// What has been exported so far goes beneath the `env` of the suite that comes now.
    pub(crate) fn begin_suite(&mut self) {
        self.own_exports = self.exports.len();
    }

    /// A step may have installed a Python, or a package with an activation script.
    pub(crate) fn forget_what_was_installed(&mut self) {
        self.activated.clear();
        self.site_packages.clear();
        self.probes.forget_what_torch_missed();
    }

    /// All but `SITE_PACKAGES` and `GPU_COUNT`, which depend on the rest.
    fn with_built_ins(
        &self,
        mut bottom: Environment,
        scope: &Scope<'_>,
        fresh: &Fresh,
    ) -> Result<Environment> {
        fresh.add_to(&mut bottom);
        bottom.remove("SITE_PACKAGES");
        self.given.restore(&mut bottom);
        let draft = self.layered(bottom.clone(), scope, None, Stage::Draft)?;
        if let Some(home) = built_in::cuda_home(&draft.environment) {
            bottom.set("CUDA_HOME", home);
            self.given.restore(&mut bottom);
        }
        Ok(bottom)
    }

    fn layered<'c>(
        &self,
        mut environment: Environment,
        scope: &Scope<'c>,
        step: Option<&Variables>,
        stage: Stage,
    ) -> Result<Built<'c>> {
        let (earlier, own) = self.exports.split_at(self.own_exports);
        let mut layers = Layers::default();
        scope.shared_levels().for_each(|level| layers.add_map(level.env));
        layers.add_literals(earlier.iter().flat_map(|exports| &exports.variables));
        scope.suite_levels().for_each(|level| layers.add_map(level.env));
        layers.add_literals(own.iter().flat_map(|exports| &exports.variables));
        layers.add_map(step);
        self.given.iter().for_each(|(name, _)| layers.leave(name));

        let mut declared: HashSet<String> =
            self.given.iter().map(|(name, _)| name.clone()).collect();
        let path = scope.path;
        let activation = self.added_to_lists(&environment, earlier);
        for (name, value) in layers.resolve(Resolver { path, environment: &environment, stage })? {
            environment.set(&name, value);
            declared.insert(name);
        }
        // `PATH=/new:$PATH`, exported in another environment, knows nothing of this suite's.
        for (name, mut folders) in activation {
            let list = environment.get(name).unwrap_or_default();
            folders.retain(|folder| !has_entry(&list, folder));
            environment.prepend(name, folders);
        }
        for (name, list) in scope.prepend() {
            let resolver = Resolver { path, environment: &environment, stage };
            let folders =
                list.iter().filter_map(|folder| resolver.file_name(Some(folder)).transpose());
            environment.prepend(name, folders.collect::<Result<Vec<_>>>()?);
            let place = format!("{}: `prepend`", path.display());
            config::check_variable(name, &environment.get(name).unwrap_or_default(), &place)?;
            declared.insert(name.into());
        }
        environment.prepend("PATH", self.exports.iter().flat_map(|exports| &exports.paths).rev());
        Ok(Built { path, stage, environment, declared })
    }

    /// For each list that `exports` replace, the entries that an activation had given it.
    fn added_to_lists<'e>(
        &self,
        activated: &Environment,
        exports: &'e [Exports],
    ) -> Vec<(&'e str, Vec<String>)> {
        let names = exports.iter().flat_map(|it| &it.variables).map(|(name, _)| name.as_str());
        let added = |name| {
            let [before, after] =
                [&self.base, activated].map(|it| it.get(name).unwrap_or_default());
            let entries = after.split(':').filter(|entry| !has_entry(&before, entry));
            (name, entries.map(String::from).collect())
        };
        names.filter(|name| is_list(name)).map(added).collect()
    }

    async fn activate(&mut self, scope: &Scope<'_>, console: &mut Console) -> Result<Environment> {
        let draft = self.draft(scope, None)?;
        let (args, resolver) = (self.args, draft.resolver().at(Stage::Final));
        let mut environment = self.base.clone();

        if let Some((name, place)) =
            chosen(args.conda.as_ref(), "--conda", scope.pick(|it| it.conda), resolver)?
        {
            let conda = Conda::new(&name, &draft.environment);
            if let Some((_, known)) = self.activated.iter().find(|(known, _)| *known == conda) {
                environment = known.clone();
            } else {
                console.begin_step(&format!("Activate {name}"));
                // These tell a client where to look, and the file may set them.
                for name in ["CONDA_ENVS_DIRS", "CONDA_ENVS_PATH", "CONDARC", "MAMBA_ROOT_PREFIX"] {
                    draft
                        .environment
                        .get(name)
                        .into_iter()
                        .for_each(|value| environment.set(name, value));
                }
                let printed = conda
                    .activate(&mut environment)
                    .await
                    .map_err(|error| unusable(&place, &error))?;
                hide_secrets(&environment, console);
                printed.lines().for_each(|line| console.line(line));
                self.activated.push((conda, environment.clone()));
            }
        }
        if let Some((folder, place)) =
            chosen(args.venv.as_ref(), "--venv", scope.pick(|it| it.venv), resolver)?
        {
            let activated = gpu_test_env::activate_venv(Path::new(&folder), &mut environment);
            activated.map_err(|error| unusable(&place, &error))?;
        }
        Ok(environment)
    }

    async fn site_packages(&mut self, scope: &Scope<'_>, draft: &Built<'_>) -> Option<PathBuf> {
        let python = self.interpreter(scope, draft).ok()?;
        if !self.site_packages.contains_key(&python) {
            let mut command = draft.environment.command(&python.program);
            command.args(&python.args);
            self.site_packages.insert(python.clone(), gpu_test_env::site_packages(command).await);
        }
        self.site_packages[&python].clone()
    }
}

fn unusable(place: &str, error: &Error) -> anyhow::Error {
    let hint = match error {
        Error::NoConda { .. } => {
            "give its prefix, name its client in CONDA_EXE or MAMBA_EXE, or create it in the setup-script"
        }
        Error::NoVenv(_) => {
            "it is activated before any `setup` step; the setup-script can create it"
        }
        _ => "look at the scripts in its etc/conda/activate.d",
    };
    hint::error(format!("{place}: {error}"), hint)
}

/// A flag's value or else the file's, with where it was given. An empty one chooses nothing.
fn chosen(
    flag: Option<&String>,
    flag_name: &str,
    value: Option<&Value>,
    resolver: Resolver<'_>,
) -> Result<Option<(String, String)>> {
    let chosen = match flag {
        Some(text) => Some((text.clone(), flag_name.into())),
        None => resolver.file_name(value)?.zip(value.map(|value| resolver.place(value))),
    };
    Ok(chosen.filter(|(text, _)| !text.is_empty()))
}

fn hide_secrets(environment: &Environment, console: &mut Console) {
    let variables =
        environment.iter().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()));
    console.secrets_mut().add_environment(variables);
}
