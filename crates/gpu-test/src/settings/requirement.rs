//! What a suite needs, from the flags and each level's `require`.

use std::time::Duration;

use gpu_test_probe::{Hardware, packages};
use gpu_test_runner::Share;
use indexmap::IndexMap;
use indicatif::BinaryBytes;

use super::env::{EnvSpec, ResolvedEnv};
use super::work::SuiteKind;
use crate::base::error::Result;
use crate::base::values::{self, FailOrSkip};
use crate::base::{requirement_values as parsers, words};
use crate::cli::RequireFlags;
use crate::config::{Phase, Require, Resolver, Value};
use crate::host;

#[derive(Clone)]
pub(crate) struct Requirement {
    pub(crate) hardware: Hardware,
    /// Whether the suite must find a GPU because it leases them in CI, and `hardware` leaves that open.
    pub(crate) needs_gpu_to_lease: bool,
    /// Whether a torch, if there is one, has to see the required GPUs.
    pub(crate) torch_sees_gpus: bool,
    /// How long to wait for GPUs that another job is using.
    pub(crate) wait: Duration,
    pub(crate) commands: Vec<String>,
    pub(crate) packages: packages::Requirements,
    /// Whether a suite that lacks something is skipped, rather than failed.
    pub(crate) skips_if_unmet: bool,
    /// The packages whose versions a flag asks for. `unmet: skip` does not excuse these.
    pub(crate) versions_from_flags: Vec<String>,
}

impl Requirement {
    /// A flag replaces a single value of the file, and adds to a list. `lease` is `--gpus-per-worker`.
    pub(crate) fn resolve(
        flags: &RequireFlags,
        lease: Option<Share>,
        spec: &EnvSpec,
        env: &ResolvedEnv,
    ) -> Result<Self> {
        let file = spec.resolver(env);
        let maps: Vec<_> = spec.scope.levels().filter_map(|level| level.require).collect();
        let value = |key: fn(&Require) -> &Option<Value>| {
            maps.iter().rev().find_map(|map| key(map).as_ref())
        };
        let list = |key: fn(&Require) -> Option<&[Value]>| {
            maps.iter().rev().find_map(|map| key(map)).unwrap_or_default()
        };

        // Hardware is checked before set-up, when the default of `${N:-8}` may not be the final value.
        let is_known =
            |value: &&Value| env.phase == Phase::Final || !spec.step_may_change(value, env);
        let known = |key| value(key).filter(is_known);

        let mut hardware = Hardware::default();
        let gpus = flags.gpus.or(file.parse(known(|keys| &keys.gpus), values::count)?);
        hardware.gpus = gpus.map(|count| count as usize);
        let free_memory = file.parse(known(|keys| &keys.free_memory), parsers::size)?;
        hardware.free_memory = flags.free_memory.or(free_memory);
        let capability = file.parse(known(|keys| &keys.compute_capability), values::from_str)?;
        hardware.compute_capability = flags.compute_capability.or(capability);

        // `require.gpus` decides even while its value still waits for a variable from set-up.
        let names_gpus =
            flags.gpus.is_some() || value(|keys| &keys.gpus).is_some() || hardware.count() > 0;
        let needs_gpu_to_lease =
            host::job().is_some() && !names_gpus && asks_for_leases(lease, spec, file)?;

        let mut flag_versions = flags.version_of.clone();
        flag_versions.extend(flags.versions.torch_ver.clone().map(|torch| ("torch".into(), torch)));
        flag_versions.extend(flags.versions.cuda_ver.clone().map(|cuda| ("cuda".into(), cuda)));
        let mut versions = versions(&maps, file)?;
        versions.extend(flag_versions.clone());

        let mut packages = packages::Requirements::default();
        packages.versions = versions.into_iter().collect();
        packages.imports =
            file.parse_each(list(|keys| keys.imports.as_deref()), parsers::module)?;
        packages.imports.extend_from_slice(&flags.imports);
        packages.symbols =
            file.parse_each(list(|keys| keys.symbols.as_deref()), parsers::symbol)?;
        packages.symbols.extend_from_slice(&flags.symbols);
        packages.presets = file.parse_each(list(|keys| keys.preset.as_deref()), parsers::preset)?;
        packages.presets.extend_from_slice(&flags.presets);
        let timeout = file.parse(value(|keys| &keys.timeout), values::time_limit)?;
        packages.timeout = flags.timeout.or(timeout).unwrap_or(packages.timeout);
        let commands = file.parse_each(list(|keys| keys.commands.as_deref()), parsers::command)?;

        // These two keys decide what happens before set-up, and so cannot wait for its variables.
        let wait = file.strict().parse(value(|keys| &keys.wait), values::time)?;
        let unmet = file.strict().parse(value(|keys| &keys.unmet), values::choice)?;
        Ok(Self {
            hardware,
            needs_gpu_to_lease,
            torch_sees_gpus: file.parse(value(|keys| &keys.torch_sees_gpus), values::boolean)?
                != Some(false),
            wait: flags.wait.or(wait).unwrap_or_default(),
            commands: [commands, flags.commands.clone()].concat(),
            packages,
            skips_if_unmet: unmet == Some(FailOrSkip::Skip),
            versions_from_flags: flag_versions.into_iter().map(|(name, _)| name).collect(),
        })
    }

