//! Turns the flags and the file into the suites to run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpu_test_env::Environment;
use gpu_test_runner::{Options, Work};

use crate::cli::{RunArgs, Selection};
use crate::config::{Scope, Stage};
use crate::environment::{Builder, Built};
use crate::{hint, values, work};

/// The repository that `workspace` is in, or else `workspace`.
pub(crate) fn project_root(workspace: &Path) -> &Path {
    let checkout =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|path| dunce::canonicalize(path).ok());
    let is_root =
        |folder: &&Path| folder.join(".git").exists() || checkout.as_deref() == Some(folder);
    workspace.ancestors().find(is_root).unwrap_or(workspace)
}

/// A flag comes first, and then the most specific level of the file.
pub(crate) fn options(
    args: &RunArgs,
    scope: &Scope<'_>,
    builder: &Builder<'_>,
    built: &Built<'_>,
) -> Result<Options> {
    let resolver = built.resolver();
    let folder = resolver.folder(scope.pick(|it| it.working_directory))?;
    let mut options =
        Options::new(PathBuf::new(), folder.unwrap_or_else(|| builder.workspace.clone()));
    options.root = project_root(&builder.workspace).into();
    work::read(scope, resolver, &mut options)?;
    if resolver.stage == Stage::Final {
        match builder.interpreter(scope, built) {
            Ok(python) => (options.python, options.python_args) = (python.program, python.args),
            // A shell command finds its own, if it needs one.
            Err(_) if matches!(options.work, Work::Shell(_)) && !builder.names_python(scope) => {}
            Err(error) => return Err(error),
        }
    }
    hand_over(built, &mut options);
    options.verbose = args.verbose;
    options.pytest_args.extend_from_slice(&args.pytest_args);

    let timeout = resolver.read(scope.pick(|it| it.timeout), values::time)?;
    options.timeout = values::limit(args.timeout.or(timeout));
    options.deadline =
        values::limit(resolver.read(scope.pick_own(|it| it.deadline.as_ref()), values::time)?);
    options.retries =
        args.retries.or(resolver.read(scope.pick(|it| it.retries), values::count)?).unwrap_or(0);
    let quarantine = scope.pick(|it| it.quarantine).into_iter().flat_map(|list| list.iter());
    options.quarantine = quarantine.map(|pattern| pattern.value.trim().into()).collect();
    options.workers = args.workers.or(resolver.read(scope.pick(|it| it.workers), values::workers)?);
    let share = resolver.read(scope.pick(|it| it.gpus_per_worker), values::share)?;
    options.gpus.per_worker = args.gpus_per_worker.or(share);
    let too_few = resolver.read(scope.pick(|it| it.too_few_gpus), values::fail_or_skip)?;
    options.gpus.fail_if_too_few = too_few.unwrap_or_default();
    let isolation = resolver.read(scope.pick(|it| it.isolate), values::isolation)?;
    options.isolation = args.isolate.or(isolation).unwrap_or_default();
    options.fork = resolver.read(scope.pick(|it| it.fork), values::boolean)?.unwrap_or(true);
    options.max_restarts = resolver.read(scope.pick(|it| it.max_restarts), values::count)?;
    Ok(options)
}

/// A test's rerun command shows what was declared, and not the bulk of an activation.
fn hand_over(built: &Built<'_>, options: &mut Options) {
    for (name, value) in built.environment.changes_since(&Environment::inherited()) {
        let declared = name.to_str().filter(|name| built.declared.contains(*name));
        match (value, declared.zip(value.and_then(|value| value.to_str()))) {
            (_, Some((name, text))) => options.env.push((name.into(), text.into())),
            (Some(value), None) => options.unlisted_env.push((name.into(), value.into())),
            (None, None) => options.removed_env.push(name.to_string_lossy().into()),
        }
    }
}

/// Suites keep the file's order.
pub(crate) fn select(names: &[&str], selection: &Selection) -> Result<Vec<String>> {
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
    let chosen: Vec<_> =
        (first..=last).filter(is_chosen).map(|index| names[index].to_owned()).collect();
    if chosen.is_empty() {
        return Err(hint::error(
            "no suite is left to run",
            format!("the suites, in order, are {}", names.join(", ")),
        ));
    }
    Ok(chosen)
}
