//! Finds a makefile or an sh script of a command that uses `PYTHONPATH`.
//!
//! If that variable is unset, our entry in it changes what such a file does. It turns off a default,
//! fills the empty entry of `$PYTHONPATH:src`, and exports a value that was not exported. Tests would
//! then import other code. bash and Python can be kept from seeing the entry, but sh and make cannot.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
/// With `--posix`, bash does not read `BASH_ENV`.
const OTHER_SHELLS: [&str; 6] = ["sh", "dash", "ksh", "zsh", "ash", "posix"];
const MAKE: [&str; 3] = ["make", "gmake", "MAKE"];
const SEPARATORS: &str = "\"'`;&|<>@=:,()[]{}";
const MOST_FILES: usize = 200;
const MOST_FOLDERS: usize = 30;
const MOST_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Language {
    Bash,
    Python,
    /// sh or make.
    Other,
}

struct Script {
    /// `None` for the command.
    file: Option<PathBuf>,
    text: String,
    language: Language,
}

/// Searches a bash `command` that runs in `folder`, the scripts that it names, those that they name, and
/// so on. Returns the name of the first that uses the variable.
pub(super) fn find(command: &str, folder: &Path) -> Option<String> {
    let mut scripts = vec![Script::new(None, command, Language::Bash)];
    // A script may change its folder, so a name is looked for in each folder that has been named.
    let mut folders = BTreeSet::from([folder.to_owned()]);
    let mut seen = HashSet::new();
    while let Some(script) = scripts.pop() {
        folders.extend(script.file.as_deref().and_then(Path::parent).map(Path::to_owned));
        let mut no_files = HashSet::new();
        for line in script.lines() {
            if line.is_disturbed() {
                let file = script.file.as_deref().unwrap_or(Path::new("the command"));
                return Some(file.strip_prefix(folder).unwrap_or(file).display().to_string());
            }
            for name in line.names() {
                // Nearly all words name nothing, and a long file repeats them often.
                if no_files.contains(&(name, folders.len())) {
                    continue;
                }
                let paths: Vec<_> = folders.iter().flat_map(|it| paths_of(name, it)).collect();
                if paths.is_empty() {
                    no_files.insert((name, folders.len()));
                }
                for path in paths {
                    let Ok(real) = fs::canonicalize(&path) else { continue };
                    if real.is_dir() && folders.len() < MOST_FOLDERS {
                        folders.insert(real);
                    } else if seen.len() < MOST_FILES && seen.insert((real, line.language)) {
                        scripts.extend(line.read(path, script.file.is_none()));
                    }
                }
            }
        }
    }
    None
}

/// Only a pattern of scripts in one folder is expanded, since others may match a great many files.
fn paths_of(name: &str, folder: &Path) -> Vec<PathBuf> {
    let is_pattern =
        name.matches('*').count() == 1 && [".sh", ".mk"].iter().any(|it| name.ends_with(it));
    let names = if is_pattern {
        gpu_test_files::matching(name, folder).unwrap_or_default()
    } else {
        vec![name.into()]
    };
    names.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}

impl Script {
    fn new(file: Option<PathBuf>, text: &str, language: Language) -> Self {
        Self { file, text: text.replace("\\\n", " "), language }
    }

    /// Leaves out comments, and plain messages such as `echo make sure`.
    fn lines(&self) -> Vec<Line<'_>> {
        let is_message = |it: &str| it.starts_with("echo ") && !it.contains([';', '&', '|', '$']);
        let texts = self.text.lines().map(str::trim).filter(|it| !it.starts_with('#'));
        let mut lines = Vec::new();
        let mut is_in_sh_text = false;
        for text in texts.filter(|text| !is_message(text)) {
            let words = text.split(|it: char| it.is_whitespace() || SEPARATORS.contains(it));
            let words = words.map(|word| word.trim_start_matches(['-', '+']));
            let words = words.filter(|word| !word.is_empty()).collect();
            let mut line = Line { text, words, language: self.language };
            if is_in_sh_text || line.starts(&OTHER_SHELLS) {
                line.language = Language::Other;
                // The text after `sh -c` may go on in the next line.
                is_in_sh_text ^= text.matches(['\'', '"']).count() % 2 == 1;
            }
            lines.push(line);
        }
        lines
    }
}

struct Line<'a> {
    text: &'a str,
    words: Vec<&'a str>,
    /// That of the script, unless the line starts another shell.
    language: Language,
}

impl<'a> Line<'a> {
    fn is_disturbed(&self) -> bool {
        match self.language {
            Language::Bash => false,
            // Such text is for sh, as in `os.system`.
            Language::Python => {
                ["$PYTHONPATH", "${PYTHONPATH"].iter().any(|it| self.text.contains(it))
            }
            Language::Other => self.text.contains("PYTHONPATH"),
        }
    }

    fn starts(&self, programs: &[&str]) -> bool {
        self.words.iter().filter_map(|it| it.rsplit('/').next()).any(|it| programs.contains(&it))
    }

    /// What may be a file or a folder. One that is below `$ROOT` or `$(dirname $0)` is named without that.
    fn names(&self) -> impl Iterator<Item = &'a str> {
        let makefiles = if self.starts(&MAKE) { &MAKEFILES[..] } else { &[] };
        let tails = self.words.iter().filter(|word| word.starts_with(['$', '/']));
        let tails = tails.filter_map(|word| Some(word.split_once('/')?.1));
        // As in `make -Cdocs`.
        let values = self.words.iter().filter_map(|word| word.strip_prefix(['C', 'f']));
        let values = values.filter(|_| !makefiles.is_empty());
        self.words.iter().copied().chain(tails).chain(values).chain(makefiles.iter().copied())
    }

    /// Returns `None` unless `file` is a script. Python files are mostly tests, so only those that
    /// the command itself names count.
    fn read(&self, file: PathBuf, is_command: bool) -> Option<Script> {
        file.metadata().ok().filter(|it| it.is_file() && it.len() <= MOST_BYTES)?;
        let bytes = fs::read(&file).ok().filter(|bytes| !bytes.contains(&0))?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
        let extension = file.extension().and_then(OsStr::to_str).unwrap_or_default();
        let is_makefile = file.file_name()?.to_str()?.contains("akefile") || self.starts(&MAKE);
        let is_sourced = self.starts(&[".", "source", "include", "sinclude"]);
        let is_python = extension == "py" || interpreter.is_some_and(|it| it.contains("python"));
        let may_be_shell = ["", "sh", "bash"].contains(&extension);
        let language = match interpreter {
            _ if is_python => is_command.then_some(Language::Python)?,
            _ if is_makefile || self.starts(&OTHER_SHELLS) => Language::Other,
            _ if is_sourced && self.language != Language::Python => self.language,
            Some(line) if line.contains("bash") => Language::Bash,
            Some(line) if line.trim_end().ends_with("sh") || line.contains("sh ") => {
                Language::Other
            }
            None if may_be_shell && self.language == Language::Other => Language::Other,
            None if may_be_shell => Language::Bash,
            _ => return None,
        };
        Some(Script::new(Some(file), &text, language))
    }
}
