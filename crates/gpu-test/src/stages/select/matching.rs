//! Applies one suite's `when-changed` to one list of changed files.

use std::path::{Path, PathBuf};

use gpu_test_changes::{File, Filter, List};

use super::Decision;
use crate::base::paths::with_slashes;
use crate::console::Console;
use crate::repository::Links;
use crate::settings::{ChangeFilter, RepoPaths};

pub(super) fn apply_filter(
    suite: &str,
    when: &ChangeFilter,
    changed: &List,
    paths: &RepoPaths,
    links: &Links,
    console: &Console,
) -> Decision {
    let List { files, compared_with, .. } = changed;
    let matched = files.iter().find_map(|file| Some((file, when.filter.rule_matching(file)?)));
    if let Some((file, pattern)) = matched {
        let kind = if file.is_submodule { "the submodule " } else { "" };
        return Decision::Needed(format!("{kind}{} matches `{pattern}`", file.path));
    }
    // Other links may lead through it, and what it led to before is not known.
    if let Some(file) = files.iter().find(|file| file.is_link) {
        return Decision::Needed(format!("the link {} has changed", file.path));
    }
    let paths_of_changes =
        || files.iter().flat_map(|file| file.paths().map(move |path| (file, path)));
    let linked: Vec<_> = paths_of_changes()
        .flat_map(|(file, path)| {
            links.other_names(Path::new(path)).into_iter().map(move |it| (file, with_slashes(it)))
        })
        .collect();
    for (file, name) in &linked {
        if let Some(pattern) = when.filter.rule_matching(&with_path(file, name)) {
            let path = &file.path;
            return Decision::Needed(format!("{name}, which leads to {path}, matches `{pattern}`"));
        }
    }
    let near_miss = || {
        let mut names = paths_of_changes().chain(linked.iter().map(|(file, it)| (*file, &**it)));
        names.find_map(|(file, path)| near_miss(when, file, path, paths))
    };
    let through_link =
        || when.written.iter().find_map(|pattern| unknown_link_on_the_way(pattern, paths, links));
    if let Some(doubt) = when.filter.warnings().pop().or_else(near_miss).or_else(through_link) {
        console.warning(&format!("Suite {suite} runs, as its rule is in doubt: {doubt}"));
        return Decision::Runs("its rule is in doubt");
    }
    Decision::Skipped(format!(
        "no changed file matches `when-changed: {}` ({} changed, compared with {compared_with})",
        when.written.join(", "),
        files.len(),
    ))
}

/// Finds a link that git does not list, such as an ignored one or one in a submodule.
fn unknown_link_on_the_way(pattern: &str, paths: &RepoPaths, links: &Links) -> Option<String> {
    let root: PathBuf = paths.workspace.as_ref()?.iter().map(|_| "..").collect();
    let mut folders = pattern.match_indices('/').map(|(end, _)| &pattern[..end]);
    let link = folders.find(|it| root.join(it).is_symlink() && !links.contains(it))?;
    Some(format!("`{pattern}` leads through the link {link}, so name its target"))
}

fn with_path(file: &File, path: &str) -> File {
    let mut moved = file.clone();
    moved.path = path.into();
    moved.status = gpu_test_changes::Status::Modified;
    moved
}

/// Explains how a pattern was probably meant to match `path`, which is the new or the old path of
/// `file`, though it does not.
fn near_miss(
    ChangeFilter { filter, written }: &ChangeFilter,
    file: &File,
    path: &str,
    paths: &RepoPaths,
) -> Option<String> {
    let is_below = |inner: &str, folder: &str| {
        inner.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
    };
    let matches_as =
        |filter: &Filter, path: &str| filter.rule_matching(&with_path(file, path)).is_some();

    // The pattern may name a folder without the `/**`, or have a shell's `?`, which is any character.
    let exclusions = || written.iter().filter(|pattern| pattern.starts_with('!'));
    let would_match = |meant: &String| {
        Filter::new([meant.clone()].into_iter().chain(exclusions().cloned()))
            .is_ok_and(|meant| matches_as(&meant, path))
    };
    for pattern in written.iter().filter(|pattern| !pattern.starts_with('!')) {
        let as_folder = (!pattern.ends_with('*')).then(|| format!("{pattern}/**"));
        let as_in_shell = pattern.contains('?').then(|| pattern.replace('?', "*"));
        if let Some(meant) = as_folder.into_iter().chain(as_in_shell).find(would_match) {
            return Some(format!("`{pattern}` does not match {path}, but `{meant}` would"));
        }
    }

    // Or it may have the `.*` of a regular expression, which is a glob for hidden files.
    let is_regex = |pattern: &&String| {
        pattern.contains("/.*")
            && Filter::regex(&format!("^{pattern}")).is_ok_and(|meant| matches_as(&meant, path))
    };
    if let Some(pattern) = written.iter().find(is_regex) {
        return Some(format!("`{pattern}` does not match {path}, but as a `regex` it would"));
    }

    // Or it may lead through a link to a folder, of which git lists only the link.
    if !file.is_submodule
        && let Some(pattern) = written.iter().find(|pattern| is_below(pattern, path))
    {
        return Some(format!("`{pattern}` names paths below {path}, which has changed"));
    }

    // Or it may expect paths to start with `./` as `find`'s do, or to start from the project's folder.
    let workspace = paths.workspace.as_deref().filter(|folder| folder.file_name().is_some());
    let inner = workspace.and_then(|folder| Path::new(path).strip_prefix(folder).ok()?.to_str());
    let dotted = format!("./{path}");
    let other = inner.into_iter().chain([&*dotted]).find(|other| matches_as(filter, other))?;
    let is_excluded = Filter::new(exclusions().map(|pattern| &pattern[1..]))
        .is_ok_and(|excluded| matches_as(&excluded, path));
    (!is_excluded)
        .then(|| format!("it matches {other} but not {path}: paths start at the repository's root"))
}
