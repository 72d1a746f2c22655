//! The variables that the flags and the file define, for the whole run or for one suite.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpu_test_env::Environment;

use super::json_overrides::JsonOverrides;
use super::step::StepSpec;
use super::step_exports::StepExports;
use super::suite_names;
use crate::base::error::{Failure, Result};
use crate::base::os::{LIST_SEPARATOR, is_list};
use crate::cli::EnvironmentFlags;
use crate::config::{self, ConfigFile, EnvMaps, Phase, Resolver, Scope, Value, shown};
use crate::console::Console;
use crate::{host, repository};

/// Reads the file that `--config` names, and applies `--platform`.
pub(crate) fn load_config(flags: &EnvironmentFlags) -> Result<Scope> {
    ConfigFile::read(flags.config.as_deref())?.for_platform(flags.platform.as_deref())
}

/// How to build the environment of one suite, or of the steps and uploads of the whole run.
/// `environment/` does the building, which may activate conda or probe the GPUs.
#[derive(Clone)]
pub(crate) struct EnvSpec {
    pub(super) scope: Scope,
    pub(super) inputs: Rc<Inputs>,
    before_setup: Result<ResolvedEnv>,
}

/// What comes from outside the file, and so is the same for every suite.
pub(super) struct Inputs {
    pub(super) flags: EnvironmentFlags,
    pub(super) inherited: Environment,
    workspace: PathBuf,
    pub(super) json: JsonOverrides,
    base: Environment,
}

/// The variables that a process gets, and that the file's values expand with.
#[derive(Clone)]
pub(crate) struct ResolvedEnv {
    pub(crate) variables: Environment,
    /// The same variables with [placeholders](shown).
    pub(crate) shown: Environment,
    /// The names that a flag, the file or a step has set.
    pub(crate) declared: HashSet<String>,
    /// Whether a value that needs a missing variable is an error yet.
    pub(crate) phase: Phase,
}

impl ResolvedEnv {
    /// The value of a variable as a log may show it. Returns `None` if only its name may be shown.
    pub(crate) fn shown_value(&self, name: &str) -> Option<String> {
        if shown::is_public(name) {
            return self.variables.get(name);
        }
        let value = self.shown.get(name)?;
        let is_concealed = !value.is_empty() && value == shown::conceal(name, &value);
        if is_concealed { None } else { Some(shown::for_people(&value)) }
    }
}

impl EnvSpec {
    /// Reads the configuration, and returns the spec of `suite`, or else that of the whole run.
    pub(crate) fn load(
        flags: &EnvironmentFlags,
        suite: Option<&str>,
        console: &Console,
    ) -> Result<Self> {
        let config = load_config(flags)?;
        let scope = suite.map_or(Ok(config.clone()), |name| one_scope(&config, name, console))?;
        Self::new(flags, scope, Environment::inherited(), console)
    }

    /// `inherited` holds the variables of this process.
    pub(crate) fn new(
        flags: &EnvironmentFlags,
        scope: Scope,
        inherited: Environment,
        console: &Console,
    ) -> Result<Self> {
        let workspace = repository::workspace()?;
        let json = JsonOverrides::read(flags, console)?;

        let mut base = passed_on(&inherited);
        base.set("WORKSPACE", &workspace);
        base.remove("GPU_COUNT");
        for (name, value) in json.iter() {
            base.set(name, value);
        }
        let inputs = Inputs { flags: flags.clone(), inherited, workspace, json, base };
        Ok(Self::with_inputs(scope, Rc::new(inputs), console))
    }

    /// The spec of another scope, under the same flags.
    pub(super) fn for_scope(&self, scope: Scope, console: &Console) -> Self {
        Self::with_inputs(scope, Rc::clone(&self.inputs), console)
    }

    /// The variables that a suite of this run has before set-up, if the configuration has that suite.
    pub(crate) fn variables_of(
        &self,
        name: &str,
        variant: Option<&str>,
        console: &Console,
    ) -> Option<Environment> {
        let variants = self.scope.suite(name).ok()?.variants().ok()?;
        let scope = variants.into_iter().find(|scope| scope.variant.as_deref() == variant)?;
        Some(self.for_scope(scope, console).before_setup().ok()?.variables.clone())
    }

