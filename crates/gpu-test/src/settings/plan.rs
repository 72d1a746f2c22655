//! The settings of `gpu-test plan`, which reads the file once for each platform.

use std::collections::HashSet;
use std::time::Duration;

use gpu_test_env::Environment;
use indexmap::IndexSet;

use super::env::EnvSpec;
use super::history::HistoryLocation;
use super::skip::SkipRule;
use super::suite_names::choose_whole;
use super::work::{self, SuiteKind};
use crate::base::error::{Failure, Result};
use crate::base::values;
use crate::cli::{EnvironmentFlags, PlanArgs, Selection, SizeFlags};
use crate::config::{ConfigFile, Scope, WorkKey};
use crate::console::Console;

/// The platforms and the suites that a plan is asked for.
pub(crate) struct PlanSpec<'a> {
    args: &'a PlanArgs,
    /// Never empty: a file with no `platforms` has one entry, with no name.
    platforms: Vec<(Option<String>, Scope)>,
    suites: Vec<String>,
}

/// One suite on one platform. A job names a suite, and so runs all of its variants.
pub(crate) struct PlannedSuite {
    pub(crate) platform: Option<String>,
    pub(crate) name: String,
    pub(crate) shards: ShardPolicy,
    /// A suite with no `variants` has one entry.
    pub(crate) variants: Vec<PlannedVariant>,
}

pub(crate) struct PlannedVariant {
    pub(crate) label: Option<String>,
    pub(crate) kind: SuiteKind,
    pub(crate) skip_rule: SkipRule,
    /// How many files a `script` suite has, if that can be told on this machine.
    pub(crate) script_files: Option<usize>,
}

/// How many shards a suite should get.
#[derive(Clone, Copy)]
pub(crate) struct ShardPolicy {
    pub(crate) target: ShardTarget,
    pub(crate) max: Option<u32>,
}

#[derive(Clone, Copy)]
pub(crate) enum ShardTarget {
    Count(u32),
    /// As few as end within this time.
    Within(Duration),
}

impl<'a> PlanSpec<'a> {
    pub(crate) fn new(args: &'a PlanArgs, file: &ConfigFile) -> Result<Self> {
        let asked = args.platform.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let mut names: IndexSet<_> = asked.map(|name| Some(name.to_owned())).collect();
        if names.is_empty() {
            names.extend(file.platforms()?.into_iter().map(Some));
        }
        if names.is_empty() {
            names.insert(None);
        }
        let mut platforms = Vec::new();
        for name in names {
            let config = file.for_platform(name.as_deref())?;
            platforms.push((name, config));
        }

        // `-i` and `-x` may name a suite that only one of the platforms has.
        let known: IndexSet<_> =
            platforms.iter().flat_map(|(_, config)| config.suite_names()).collect();
        let selection = Selection {
            include: args.include.clone(),
            exclude: args.exclude.clone(),
            ..Selection::default()
        };
        let suites = choose_whole(&Vec::from_iter(known), &selection)?
            .into_iter()
            .map(String::from)
            .collect();
        Ok(Self { args, platforms, suites })
    }

    /// One history serves the whole plan, so the first platform's `history` counts.
    pub(crate) fn history(&self) -> Result<HistoryLocation> {
        HistoryLocation::resolve(&self.args.history, &self.platforms[0].1)
    }

    /// `has_files` is whether the project's files are in the current folder.
    pub(crate) fn suites(&self, has_files: bool, console: &Console) -> Result<Vec<PlannedSuite>> {
        let mut planned = Vec::new();
        for (platform, config) in &self.platforms {
            let flags = EnvironmentFlags::default();
            let whole = EnvSpec::new(&flags, config.clone(), Environment::inherited(), console)?;
            for name in config.suite_names() {
                if !self.suites.iter().any(|chosen| chosen == name) {
                    continue;
                }
                let suite = whole.for_scope(config.suite(name)?, console);
                let shards = ShardPolicy::resolve(&self.args.size, &suite)?;
                let mut variants = Vec::new();
                for scope in suite.scope.variants()? {
                    let spec = whole.for_scope(scope, console);
                    variants.push(PlannedVariant::resolve(&spec, platform.as_deref(), has_files)?);
                }
                let platform = platform.clone();
                planned.push(PlannedSuite { platform, name: name.into(), shards, variants });
            }
        }
        Ok(planned)
    }
}