    /// A few words for each thing that is required.
    pub(crate) fn describe(&self) -> Vec<String> {
        let Self { hardware, packages, .. } = self;
        let mut items = Vec::new();
        if hardware.count() > 0 {
            items.push(words::count(hardware.count(), "GPU"));
            items.extend(hardware.free_memory.map(|bytes| format!("{} free", BinaryBytes(bytes))));
            let capability = hardware.compute_capability.map(String::from);
            items.extend(capability.map(|capability| format!("compute capability {capability}")));
        }
        if self.needs_gpu_to_lease {
            items.push("a GPU to lease".into());
        }
        items.extend(self.commands.iter().map(|name| format!("the command {name}")));
        items.extend(packages.versions.iter().map(|(name, wanted)| format!("{name} {wanted}")));
        items.extend(packages.imports.iter().map(|module| format!("the module {module}")));
        items.extend(packages.symbols.iter().map(|(module, name)| format!("{module}:{name}")));
        items.extend(packages.presets.iter().map(|preset| format!("a whole {preset:?}")));
        items
    }
}

/// A suite that is one command hands out GPUs itself. A lease that is set for all suites, by the flag
/// or at a higher level, is not meant for it.
fn asks_for_leases(flag: Option<Share>, spec: &EnvSpec, file: Resolver<'_>) -> Result<bool> {
    let scope = &spec.scope;
    let key = if SuiteKind::of(scope).is_ok_and(SuiteKind::is_command) {
        scope.suite_levels().rev().find_map(|level| level.gpus_per_worker)
    } else if flag.is_some() {
        return Ok(true);
    } else {
        scope.get(|keys| keys.gpus_per_worker)
    };
    Ok(file.parse(key, values::share)?.is_some())
}

/// Merges the `versions` of all levels. An empty version requires nothing, which is how a suite opts
/// out of the top level's.
fn versions(maps: &[&Require], file: Resolver<'_>) -> Result<IndexMap<String, String>> {
    let mut written = IndexMap::new();
    for (name, value) in maps.iter().flat_map(|map| &map.versions).flatten() {
        let invalid = |hint| file.error(value, format!("invalid name `{name}`")).with_hint(hint);
        written.insert(parsers::package(name).map_err(invalid)?, value);
    }
    let mut versions = IndexMap::new();
    for (name, value) in written {
        if file.text(Some(value))?.is_some_and(|text| !text.is_empty()) {
            versions
                .extend(file.parse(Some(value), parsers::version)?.map(|version| (name, version)));
        }
    }
    Ok(versions)
}
