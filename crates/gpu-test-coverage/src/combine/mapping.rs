//! Maps the paths of source files, as any machine recorded them, onto this checkout.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use crate::paths::{exists, has_drive, is_absolute, real, with_slashes};
use crate::settings::{Alias, Settings};

/// An input's roots as `(old, new)` prefixes, longest first. Each ends with a slash, or is empty.
pub(super) struct Roots(Vec<(String, String)>);

impl Roots {
    pub(super) fn new(roots: &[(String, PathBuf)], settings: &Settings) -> Self {
        let folder = |path: &str| match with_slashes(path).as_str() {
            "" | "." | "./" => String::new(),
            path => format!("{}/", path.trim_end_matches('/')),
        };
        let here = |new| folder(&stored(&real(&settings.directory.join(new)), settings));
        let mut roots: Vec<_> = roots.iter().map(|(old, new)| (folder(old), here(new))).collect();
        roots.sort_by_key(|(old, _)| Reverse(old.len()));
        Self(roots)
    }

    fn apply(&self, path: String) -> String {
        for (old, new) in &self.0 {
            let Some((start, rest)) = path.split_at_checked(old.len()) else { continue };
            let is_inside = match old.as_str() {
                "" => !is_absolute(&path),
                old if has_drive(old) => start.eq_ignore_ascii_case(old),
                old => start == old,
            };
            if is_inside {
                return format!("{new}{rest}");
            }
        }
        path
    }
}

/// Maps recorded paths by an input's roots and then by the `[paths]` aliases.
pub(super) struct Mapper<'a> {
    settings: &'a Settings,
    /// The aliases that relative paths have implied so far.
    implied: Vec<Alias>,
    /// Paths already mapped. Most fragments name the same files, and mapping one takes system
    /// calls.
    cache: HashMap<String, String>,
}

impl<'a> Mapper<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self { settings, implied: Vec::new(), cache: HashMap::new() }
    }

    pub(super) fn map(&mut self, path: &str, roots: &Roots) -> String {
        let path = roots.apply(with_slashes(path));
        if let Some(mapped) = self.cache.get(&path) {
            return mapped.clone();
        }
        // coverage.py looks files up with this operating system's separator.
        let mapped = self.by_aliases(&path).replace('/', MAIN_SEPARATOR_STR);
        self.cache.insert(path, mapped.clone());
        mapped
    }

    fn by_aliases(&mut self, path: &str) -> String {
        let Settings { directory, relative_files, aliases, .. } = self.settings;
        let own = stored(Path::new(path), self.settings);
        // `coverage combine` would take `vision/models/net.py` for `models/net.py`, and lose its lines. An
        // installed copy in the project's `.venv` has the same text.
        let text = |name: &str| fs::read(directory.join(name)).ok();
        let may_be_copy = |mapped: &String| {
            is_absolute(&own)
                || *mapped == own
                || text(&own).is_none_or(|it| Some(it) == text(mapped))
        };
        let implied = self.implied.iter().filter_map(|alias| alias.apply(path)).filter(may_be_copy);
        for mapped in aliases.iter().filter_map(|alias| alias.apply(path)).chain(implied) {
            let full = real(&directory.join(&mapped));
            if exists(&full) {
                return if *relative_files { mapped } else { full.to_string_lossy().into() };
            }
        }
        let mut known = aliases.iter().chain(&self.implied);
        if *relative_files
            && !is_absolute(&own)
            && let Some((top, _)) = own.split_once('/')
            && !known.any(|alias| alias.pattern.strip_prefix("*/") == Some(top))
            && let Some(alias) = Alias::implied(top)
        {
            self.implied.push(alias);
            return self.by_aliases(&own);
        }
        own
    }
}

/// Spells a local path as coverage.py would record it: relative if `relative_files` is set.
fn stored(path: &Path, settings: &Settings) -> String {
    let relative = path.strip_prefix(&settings.directory).ok().filter(|_| settings.relative_files);
    relative.unwrap_or(path).to_string_lossy().into()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    /// Maps `paths` in a project that has `pkg/a.py`. The project's folder is shown as `ROOT`.
    fn mapped(config: &str, roots: &[(&str, &str)], paths: &[&str]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("pkg")).unwrap();
        fs::write(folder.path().join("pkg/a.py"), "").unwrap();
        fs::write(folder.path().join(".coveragerc"), config).unwrap();
        let settings = Settings::read(folder.path(), None, |_| None).unwrap();
        let roots: Vec<_> = roots.iter().map(|&(old, new)| (old.into(), new.into())).collect();
        let roots = Roots::new(&roots, &settings);
        let mut mapper = Mapper::new(&settings);
        let root = settings.directory.to_str().unwrap();
        paths.iter().map(|path| mapper.map(path, &roots).replace(root, "ROOT")).collect()
    }

    #[test]
    fn the_longest_root_applies_and_only_a_windows_root_ignores_case() {
        let roots = [("/ci", "."), ("/ci/lib", "pkg"), (r"D:\Work", "."), (".", "pkg")];
        let paths = ["/ci/b.py", "/ci/lib/a.py", r"d:\work\pkg\a.py", "a.py", "/CI/b.py", "/ci2/b"];
        assert_eq!(
            mapped("", &roots, &paths),
            ["ROOT/b.py", "ROOT/pkg/a.py", "ROOT/pkg/a.py", "ROOT/pkg/a.py", "/CI/b.py", "/ci2/b"]
        );
    }

    #[test]
    fn an_alias_applies_only_if_the_file_that_it_leads_to_exists() {
        let paths = ["/venv/pkg/a.py", "/venv/pkg/gone.py"];
        assert_eq!(
            mapped("[paths]\nsource = pkg, */pkg", &[], &paths),
            ["ROOT/pkg/a.py", "/venv/pkg/gone.py"]
        );
    }

    #[test]
    fn with_relative_files_a_relative_path_implies_an_alias_for_later_ones() {
        let paths = ["/early/pkg/a.py", "pkg/a.py", "/late/pkg/a.py"];
        assert_eq!(
            mapped("[run]\nrelative_files = true", &[], &paths),
            ["/early/pkg/a.py", "pkg/a.py", "pkg/a.py"]
        );
    }
}