impl PlannedVariant {
    fn resolve(spec: &EnvSpec, platform: Option<&str>, has_files: bool) -> Result<Self> {
        let mut skip_rule = SkipRule::for_plan(&spec.scope, spec.resolver(spec.before_setup()?))?;
        if let Some(platform) = platform {
            skip_rule.suite = format!("{} on {platform}", skip_rule.suite);
        }
        Ok(Self {
            label: spec.scope.variant.clone(),
            kind: SuiteKind::of(&spec.scope)?,
            skip_rule,
            script_files: count_script_files(spec, has_files)?,
        })
    }
}

/// Returns `None` if a pattern matches nothing here, since it may on the machine that runs it.
fn count_script_files(spec: &EnvSpec, has_files: bool) -> Result<Option<usize>> {
    let WorkKey::Script(patterns) = spec.scope.work()? else { return Ok(None) };
    let file = spec.resolver(spec.before_setup()?);
    let folder = match spec.scope.get(|keys| keys.working_directory) {
        _ if !has_files => None,
        None => Some(spec.workspace().into()),
        named => file.folder(named)?,
    };
    let mut files = HashSet::new();
    for pattern in patterns {
        let found = match (file.text(Some(pattern))?, &folder) {
            (Some(name), _) if !name.contains(['*', '?', '[']) => vec![name.into()],
            (_, Some(folder)) => work::script_files(std::slice::from_ref(pattern), file, folder)?,
            _ => Vec::new(),
        };
        if found.is_empty() {
            return Ok(None);
        }
        files.extend(found);
    }
    Ok(Some(files.len()))
}

impl ShardPolicy {
    fn resolve(flags: &SizeFlags, suite: &EnvSpec) -> Result<Self> {
        let scope = &suite.scope;
        let file = suite.resolver(suite.before_setup()?).strict();
        let wrong = |problem: &str, hint: &str| {
            let problem = format!("{}: suite `{}`: {problem}", scope.path.display(), scope.name);
            Err(Failure::usage(problem).with_hint(hint))
        };
        let own_levels = scope.levels().count();
        let sets_shards =
            |variant: &Scope| variant.levels().skip(own_levels).any(|keys| keys.shards.is_some());
        if scope.variants()?.iter().any(sets_shards) {
            return wrong("a variant cannot have `shards`", "set it on the suite");
        }
        // A level that has only `max` leaves the count or the target to a less specific one.
        let keys = scope
            .get(|level| level.shards.filter(|keys| keys.count.is_some() || keys.target.is_some()));
        let target = match (flags.shards, flags.target_duration, keys) {
            (Some(count), ..) => Some(ShardTarget::Count(count)),
            (_, Some(time), _) => Some(ShardTarget::Within(time)),
            (.., Some(keys)) if keys.count.is_some() && keys.target.is_some() => {
                return wrong("`shards` has both `count` and `target`", "`max` limits a target");
            }
            (.., Some(keys)) => {
                let count = file.parse(keys.count.as_ref(), values::shard_count)?;
                let time = file.parse(keys.target.as_ref(), values::positive_time)?;
                count.map(ShardTarget::Count).or(time.map(ShardTarget::Within))
            }
            (.., None) => None,
        };
        let mut max = flags.max_shards;
        if max.is_none() && flags.shards.is_none() {
            max = file.parse(scope.get(|keys| keys.shards?.max.as_ref()), values::shard_count)?;
        }
        Ok(Self { target: target.unwrap_or(ShardTarget::Count(1)), max })
    }
}
