//! Finds a makefile or an sh script that gives `PYTHONPATH` a default, as with `PYTHONPATH ?= src`.
//!
//! Our own entry in that variable would turn the default off, and tests would import other code. bash
//! and Python can be kept from seeing the entry, but these programs cannot.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex_automata::meta::Regex;

const DEFAULT: &str = r#"(?mx) ^[^\#\n]* (
    PYTHONPATH\s*[?+]= | ifndef\s+PYTHONPATH | \$\((or|if)\s+\$[({]PYTHONPATH[)}],[^:]
    | \$\{PYTHONPATH:?[-=][^}] | -z\s+"?\$\{?PYTHONPATH
)"#;
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const MOST_FILES: usize = 200;
const MOST_BYTES: u64 = 1 << 20;

/// A command, a shell script or a makefile.
struct Script {
    /// `None` for the command.
    file: Option<PathBuf>,
    text: String,
    is_bash: bool,
}

/// Searches the files that a bash `command` names, those that they name, and so on. The command runs
/// in `folder`.
pub(super) fn find(command: &str, folder: &Path) -> Option<PathBuf> {
    let mut scripts = vec![Script { file: None, text: command.into(), is_bash: true }];
    let mut seen = HashSet::new();
    while let Some(script) = scripts.pop() {
        if !script.is_bash && script.has_default() {
            return script.file;
        }
        for (previous_word, file) in script.named_files(folder) {
            if seen.len() < MOST_FILES && fs::canonicalize(&file).is_ok_and(|it| seen.insert(it)) {
                scripts.extend(script.read_named(previous_word, file));
            }
        }
    }
    None
}

impl Script {
    fn has_default(&self) -> bool {
        self.text.contains("PYTHONPATH")
            && Regex::new(DEFAULT).expect("the pattern is valid").is_match(&self.text)
    }

    /// Each file comes with the word before its name. A script may change its folder, so any folder that
    /// it names is searched too.
    fn named_files(&self, folder: &Path) -> Vec<(&str, PathBuf)> {
        let lines = self.text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let words = lines.flat_map(|line| line.split([' ', '\t', ';', '&', '|', '@']));
        let words = words.map(|word| word.trim_matches(['"', '\'']));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let own_folder = self.file.as_deref().and_then(Path::parent).unwrap_or(folder);
        let mut folders = vec![folder.to_owned(), own_folder.to_owned()];
        folders.extend(words.iter().map(|it| folder.join(path_in(it))).filter(|it| it.is_dir()));
        folders.sort();
        folders.dedup();

        let mut files = Vec::new();
        for (previous, word) in [""].iter().chain(&words).zip(&words) {
            let is_make = ["make", "gmake", "$(MAKE)", "${MAKE}"].contains(word);
            let names = if is_make { &MAKEFILES[..] } else { &[path_in(word)] };
            let paths = folders.iter().flat_map(|it| names.iter().map(|name| it.join(name)));
            files.extend(paths.filter(|path| path.is_file()).map(|path| (*previous, path)));
        }
        files
    }

    /// Returns `None` unless `file` is a shell script or a makefile.
    fn read_named(&self, previous_word: &str, file: PathBuf) -> Option<Self> {
        file.metadata().ok().filter(|it| it.len() <= MOST_BYTES)?;
        let text = String::from_utf8_lossy(&fs::read(&file).ok()?).into_owned();
        let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
        let has_extension = |wanted| file.extension().is_some_and(|it| it == wanted);
        let is_bash = match (previous_word.rsplit('/').next()?, interpreter) {
            _ if has_extension("mk") || MAKEFILES.iter().any(|it| file.ends_with(it)) => false,
            ("bash", _) => true,
            ("sh" | "dash" | "zsh" | "include", _) => false,
            ("." | "source", _) => self.is_bash,
            (_, Some(line)) if line.contains("sh") => line.contains("bash"),
            (_, None) if has_extension("sh") => self.is_bash,
            _ => return None,
        };
        Some(Self { file: Some(file), text, is_bash })
    }
}

/// Leaves out a folder that only the shell knows, as in `$ROOT/ci/test.sh` or `$(dirname $0)/env.sh`.
fn path_in(word: &str) -> &str {
    let word = word.trim_matches(['(', ')']);
    let expanded = word.rfind(['$', ')']).and_then(|at| word[at..].split_once('/'));
    expanded.map_or(word, |(_, rest)| rest)
}