    /// A mistake in the variables is kept for [`Self::before_setup`] to return. That way the
    /// secrets of every scope are masked before an error from any of them can quote one.
    fn with_inputs(scope: Scope, inputs: Rc<Inputs>, console: &Console) -> Self {
        let variables = inputs.base.clone();
        let shown = shown::conceal_all(&variables);
        let phase = Phase::BeforeSetup;
        let base = ResolvedEnv { variables, shown, declared: HashSet::new(), phase };
        let mut spec = Self { scope, inputs, before_setup: Ok(base) };
        spec.before_setup = spec.before_setup_for(None);
        if let Ok(env) = &spec.before_setup {
            console.add_secrets_in(env.variables.iter());
        }
        spec
    }

    /// The suite's name with its variant, which is empty for the whole run.
    pub(crate) fn title(&self) -> String {
        self.scope.title()
    }

    pub(crate) fn suite_and_variant(&self) -> (&str, Option<&str>) {
        (&self.scope.name, self.scope.variant.as_deref())
    }

    pub(crate) fn workspace(&self) -> &Path {
        &self.inputs.workspace
    }

    /// Whether an `env` map of the file has this variable.
    pub(crate) fn is_in_file(&self, name: &str) -> bool {
        let levels = self.scope.shared_levels().chain(self.scope.suite_levels());
        levels.filter_map(|level| level.env).any(|map| map.contains_key(name))
    }

    /// Whether an `env` map of the suite or its variant sets this variable, without its earlier value.
    pub(crate) fn is_replaced_by_suite(&self, name: &str) -> bool {
        let uses = [format!("${name}"), format!("${{{name}")];
        let is_replaced = |value: &&Value| !uses.iter().any(|it| value.value.contains(it));
        self.scope.sets_itself(|level| level.env?.get(name).filter(is_replaced))
    }

    pub(crate) fn json_overrides(&self) -> &JsonOverrides {
        &self.inputs.json
    }

    /// The variables of this process that steps and tests get too.
    pub(crate) fn inherited(&self) -> Environment {
        passed_on(&self.inputs.inherited)
    }

    /// What every environment starts from: [`Self::inherited`], `WORKSPACE` and the JSON overrides.
    pub(crate) fn base(&self) -> &Environment {
        &self.inputs.base
    }

    /// The variables that are known before anything is activated or set up.
    pub(crate) fn before_setup(&self) -> Result<&ResolvedEnv> {
        self.before_setup.as_ref().map_err(Clone::clone)
    }

    /// As [`Self::before_setup`], with a step's own `env` on top.
    pub(super) fn before_setup_for(&self, step: Option<StepSpec<'_>>) -> Result<ResolvedEnv> {
        self.apply(self.base().clone(), &StepExports::default(), step, Phase::BeforeSetup)
    }

    /// Applies to `variables` the file's `env` maps with the steps' exports between them, then the
    /// `env` of `step`, and then `prepend`.
    pub(crate) fn apply(
        &self,
        mut variables: Environment,
        exports: &StepExports<'_>,
        step: Option<StepSpec<'_>>,
        phase: Phase,
    ) -> Result<ResolvedEnv> {
        let path = &self.scope.path;
        let mut shown = shown::conceal_all(&variables);
        let file = Resolver { path, variables: &variables, shown: &shown, phase };
        let values = self.resolve_maps(&exports.earlier, &exports.own, step, file)?;

        let conceal = |&pair: &&(String, String)| match pair {
            _ if exports.written.contains(&pair) => pair.clone(),
            (name, value) => (name.clone(), shown::conceal(name, value)),
        };
        let [earlier, own] =
            [&exports.earlier, &exports.own].map(|all| all.iter().map(conceal).collect::<Vec<_>>());
        let [earlier, own] = [&earlier, &own].map(Vec::from_iter);
        for (name, value) in self.resolve_maps(&earlier, &own, step, file.concealing())? {
            shown.set(name, value);
        }

        let mut declared: HashSet<_> =
            self.inputs.json.iter().map(|(name, _)| name.clone()).collect();
        for (name, value) in values {
            variables.set(&name, value);
            declared.insert(name);
        }
        for kept in &exports.kept_entries {
            kept.restore(&mut variables);
        }
        for (name, list) in self.scope.prepend() {
            let file = Resolver { path, variables: &variables, shown: &shown, phase };
            let [folders, shown_folders] =
                [file, file.concealing()].map(|file| file.file_names(list));
            let (mut folders, mut shown_folders) = (folders?, shown_folders?);
            if is_list(name) {
                self.add_from_workspace(&mut folders, &mut shown_folders, file);
            }
            variables.prepend(name, folders);
            shown.prepend(name, shown_folders);
            let place = format!("{}: `prepend`", path.display());
            config::check_variable(name, &variables.get(name).unwrap_or_default(), &place)?;
            declared.insert(name.into());
        }
        variables.prepend("PATH", exports.paths.iter().rev());
        Ok(ResolvedEnv { variables, shown, declared, phase })
    }

