//! Finds the suites that hold the tests which the command line names.

use std::path::{Path, PathBuf};

use gpu_test_report::Test;
use gpu_test_runner::{Options, Selection, Work};
use path_clean::clean;

use crate::base::error::{Failure, Result};
use crate::base::paths::{file_of, with_slashes};
use crate::base::text_file;
use crate::settings::{NamedTest, SuiteKind, SuiteSpec, paths_in_arguments};

/// How well a suite fits a test. Only pytest knows for sure, and then leaves out what it lacks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    /// What the suite runs cannot be told from outside.
    Unknown,
    /// The text is the id of one of its files.
    Id,
    /// The text is the path of one of its files or folders.
    Path,
}

/// Returns a selection for each of `suites`, which is empty if the suite holds none of `tests`.
/// `are_named` says that the user has chosen the suites too.
pub(super) fn assign(
    tests: &[NamedTest],
    suites: &[SuiteSpec],
    are_named: bool,
) -> Result<Vec<Selection>> {
    let mut selections = vec![Selection::default(); suites.len()];
    for test in tests {
        let least = if are_named { Fit::Unknown } else { Fit::No };
        let fits: Vec<_> = suites.iter().map(|suite| fit(test, suite).max(least)).collect();
        // A misspelled name must not start a script, unless that is asked for.
        let is_enough = |&fit: &Fit| match fit {
            Fit::No => false,
            Fit::Unknown => are_named || test.path.is_some(),
            Fit::Id | Fit::Path => true,
        };
        let best = fits.iter().copied().max().filter(is_enough);
        let best = best.ok_or_else(|| not_held(test))?;
        // A folder may hold the tests of a script beside those of other suites.
        let is_held_whole = |path: &&PathBuf| {
            suites.iter().filter_map(places).flatten().any(|place| path.starts_with(place))
        };
        let may_hold = are_named || test.path.iter().any(|it| it.is_dir() && !is_held_whole(&it));
        for ((selection, fit), suite) in selections.iter_mut().zip(fits).zip(suites) {
            let is_asked = (may_hold && fit == Fit::Unknown)
                || is_in_its_modules(suite, test)
                || has_argument_file(suite);
            if fit != best && !is_asked {
                continue;
            }
            let path = path_in(suite, test).or(test.path.clone());
            let path = path.map(|path| with_slashes(path) + &test.names);
            let text = Some(test.text.clone()).filter(|_| fit != Fit::Path);
            selection.order.extend(path.filter(|_| fit != Fit::Id).into_iter().chain(text));
            selection.only.extend(selection.order.iter().cloned());
        }
    }
    Ok(selections)
}

/// Whether a suite with `--pyargs` names a package or a module that the test's path seems to lead through.
fn is_in_its_modules(suite: &SuiteSpec, test: &NamedTest) -> bool {
    let Some(path) = test.path.as_ref().filter(|_| suite.kind == SuiteKind::Pytest) else {
        return false;
    };
    let words = &suite.before_setup.runner.pytest_args;
    let stem = path.with_extension("");
    let is_on_the_way = |name: &str| stem.iter().any(|folder| folder == name);
    let holds = |word: &String| {
        let mut names = file_of(word).trim_end_matches(".py").split_terminator(['.', '/']);
        if path.is_dir() {
            names.next().is_some_and(is_on_the_way)
        } else {
            names.all(is_on_the_way)
        }
    };
    words.iter().any(|word| word == "--pyargs") && words.iter().any(holds)
}

/// Set-up may write an `@FILE` anew, so what it holds now rules no test out.
fn has_argument_file(suite: &SuiteSpec) -> bool {
    suite.before_setup.runner.pytest_args.iter().any(|word| word.starts_with('@'))
}

/// The lines of each `@FILE` among `words` that is there.
fn lines_of_argument_files(words: &[String], directory: &Path) -> Vec<String> {
    let files = words.iter().filter_map(|word| word.strip_prefix('@'));
    let texts = files.filter_map(|file| text_file::read(&directory.join(file)).ok());
    texts.flat_map(|text| text.lines().map(String::from).collect::<Vec<_>>()).collect()
}

/// The files and folders in which a suite looks for tests, if those can be told.
fn places(suite: &SuiteSpec) -> Option<Vec<PathBuf>> {
    let Options { work, directory, pytest_args, .. } = &suite.before_setup.runner;
    let from_folder = |path: &Path| clean(directory.join(path));
    Some(match work {
        Work::Scripts(files) => files.iter().map(|file| from_folder(file)).collect(),
        Work::Pytest if !pytest_args.iter().any(|word| word == "--pyargs") => {
            let paths = paths_in_arguments(pytest_args);
            let mut places: Vec<_> = paths.iter().map(|(it, _)| from_folder(it.as_ref())).collect();
            if !paths.iter().any(|(_, is_sure)| *is_sure) {
                places.push(directory.clone());
            }
            let lines = lines_of_argument_files(pytest_args, directory);
            places
                .extend(paths_in_arguments(&lines).iter().map(|(it, _)| from_folder(it.as_ref())));
            places
        }
        _ => return None,
    })
}

