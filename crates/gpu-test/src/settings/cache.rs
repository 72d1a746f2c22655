//! The entries of `cache`.

use std::env::{self, consts};
use std::path::{self, Path, PathBuf};

use gpu_test_env::Environment;
use gpu_test_upload::cache::{self, Entry};
use gpu_test_upload::{Error, Folders};

use super::env::EnvSpec;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::values;
use crate::cli::CacheArgs;
use crate::config::{Cache, Resolver, Value};
use crate::repository;

const CHECKING_TOOLS: [&str; 6] = ["pip", "uv", "ccache", "sccache", "triton", "huggingface"];

/// One cache, with paths and a key that the service would accept.
pub(crate) struct CacheSettings {
    pub(crate) paths: Vec<String>,
    key_files: Vec<String>,
    /// The key, up to the hash of `key_files`.
    key_prefix: String,
    /// Whether an older version is restored if the service lacks this one.
    is_incremental: bool,
    /// Where pip keeps its cache unless it is given `--cache-dir`.
    pub(crate) pip_cache: Option<PathBuf>,
}

impl CacheSettings {
    /// The cache that the arguments of `gpu-test cache` describe.
    pub(crate) fn from_args(args: &CacheArgs) -> Result<Self> {
        let labels = [args.environment.platform.as_deref(), args.key.as_deref()];
        Self::new(args.paths.clone(), args.key_files.clone(), labels, &Environment::inherited())
    }

    pub(crate) fn from_file(whole: &EnvSpec) -> Result<Vec<Self>> {
        let file = whole.resolver(whole.before_setup()?);
        let platform = whole.inputs.flags.platform.as_deref();
        let caches =
            whole.scope.get_top(|keys| &keys.cache).into_iter().flat_map(|list| list.iter());
        caches.map(|keys| Self::from_keys(keys, file, platform)).collect()
    }

    fn from_keys(keys: &Cache, file: Resolver<'_>, platform: Option<&str>) -> Result<Self> {
        let text = |value: &Value| match file.strict().text(Some(value)) {
            Err(unset) if matches!(file.text(Some(value)), Ok(None)) => Err(unset.with_hint(
                "a cache is restored before set-up, so it cannot use a variable that comes later",
            )),
            text => Ok(text?.unwrap_or_default()),
        };
        let Some(first) = keys.path.first() else {
            return Err(Failure::usage("a cache has no `path`").prefixed(file.path.display()));
        };
        let paths = keys.path.iter().map(text).collect::<Result<_>>()?;
        let key = keys.key.as_ref().map(text).transpose()?;
        let patterns = keys.key_files.as_deref().unwrap_or_default();
        let key_files = patterns.iter().map(|pattern| pattern.value.clone()).collect();
        let settings = Self::new(paths, key_files, [platform, key.as_deref()], file.variables)
            .map_err(|failure| failure.prefixed(file.place(first)))?;
        let is_incremental = file.strict().parse(keys.incremental.as_ref(), values::boolean)?;
        Ok(Self { is_incremental: is_incremental.unwrap_or(settings.is_incremental), ..settings })
    }

    fn new(
        paths: Vec<String>,
        key_files: Vec<String>,
        labels: [Option<&str>; 2],
        variables: &Environment,
    ) -> Result<Self> {
        let project = project_label(&paths);
        let labels = labels.into_iter().chain([project.as_deref()]).flatten();
        let parts = ["gpu-test", consts::OS, consts::ARCH].into_iter().chain(labels);
        let key_prefix: String = parts.flat_map(|part| [part, "-"]).collect();
        let entry = Entry::new(&key_prefix, "", &paths, &folders()).or_fail(Fault::Usage)?;
        let is_incremental = entry.paths().iter().all(|path| is_cache_of_a_tool(path));
        Ok(Self { paths, key_files, key_prefix, is_incremental, pip_cache: pip_cache(variables) })
    }

    /// The entry to restore or save. Its key has the hash of the key files as they are now.
    pub(crate) fn entry(&self) -> Result<Entry, Error> {
        let hash = cache::hash_files(&self.key_files, &folders())?;
        let suffix = if hash.is_empty() { "fixed" } else { &hash };
        let entry = Entry::new(&self.key_prefix, suffix, &self.paths, &folders())?;
        Ok(if self.is_incremental { entry } else { entry.exactly() })
    }
}

/// The project's folder in its repository, if that is not the root and a path starts from it. Two
/// projects' `build` folders have the same path as it is written.
fn project_label(paths: &[String]) -> Option<String> {
    let folder = repository::project_folder().to_string_lossy().into_owned();
    let is_relative = |path: &String| Path::new(path).is_relative() && !path.starts_with('~');
    (!folder.is_empty() && paths.iter().any(is_relative)).then(|| folder.replace([',', '\\'], "/"))
}

/// A tool such as pip or ccache checks each entry of its cache before it uses it. In any other folder, such
/// as a build's or an environment's, a file from an older version would be tested.
fn is_cache_of_a_tool(path: &Path) -> bool {
    let starts = [path::absolute(".").ok(), env::home_dir()];
    let own = starts.iter().flatten().find_map(|start| path.strip_prefix(start).ok());
    let name = own.unwrap_or(path).to_string_lossy().to_lowercase();
    let mut words = name.split(|it: char| !it.is_alphanumeric());
    name.contains("cache") && words.any(|word| CHECKING_TOOLS.contains(&word))
}

fn pip_cache(variables: &Environment) -> Option<PathBuf> {
    let path = |name| variables.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = path("PIP_CACHE_DIR")
        .or_else(|| Some(path("XDG_CACHE_HOME")?.join("pip")))
        .unwrap_or_else(|| "~/.cache/pip".into());
    match folder.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => path::absolute(folder).ok(),
    }
}

fn folders() -> Folders {
    Folders::new(".", env::home_dir())
}
