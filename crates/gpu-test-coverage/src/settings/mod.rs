//! The part of coverage.py's configuration that combining depends on.

mod alias;
mod syntax;
mod variables;

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) use self::alias::Alias;
use self::syntax::{Sections, Value};
use crate::error::{Error, Problem};

/// The configuration files in the order that coverage.py tries them, each with whether it belongs
/// to coverage.py alone. In a shared file, section names need a `coverage` prefix.
const FILES: [(&str, bool); 5] = [
    (".coveragerc", true),
    (".coveragerc.toml", true),
    ("setup.cfg", false),
    ("tox.ini", false),
    ("pyproject.toml", false),
];

/// The options that decide what counts in a total. A report falls back on those of `[run]`.
const EXCLUDING: [(&str, &str); 8] = [
    ("run", "include"),
    ("run", "omit"),
    ("report", "include"),
    ("report", "omit"),
    ("report", "exclude_lines"),
    ("report", "exclude_also"),
    ("report", "partial_branches"),
    ("report", "partial_also"),
];

/// How coverage.py is configured in one folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where the combined data goes. Fragments have this name, a dot and a suffix.
    pub data_file: PathBuf,
    /// Whether `[report] fail_under` is set to something other than 0, or is left to a plugin.
    pub has_threshold: bool,
    /// The value of `[report] fail_under`, if that is a number.
    pub fail_under: Option<f64>,
    /// Whether `[run]` names the code to measure, so that files which never ran count too.
    pub has_source: bool,
    /// The options that leave files or lines out of a total, with their variables expanded.
    pub exclusions: Vec<String>,
    /// The folder that the settings were read in: absolute, with links resolved.
    pub(crate) directory: PathBuf,
    /// The configuration file, if it was named and not searched for.
    pub(crate) named: Option<PathBuf>,
    pub(crate) relative_files: bool,
    pub(crate) aliases: Vec<Alias>,
}

impl Settings {
    /// Reads the configuration that coverage.py would use if started in `directory`, with `rcfile`
    /// as its `--rcfile`. `variable` looks up environment variables.
    pub fn read(
        directory: &Path,
        rcfile: Option<&Path>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        let directory = dunce::canonicalize(directory).map_err(Error::io("enter", directory))?;
        let given = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let named = rcfile.map(PathBuf::from).or_else(|| given("COVERAGE_RCFILE"));
        let mut settings = Self {
            data_file: directory.join(".coverage"),
            has_threshold: false,
            fail_under: None,
            has_source: false,
            exclusions: Vec::new(),
            named: named.map(|name| directory.join(name)),
            directory,
            relative_files: false,
            aliases: Vec::new(),
        };
        if let Some((file, sections)) = settings.find().map_err(Error::Settings)? {
            let applied = settings.apply(&sections, &variable);
            applied.map_err(|reason| Error::Settings(Problem::new(&file, reason)))?;
        }
        if let Some(name) = given("COVERAGE_FILE") {
            let name = variables::with_home(&name.to_string_lossy(), &variable);
            settings.data_file = settings.directory.join(name);
        }
        Ok(settings)
    }

    fn find(&self) -> Result<Option<(PathBuf, Sections)>, Problem> {
        if let Some(file) = &self.named {
            return Ok(Some((file.clone(), load(file, true)?)));
        }
        for (name, is_own) in FILES {
            let file = self.directory.join(name);
            if file.is_file() {
                let sections = load(&file, is_own)?;
                if is_own || sections.values().any(|options| !options.is_empty()) {
                    return Ok(Some((file, sections)));
                }
            }
        }
        Ok(None)
    }

