//! Applies `when-changed`, `skip-drafts` and `skip-on-os`. Whenever there is doubt, a suite runs.

use std::collections::BTreeSet;
use std::env::consts::OS;
use std::path::Path;

use gpu_test_changes::{Changes, File, Filter, List};
use gpu_test_ci::Job;

use crate::console::Console;
use crate::host;
use crate::repository::changes;
use crate::settings::{ChangeFilter, RepoPaths, SkipRule, SkipSettings};
use crate::store::results_dir::LOGS;

/// Whether a suite runs, and why.
pub(crate) enum Decision {
    Skipped(String),
    /// The suite runs because a changed file matches its `when-changed`.
    Matched(String),
    /// The suite runs because nothing calls for a skip.
    Runs(&'static str),
}

impl Decision {
    /// Logs which changed file makes the suite of `rule` run, if one does.
    pub(crate) fn log_match(&self, rule: &SkipRule, console: &Console) {
        if let Self::Matched(reason) = self {
            console.notice(&format!("Suite {} runs: {reason}", rule.suite));
        }
    }

    pub(crate) fn skip_reason(&self) -> Option<&str> {
        if let Self::Skipped(reason) = self { Some(reason) } else { None }
    }
}

/// The reason of a run or a plan in which all suites were skipped, for these `reasons`.
pub(crate) fn reason_for_skipping_all(reasons: &[Option<&str>]) -> Option<String> {
    let first = *reasons.first()?;
    let is_shared = reasons.iter().all(|&reason| reason == first);
    if is_shared { first.map(String::from) } else { Some("every suite was skipped".into()) }
}

/// Returns one decision for each rule. The changed files are looked up only if a rule needs them.
pub(crate) async fn decide(
    rules: &[&SkipRule],
    settings: &SkipSettings,
    console: &Console,
) -> Vec<Decision> {
    let filters = rules.iter().flat_map(|rule| &rule.when_changed);
    for warning in filters.flat_map(|when| when.filter.warnings()).collect::<BTreeSet<_>>() {
        console.warning(&format!("`when-changed`: {warning}"));
    }

    let filters_apply =
        (host::job().is_some() || settings.base.is_some()) && !settings.suites_are_named;
    let needs_changes =
        rules.iter().any(|rule| rule.when_changed.is_some() && unconditional_skip(rule).is_none());
    let changed =
        if filters_apply && needs_changes { changed_files(settings, console).await } else { None };
    let decide = |rule: &&SkipRule| match (unconditional_skip(rule), &rule.when_changed, &changed) {
        (Some(reason), ..) => Decision::Skipped(reason),
        _ if settings.suites_are_named => Decision::Runs("it is asked for by name"),
        (_, None, _) => Decision::Runs("no rule skips it"),
        (_, Some(when), Some(changed)) => {
            apply_filter(&rule.suite, when, changed, &settings.paths, console)
        }
        _ if filters_apply => Decision::Runs("`when-changed` skips no suite this time"),
        _ => Decision::Runs("`when-changed` applies only in CI, or with --base"),
    };
    rules.iter().map(decide).collect()
}

/// Why the suite is skipped whatever has changed, if it is.
fn unconditional_skip(rule: &SkipRule) -> Option<String> {
    let is_draft = host::job().and_then(Job::pull_request).is_some_and(|pull| pull.draft);
    if rule.skip_on_this_os {
        Some(format!("this is {OS}, which `skip-on-os` names"))
    } else if is_draft && rule.skip_drafts {
        Some("the pull request is a draft, and `skip-drafts` is set".into())
    } else {
        None
    }
}

/// Returns `None` if every suite has to run: the changes are unknown, or the configuration is among them.
async fn changed_files(settings: &SkipSettings, console: &Console) -> Option<List> {
    let _lap = console.time("Changes");
    let mut list = match changes::files(settings.base.as_deref(), None, console).await {
        Changes::Known(list) => list,
        Changes::Unknown(reason) => {
            console.notice(&format!("No suite is skipped by `when-changed`: {reason}"));
            return None;
        }
    };
    let configures_run =
        |path: &&str| settings.paths.settings.iter().any(|file| file == Path::new(path));
    if let Some(path) = list.files.iter().flat_map(File::paths).find(configures_run) {
        console.notice(&format!("No suite is skipped by `when-changed`: {path} changed"));
        return None;
    }
    // On a laptop, the results of an earlier run are untracked files, which would count as changed.
    if let Some(out) = settings.paths.out.as_ref().filter(|_| host::job().is_none()) {
        list.files.retain(|file| !is_result(Path::new(&file.path), out));
    }
    Some(list)
}

fn is_result(path: &Path, out: &Path) -> bool {
    let is_ours = |name: &Path| name.starts_with(LOGS) || name.parent() == Some(Path::new(""));
    path.strip_prefix(out).is_ok_and(is_ours)
}

fn apply_filter(
    suite: &str,
    when: &ChangeFilter,
    changed: &List,
    paths: &RepoPaths,
    console: &Console,
) -> Decision {
    let List { files, compared_with, .. } = changed;
    let matched = files.iter().find_map(|file| Some((file, when.filter.rule_matching(file)?)));
    if let Some((file, pattern)) = matched {
        return Decision::Matched(format!("{} matches `{pattern}`", file.path));
    }
    let near_miss =
        || files.iter().flat_map(File::paths).find_map(|path| near_miss(when, path, paths));
    if let Some(doubt) = when.filter.warnings().pop().or_else(near_miss) {
        console.warning(&format!("Suite {suite} runs, as its rule is in doubt: {doubt}"));
        return Decision::Runs("its rule is in doubt");
    }
    Decision::Skipped(format!(
        "no changed file matches `when-changed: {}` ({} changed, compared with {compared_with})",
        when.written.join(", "),
        files.len(),
    ))
}

/// Explains how a pattern was probably meant to match `path`, though it does not.
fn near_miss(
    ChangeFilter { filter, written }: &ChangeFilter,
    path: &str,
    paths: &RepoPaths,
) -> Option<String> {
    // The pattern may name a folder, without the `/**`.
    let is_folder_of_path =
        |name: &&String| path.strip_prefix(name.as_str()).is_some_and(|rest| rest.starts_with('/'));
    let would_match = |name: &&String| {
        let exclusions = written.iter().filter(|pattern| pattern.starts_with('!')).cloned();
        Filter::new([format!("{name}/**")].into_iter().chain(exclusions))
            .is_ok_and(|meant| meant.matches(path))
    };
    if let Some(name) = written.iter().filter(is_folder_of_path).find(would_match) {
        return Some(format!("`{name}` does not match {path}, but `{name}/**` would"));
    }

    // Or it may start from the project's folder, and not from the repository's root.
    let workspace = paths.workspace.as_deref().filter(|folder| folder.file_name().is_some())?;
    let inner = Path::new(path).strip_prefix(workspace).ok()?.to_str()?;
    let top_folder = &inner[..inner.find('/').map_or(inner.len(), |slash| slash + 1)];
    let is_named =
        written.iter().any(|pattern| pattern.trim_start_matches('^').starts_with(top_folder));
    if is_named && filter.matches(inner) {
        return Some(format!(
            "it matches {inner} but not {path}: paths start at the repository's root"
        ));
    }
    None
}
