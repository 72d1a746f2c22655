//! The keys that skip a suite before any set-up: `when-changed`, `skip-drafts` and `skip-on-os`.

use std::env::consts::OS;
use std::path::{Path, PathBuf};

use gpu_test_changes::Filter;

use crate::base::error::Result;
use crate::base::values;
use crate::cli::Selection;
use crate::config::{Resolver, Scope, WhenChanged};
use crate::repository::names_from_root;

/// When one suite is skipped.
pub(crate) struct SkipRule {
    /// What messages call the suite.
    pub(crate) suite: String,
    pub(crate) skip_drafts: bool,
    pub(crate) skip_on_this_os: bool,
    pub(crate) when_changed: Option<ChangeFilter>,
}

/// The files that a suite depends on.
pub(crate) struct ChangeFilter {
    pub(crate) filter: Filter,
    /// The patterns and the regular expression as they are written, for messages.
    pub(crate) written: Vec<String>,
}

/// What the rules of all suites are judged by.
pub(crate) struct SkipSettings {
    /// The revision to compare with, from `--base`.
    pub(crate) base: Option<String>,
    /// Suites that were asked for by name, or by a plan, run whatever has changed.
    pub(crate) suites_are_named: bool,
    pub(crate) paths: RepoPaths,
}

/// Paths from the repository's root, which is how changed files are named.
pub(crate) struct RepoPaths {
    /// The files that configure the run. If one of them has changed, no suite is skipped.
    pub(crate) settings: Vec<PathBuf>,
    /// The results folder.
    pub(crate) out: Option<PathBuf>,
    /// The folder that gpu-test runs in.
    pub(crate) workspace: Option<PathBuf>,
}

impl RepoPaths {
    /// Takes paths from the current folder, which is in a clone of the repository.
    pub(crate) fn in_clone(settings: &[&Path], out: Option<&Path>) -> Self {
        Self {
            settings: settings.iter().copied().flat_map(names_from_root).collect(),
            out: out.into_iter().flat_map(names_from_root).find(|out| out.file_name().is_some()),
            workspace: names_from_root(Path::new(".")).pop(),
        }
    }
}

impl SkipRule {
    pub(super) fn for_run(
        scope: &Scope,
        file: Resolver<'_>,
        selection: &Selection,
    ) -> Result<Self> {
        let mut rule = Self::for_plan(scope, file)?;
        if let Some(systems) = scope.get(|keys| keys.skip_on_os) {
            let systems = file.parse_each(systems, values::operating_system)?;
            rule.skip_on_this_os = systems.contains(&OS) && !selection.ignore_skip_on_os;
        }
        Ok(rule)
    }

    /// Leaves `skip-on-os` out, since a plan is made on another machine than runs the suite.
    pub(super) fn for_plan(scope: &Scope, file: Resolver<'_>) -> Result<Self> {
        let skip_drafts = file.parse(scope.get(|keys| keys.skip_drafts), values::boolean)?;
        let when_changed = match scope.get(|keys| keys.when_changed) {
            Some(keys) => change_filter(keys, file)?,
            None => None,
        };
        Ok(Self {
            suite: scope.title(),
            skip_drafts: skip_drafts == Some(true),
            skip_on_this_os: false,
            when_changed,
        })
    }
}

/// Returns `None` for an empty list, which is how a suite opts out of the top level's condition.
fn change_filter(keys: &WhenChanged, file: Resolver<'_>) -> Result<Option<ChangeFilter>> {
    let patterns = keys.paths.as_deref().unwrap_or_default();
    let Some(first) = patterns.iter().chain(&keys.regex).next() else { return Ok(None) };
    if keys.regex.is_none() && patterns.iter().all(|pattern| pattern.value.starts_with('!')) {
        let problem = "`when-changed` would never match: a `!` pattern only takes files away";
        return Err(file.error(first, problem).with_hint(r#"put "**" first"#));
    }
    let mut filter = Filter::new(patterns.iter().map(|pattern| &pattern.value));
    if let Some(regex) = &keys.regex {
        filter = filter.and_then(|filter| filter.or_regex(&regex.value));
    }
    Ok(Some(ChangeFilter {
        filter: filter.map_err(|error| file.error(first, error.to_string()))?,
        written: patterns.iter().chain(&keys.regex).map(|text| text.value.clone()).collect(),
    }))
}