    /// A relative entry of a search path counts from the folder that the tests run in. If it leads nowhere
    /// from there, but does from the workspace, that folder is added behind it.
    fn add_from_workspace(&self, entries: &mut [String], shown: &mut [String], file: Resolver<'_>) {
        let Ok(Some(directory)) = file.folder(self.scope.get(|keys| keys.working_directory)) else {
            return;
        };
        let both = |entry: &str| {
            format!("{entry}{LIST_SEPARATOR}{}", self.workspace().join(entry).display())
        };
        for (entry, shown) in entries.iter_mut().zip(shown) {
            if !directory.join(&entry).exists() && self.workspace().join(&entry).exists() {
                (*entry, *shown) = (both(entry), both(shown));
            }
        }
    }

    /// The variables of the `env` maps, with the exports of `earlier` steps and the suite's `own`.
    fn resolve_maps(
        &self,
        earlier: &[&(String, String)],
        own: &[&(String, String)],
        step: Option<StepSpec<'_>>,
        file: Resolver<'_>,
    ) -> Result<Vec<(String, String)>> {
        let mut maps = EnvMaps::default();
        for (number, level) in self.scope.shared_levels().enumerate() {
            maps.add_map(level.env);
            maps.forget(self.variables_decided_after(number, file));
        }
        maps.add_literals(earlier.iter().copied());
        maps.forget(self.variables_decided_by_suite(earlier, file));
        for level in self.scope.suite_levels() {
            maps.add_map(level.env);
        }
        maps.add_literals(own.iter().copied());
        maps.add_map(step.and_then(|step| step.keys.env.as_ref()));
        for (name, _) in self.inputs.json.iter() {
            maps.ignore_in_file(name);
        }
        maps.resolve(file)
    }

    /// The folder that the tests run in.
    pub(crate) fn directory(&self, env: &ResolvedEnv) -> Result<PathBuf> {
        let named = self.resolver(env).folder(self.scope.get(|keys| keys.working_directory))?;
        Ok(named.unwrap_or_else(|| self.workspace().into()))
    }

    /// Reads the file's values with the variables of `env`.
    pub(super) fn resolver<'a>(&'a self, env: &'a ResolvedEnv) -> Resolver<'a> {
        let ResolvedEnv { variables, shown, phase, .. } = env;
        Resolver { path: &self.scope.path, variables, shown, phase: *phase }
    }
}

/// The suite or the variant that `--suite` names.
fn one_scope(config: &Scope, name: &str, console: &Console) -> Result<Scope> {
    let mut variants = suite_names::variants(config, name)?;
    let first = variants.swap_remove(0);
    if variants.is_empty() {
        return Ok(first);
    }
    let hint = format!("name one, as in --suite '{}'", first.title());
    if name.contains('(') {
        return Err(Failure::usage(format!("`{name}` names several variants")).with_hint(hint));
    }
    console.warning(&format!("this leaves out what the variants of `{name}` set; {hint}"));
    config.suite(&first.name)
}

/// Leaves out the tokens and the inputs that are meant for gpu-test alone.
fn passed_on(inherited: &Environment) -> Environment {
    let is_for_us = |name: &OsStr| {
        let name = name.to_string_lossy();
        gpu_test_ci::is_withheld(&name) || host::is_action_input(&name)
    };
    inherited.iter().filter(|(name, _)| !is_for_us(name)).collect()
}
