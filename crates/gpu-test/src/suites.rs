//! Turns the flags and the file into the suites to run. Whatever is wrong with either shows here,
//! before the first test.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use gpu_test_runner::Options;

use crate::cli::{RunArgs, Selection};
use crate::config::{Config, Resolver, Suite};
use crate::{hint, interpreter, values};

pub(crate) struct Plan {
    pub(crate) suites: Vec<(String, Options)>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) fail_fast: bool,
}

/// The variables of this process.
pub(crate) fn inherited() -> BTreeMap<String, String> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect()
}

/// The repository that `workspace` is in, or else `workspace`.
pub(crate) fn project_root(workspace: &Path) -> &Path {
    let checkout =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|path| Path::new(&path).canonicalize().ok());
    let is_root =
        |folder: &&Path| folder.join(".git").exists() || checkout.as_deref() == Some(folder);
    workspace.ancestors().find(is_root).unwrap_or(workspace)
}

pub(crate) fn plan(args: &RunArgs) -> Result<Plan> {
    let config = Config::load(args.config.as_deref())?;
    let workspace = std::env::current_dir().context("cannot find the current folder")?;
    let (withheld, mut variables): (BTreeMap<_, _>, BTreeMap<_, _>) =
        inherited().into_iter().partition(|(name, _)| gpu_test_ci::is_withheld(name));
    variables.insert("WORKSPACE".into(), workspace.to_string_lossy().into());
    let mut resolver = Resolver::new(&config.path, variables);

    let mut shared = Options::new(PathBuf::new(), &workspace);
    shared.root = project_root(&workspace).into();
    shared.withheld = withheld.into_keys().collect();
    shared.env = resolver.set(config.level().env)?;
    shared.fail_fast =
        resolver.read(config.fail_fast.as_ref(), values::boolean)?.unwrap_or_default()
            || args.fail_fast;
    let deadline = args.deadline.or(resolver.read(config.deadline.as_ref(), values::time)?);

    let names: Vec<&str> = config.suites.keys().map(String::as_str).collect();
    let suites = select(&names, &args.selection)?.into_iter().map(|name| {
        Ok((
            name.to_owned(),
            options(args, &config, &config.suites[name], shared.clone(), resolver.clone())?,
        ))
    });
    Ok(Plan {
        suites: suites.collect::<Result<_>>()?,
        deadline: limit(deadline),
        fail_fast: shared.fail_fast,
    })
}

/// A flag comes first, then the suite, then the top level.
fn options(
    args: &RunArgs,
    config: &Config,
    suite: &Suite,
    mut options: Options,
    mut resolver: Resolver<'_>,
) -> Result<Options> {
    let (own, top) = (suite.level(), config.level());
    options.env.extend(resolver.set(own.env)?);

    if let Some(value) = own.working_directory.or(top.working_directory) {
        let folder = resolver.text(value)?;
        let found =
            options.directory.join(&folder).canonicalize().ok().filter(|path| path.is_dir());
        options.directory = found.ok_or_else(|| {
            let problem = format!("{}: there is no folder `{folder}`", resolver.place(value));
            hint::error(problem, "paths start from the folder that gpu-test runs in")
        })?;
    }
    let named = match (&args.python, own.python.or(top.python)) {
        (Some(python), _) => Some((python.clone(), "--python".into())),
        (None, Some(value)) => Some((resolver.text(value)?, resolver.place(value))),
        (None, None) => None,
    };
    let interpreter = interpreter::find(named, resolver.variables())?;
    (options.python, options.python_args) = (interpreter.program, interpreter.args);
    if let Some(Some(value)) = &suite.pytest {
        options.pytest_args = resolver.words(value)?;
    }
    options.pytest_args.extend_from_slice(&args.pytest_args);

    options.timeout =
        limit(args.timeout.or(resolver.read(own.timeout.or(top.timeout), values::time)?));
    options.deadline = limit(resolver.read(suite.deadline.as_ref(), values::time)?);
    options.retries =
        args.retries.or(resolver.read(own.retries.or(top.retries), values::count)?).unwrap_or(0);
    options.workers = args.workers.or(resolver.read(own.workers.or(top.workers), values::workers)?);
    options.isolation = args
        .isolate
        .or(resolver.read(own.isolate.or(top.isolate), values::isolation)?)
        .unwrap_or_default();
    options.fork = resolver.read(own.fork.or(top.fork), values::boolean)?.unwrap_or(true);
    options.max_restarts = resolver.read(own.max_restarts.or(top.max_restarts), values::count)?;
    Ok(options)
}

fn limit(time: Option<Duration>) -> Option<Duration> {
    time.filter(|time| !time.is_zero())
}

/// Suites keep the file's order.
fn select<'a>(names: &[&'a str], selection: &Selection) -> Result<Vec<&'a str>> {
    let position = |name: &String| {
        let unknown = || {
            hint::error(
                format!("there is no suite `{name}`"),
                hint::spelling(name, "suites", names),
            )
        };
        names.iter().position(|known| known == name).ok_or_else(unknown)
    };
    let positions = |list: &[String]| list.iter().map(position).collect::<Result<Vec<_>>>();
    let (include, exclude) = (positions(&selection.include)?, positions(&selection.exclude)?);
    let first = selection.first.as_ref().map_or(Ok(0), position)?;
    let last = selection.last.as_ref().map_or(Ok(names.len() - 1), position)?;

    let is_chosen =
        |index: &usize| (include.is_empty() || include.contains(index)) && !exclude.contains(index);
    let chosen: Vec<_> = (first..=last).filter(is_chosen).map(|index| names[index]).collect();
    if chosen.is_empty() {
        return Err(hint::error(
            "no suite is left to run",
            format!("the suites, in order, are {}", names.join(", ")),
        ));
    }
    Ok(chosen)
}