/// The path by which a suite comes to the test's file or folder, which may lead through a link.
fn path_in(suite: &SuiteSpec, test: &NamedTest) -> Option<PathBuf> {
    let (places, path) = (places(suite)?, test.path.as_ref()?);
    if places.iter().any(|place| path.starts_with(place) || place.starts_with(path)) {
        return Some(path.clone());
    }
    let real = dunce::canonicalize(path).ok()?;
    places.iter().find_map(|place| {
        let target = dunce::canonicalize(place).ok()?;
        let within = real.strip_prefix(&target).map(|rest| clean(place.join(rest)));
        within.ok().or(target.starts_with(&real).then(|| place.clone()))
    })
}

fn fit(test: &NamedTest, suite: &SuiteSpec) -> Fit {
    let Options { work, directory, .. } = &suite.before_setup.runner;
    let Some(places) = places(suite) else { return Fit::Unknown };
    let holds = |path: &Path| places.iter().any(|it| path.starts_with(it) || it.starts_with(path));
    // An id begins at pytest's root folder, which is one of those above the tests.
    let mut roots = places.iter().chain([directory]).flat_map(|place| place.ancestors());
    let is_root = |root: &Path| {
        Some(clean(root.join(&test.file))).is_some_and(|it| it.exists() && holds(&it))
    };
    if path_in(suite, test).is_some() {
        Fit::Path
    } else if !test.file.as_os_str().is_empty() && roots.any(is_root) {
        Fit::Id
    } else if *work == Work::Pytest {
        Fit::No
    } else {
        // A file may load the tests of others.
        Fit::Unknown
    }
}

fn not_held(test: &NamedTest) -> Failure {
    if test.path.is_none() {
        let hint = "a test is named from the current folder; pytest's own options go after `--`";
        return Failure::usage(format!("there is no file `{}`", test.file.display()))
            .with_hint(hint);
    }
    let hint = "`gpu-test run --dry-run` shows what each suite runs";
    Failure::usage(format!("no chosen suite holds `{}`", test.text)).with_hint(hint)
}

/// Leaves in `files`, which are those of a `script` suite in `folder`, the ones that `selection` needs.
pub(super) fn narrow_scripts(files: &mut Vec<PathBuf>, folder: &Path, selection: &mut Selection) {
    files.retain(|file| !selection.without.contains(&with_slashes(file)));
    let names = |selector: &String, file: &PathBuf| {
        let own = file_of(selector);
        clean(folder.join(file)).starts_with(clean(folder.join(own)))
    };
    let (known, foreign): (Vec<_>, Vec<_>) =
        selection.only.iter().partition(|it| files.iter().any(|file| names(it, file)));
    if foreign.is_empty() && !known.is_empty() {
        files.retain(|file| known.iter().any(|selector| names(selector, file)));
    }
    let is_whole = |file: &&PathBuf| known.iter().any(|it| !it.contains("::") && names(it, file));
    let whole = files.iter().filter(is_whole).map(|file| clean(folder.join(file)));
    selection.whole_scripts = whole.map(|file| file.to_string_lossy().into()).collect();
}

/// Fails for a test that none of `results` belongs to, as pytest does.
pub(super) fn check_all_ran<'a>(
    tests: &[NamedTest],
    results: &(impl Iterator<Item = &'a Test> + Clone),
) -> Result<()> {
    let Some(missing) = tests.iter().find(|test| !has_run(test, tests, results.clone())) else {
        return Ok(());
    };
    let hint = "check its name, and the suite's -k and -m options";
    Err(Failure::usage(format!("no suite that ran has `{}`", missing.text)).with_hint(hint))
}

/// `all` are the tests that the command line names.
pub(super) fn has_run<'a>(
    test: &NamedTest,
    all: &[NamedTest],
    results: impl Iterator<Item = &'a Test>,
) -> bool {
    let is_elsewhere = |other: &&NamedTest| {
        let paths = other.path.as_ref().zip(test.path.as_ref());
        paths.is_some_and(|(one, other)| !one.starts_with(other) && !other.starts_with(one))
    };
    // An id does not say where its root folder is. One that another name spells out is not this test's.
    let is_taken = |id: &str| all.iter().filter(is_elsewhere).any(|it| begins_with(id, &it.text));
    let ids: Vec<_> = results.map(|it| it.id.as_str()).filter(|id| is_named(id, test)).collect();
    // Two suites may have one id, each for a file of its own.
    ids.iter().any(|id| !is_taken(id) || ids.iter().filter(|other| *other == id).count() > 1)
}

fn begins_with(text: &str, start: &str) -> bool {
    let rest = text.strip_prefix(start);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/', '[', ' ']))
}

fn is_named(id: &str, test: &NamedTest) -> bool {
    let (file, names) = id.split_at(id.find("::").unwrap_or(id.len()));
    let is_within = |path: &PathBuf| {
        // The root folder is above the path, or in a script's call perhaps below it.
        let is_root = |root: &Path| {
            // A name that is not UTF-8 has escapes in an id.
            let exists = |it: &Path| it.exists() || file.contains('\\');
            Some(root.join(file)).is_some_and(|it| it.starts_with(path) && exists(&it))
        };
        path.ancestors().any(is_root)
    };
    begins_with(id, &test.text)
        || (begins_with(names, &test.names) && test.path.as_ref().is_some_and(is_within))
}
