//! Where the current folder keeps its tests and its code.

use std::collections::BTreeSet;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::skim;
use crate::base::words::some_of;

/// The search is limited, since a project's folder may also hold a large data set.
const MAX_ENTRIES: usize = 20_000;
const MAX_DEPTH: usize = 6;
const TESTS_TO_SKIM: usize = 100;
const FOLDERS_TO_NAME: usize = 10;

const TEST_FOLDERS: [&str; 3] = ["tests", "test", "testing"];
const FOREIGN_FOLDERS: [&str; 7] =
    ["build", "dist", "node_modules", "site-packages", "third_party", "3rdparty", "vendor"];
/// pytest's configuration files, in the order in which it tries them, each with the text that it must have.
const PYTEST_FILES: [(&str, &str); 7] = [
    ("pytest.toml", ""),
    (".pytest.toml", ""),
    ("pytest.ini", ""),
    (".pytest.ini", ""),
    ("pyproject.toml", "tool.pytest"),
    ("tox.ini", "[pytest]"),
    ("setup.cfg", "[tool:pytest]"),
];

pub(super) enum Tests {
    /// This key of this file tells pytest where the tests are.
    Configured {
        key: &'static str,
        file: &'static str,
    },
    Paths(Vec<String>),
    Missing,
}

pub(super) struct Layout {
    pub(super) tests: Tests,
    /// The folders with test files that `tests` does not cover.
    left_out: Vec<String>,
    pub(super) has_src: bool,
    pub(super) gpu_sign: Option<&'static str>,
}

impl Layout {
    pub(super) fn read() -> Self {
        let mut places = BTreeSet::new();
        let mut has_src = false;
        let mut gpu_sign = None;
        let mut skimmed = 0;
        for path in files() {
            let name = path.rsplit('/').next().unwrap_or_default();
            has_src |= path.starts_with("src/") && has_extension(name, "py");
            if has_extension(name, "cu") {
                gpu_sign = Some("CUDA sources");
            }
            if !is_test(name) {
                continue;
            }
            skimmed += 1;
            if gpu_sign.is_none() && skimmed <= TESTS_TO_SKIM && imports_torch(&skim(&path)) {
                gpu_sign = Some("tests that import torch");
            }
            places.insert(place_of(&path));
        }
        let tests = match configured() {
            Some(tests) => tests,
            None if places.is_empty() => Tests::Missing,
            None => Tests::Paths(likeliest(places.clone())),
        };
        let left_out = match &tests {
            Tests::Paths(paths) if *paths != ["."] => {
                let is_covered =
                    |place: &String| paths.iter().any(|it| Path::new(place).starts_with(it));
                places.into_iter().filter(|place| !is_covered(place)).collect()
            }
            _ => Vec::new(),
        };
        Self { tests, left_out, has_src, gpu_sign }
    }

    pub(super) fn findings(&self) -> Vec<String> {
        let tests = match &self.tests {
            Tests::Configured { key, file } => format!("`{key}` in {file}"),
            Tests::Paths(paths) => format!("tests in {}", paths.join(", ")),
            Tests::Missing => "no test_*.py, so say in gpu-test.yml what to run".into(),
        };
        let mut findings =
            if self.has_src { vec!["code in src".into(), tests] } else { vec![tests] };
        if !self.left_out.is_empty() {
            let folders = some_of(&self.left_out, FOLDERS_TO_NAME, ", ");
            findings.push(format!("more test files in {folders}, which the suite leaves out"));
        }
        findings
    }
}

/// pytest reads only the first of its files.
fn configured() -> Option<Tests> {
    let is_read =
        |(file, mark): &(&str, &str)| Path::new(file).is_file() && skim(file).contains(mark);
    let (file, _) = PYTEST_FILES.into_iter().find(is_read)?;
    let text = skim(file);
    let keys = || text.lines().filter_map(|line| Some(line.split_once(['=', ':'])?.0.trim()));
    let is_set = |key: &&str| {
        keys().any(|it| !it.starts_with(['#', ';']) && it.trim_matches('"').ends_with(key))
    };
    ["testpaths", "python_files"]
        .into_iter()
        .find(is_set)
        .map(|key| Tests::Configured { key, file })
}

pub(super) fn imports_torch(source: &str) -> bool {
    source.lines().any(|line| {
        let mut words = line.trim_start().split([' ', '.', ',']);
        matches!((words.next(), words.next()), (Some("import" | "from"), Some("torch")))
    })
}

pub(super) fn has_extension(name: &str, extension: &str) -> bool {
    Path::new(name).extension().is_some_and(|own| own == extension)
}

fn is_test(name: &str) -> bool {
    name.strip_suffix(".py")
        .is_some_and(|stem| stem.starts_with("test_") || stem.ends_with("_test"))
}

/// The folder to give pytest for a test file: the outermost with a name such as `tests`, or else the
/// outermost of all.
fn place_of(path: &str) -> String {
    let Some((folder, _)) = path.rsplit_once('/') else { return ".".into() };
    let names: Vec<_> = folder.split('/').collect();
    let last = names.iter().position(|name| TEST_FOLDERS.contains(name)).unwrap_or(0);
    names[..=last].join("/")
}

/// If a folder has a name such as `tests`, a `test_*.py` in a folder such as `tools` is more likely a script
/// that evaluates a model. One in `gpu_tests` is not.
fn likeliest(places: BTreeSet<String>) -> Vec<String> {
    let has_test_word = |place: &String, separators: &[char]| {
        place.split(separators).any(|word| TEST_FOLDERS.contains(&word))
    };
    if places.iter().any(|place| has_test_word(place, &['/'])) {
        places.into_iter().filter(|place| has_test_word(place, &['/', '_', '-'])).collect()
    } else if places.contains(".") {
        vec![".".into()]
    } else {
        places.into_iter().collect()
    }
}

/// The project's own files, with `/` in their paths. Folders with a name such as `tests` come first.
fn files() -> impl Iterator<Item = String> {
    let walk = WalkDir::new(".").min_depth(1).max_depth(MAX_DEPTH).sort_by_key(|entry| {
        let name = entry.file_name().to_owned();
        (!TEST_FOLDERS.iter().any(|folder| name == *folder), name)
    });
    let entries = walk.into_iter().filter_entry(is_own).take(MAX_ENTRIES).flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).filter_map(|entry| {
        let names: Option<Vec<_>> = entry.path().iter().skip(1).map(|name| name.to_str()).collect();
        Some(names?.join("/"))
    })
}

fn is_own(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_foreign =
        || ["pyvenv.cfg", "conda-meta", ".git"].iter().any(|mark| entry.path().join(mark).exists());
    let is_foreign =
        entry.file_type().is_dir() && (FOREIGN_FOLDERS.contains(&&*name) || is_foreign());
    !name.starts_with('.') && !is_foreign
}