    fn apply(
        &mut self,
        sections: &Sections,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<(), String> {
        let option = |section: &str, name: &str| sections.get(section)?.get(name);
        let run = |name: &str| match option("run", name) {
            Some(Value::Text(text)) => variables::expand(text, variable).map(Some),
            Some(Value::List(_)) => Err(format!("`{name}` takes one value, not a list")),
            None => Ok(None),
        };
        if let Some(name) = run("data_file")? {
            self.data_file = self.directory.join(variables::with_home(&name, variable));
        }
        let relative_files = run("relative_files")?.map(|text| text.to_lowercase());
        self.relative_files = match relative_files.as_deref() {
            Some("1" | "yes" | "true" | "on") => true,
            Some("0" | "no" | "false" | "off") | None => false,
            Some(other) => return Err(format!("`relative_files` is `{other}`, not true or false")),
        };
        if let Some(Value::Text(least)) = option("report", "fail_under") {
            self.fail_under = variables::expand(least, variable)?.trim().parse().ok();
            self.has_threshold = self.fail_under != Some(0.0);
        }
        let is_set = |name: &str| match option("run", name) {
            Some(Value::Text(text)) => !text.is_empty(),
            Some(Value::List(items)) => !items.is_empty(),
            None => false,
        };
        // Only coverage.py can tell whether a plugin sets a threshold, as covdefaults does.
        self.has_threshold |= is_set("plugins") && self.fail_under.is_none();
        self.has_source = ["source", "source_pkgs", "source_dirs"].into_iter().any(is_set);

        for (section, name) in EXCLUDING {
            let texts = match option(section, name) {
                Some(Value::Text(text)) => std::slice::from_ref(text),
                Some(Value::List(items)) => items,
                None => &[],
            };
            // coverage.py itself reports a required variable that is not set.
            let expanded = texts.iter().filter_map(|text| variables::expand(text, variable).ok());
            self.exclusions.extend(expanded.map(|text| format!("{section}.{name}={text}")));
        }

        for value in sections.get("paths").into_iter().flat_map(|options| options.values()) {
            let entries: Vec<String> = match value {
                Value::List(items) => (items.iter().map(|item| variables::expand(item, variable)))
                    .collect::<Result<_, _>>()?,
                Value::Text(text) => (variables::expand(text, variable)?.split([',', '\n']))
                    .map(|entry| entry.trim().to_owned())
                    .filter(|entry| !entry.is_empty())
                    .collect(),
            };
            let mut entries = entries.iter().map(|entry| variables::with_home(entry, variable));
            let Some(destination) = entries.next() else { continue };
            let anchor = if self.relative_files { None } else { Some(self.directory.as_path()) };
            for pattern in entries {
                self.aliases.push(Alias::new(&pattern, &destination, anchor)?);
            }
        }
        Ok(())
    }
}

fn load(file: &Path, is_own: bool) -> Result<Sections, Problem> {
    let bytes = fs::read(file).map_err(|error| Problem::new(file, error))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let is_toml = file.extension().is_some_and(|extension| extension == "toml");
    let parse = if is_toml { syntax::toml } else { syntax::ini };
    parse(&text, is_own).map_err(|reason| Problem::new(file, reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the settings of a folder that has `files`, with `variables` set.
    fn read(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Settings, Error> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Settings::read(folder.path(), None, |name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into())
        })
    }

    fn data_file(files: &[(&str, &str)], variables: &[(&str, &str)]) -> String {
        let settings = read(files, variables).unwrap();
        settings.data_file.strip_prefix(&settings.directory).unwrap().display().to_string()
    }

    #[test]
    fn a_shared_file_counts_only_if_it_has_coverage_options_but_an_own_file_always_does() {
        let tox = ("tox.ini", "\u{feff}[coverage:run]\ndata_file = tox");
        assert_eq!(data_file(&[("setup.cfg", "[flake8]\na = 1"), tox], &[]), "tox");
        assert_eq!(data_file(&[(".coveragerc", ""), tox], &[]), ".coverage");
    }

    #[test]
    fn the_environment_can_name_the_config_and_the_data_file() {
        let files = [(".coveragerc", "[run]\ndata_file = a"), ("ci.ini", "[run]\ndata_file = b")];
        assert_eq!(data_file(&files, &[("COVERAGE_RCFILE", "ci.ini")]), "b");
        assert_eq!(data_file(&files, &[("COVERAGE_FILE", "c")]), "c");
        assert_eq!(data_file(&files, &[("COVERAGE_FILE", ""), ("COVERAGE_RCFILE", "")]), "a");
    }

    #[test]
    fn a_threshold_of_zero_is_no_threshold() {
        let has_threshold = |text| read(&[(".coveragerc", text)], &[]).unwrap().has_threshold;
        assert!(has_threshold("[report]\nfail_under = 80.5"));
        assert!(!has_threshold("[report]\nfail_under = 0"));
        assert!(!has_threshold("[report]"));
        assert!(has_threshold("[run]\nplugins = covdefaults"));
        assert!(!has_threshold("[run]\nplugins = covdefaults\n[report]\nfail_under = 0"));
        for (number, expected) in [("0", false), ("0.0", false), ("80", true), ("0.5", true)] {
            let text = format!("[tool.coverage.report]\nfail_under = {number}");
            assert_eq!(read(&[("pyproject.toml", &text)], &[]).unwrap().has_threshold, expected);
        }
    }

    #[test]
    fn a_wrong_value_is_reported_with_its_file() {
        let error = read(&[(".coveragerc", "[run]\nrelative_files = maybe")], &[]).unwrap_err();
        let expected = ".coveragerc: `relative_files` is `maybe`, not true or false";
        assert!(error.to_string().ends_with(expected), "{error}");
    }
}
