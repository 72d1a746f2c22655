//! `gpu-test coverage combine` and `gpu-test coverage report`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpu_test_coverage::{Combine, Input, Settings};
use gpu_test_env::Environment;

use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::words;
use crate::cli::{CombineArgs, CoverageCommand, DataFlags, ReportArgs};
use crate::console::Console;
use crate::context::Context;
use crate::settings::Interpreter;
use crate::stages::coverage::{self, Total};
use crate::store::results_dir::{self, COVERAGE_DATA};
use crate::store::{CoverageManifest, ResultsFolder};
use crate::{host, repository};

pub(super) async fn main(
    command: CoverageCommand,
    Context { console, .. }: &Context,
) -> Result<()> {
    match command {
        CoverageCommand::Combine(args) => combine(args, console).await,
        CoverageCommand::Report(args) => report(args, console).await,
    }
}

async fn combine(mut args: CombineArgs, console: &Console) -> Result<()> {
    let workspace = repository::workspace()?;
    let mut fragments = Combine::new(coverage_py_settings(args.data)?);
    let data_file = workspace.join(&fragments.settings.data_file);
    if args.paths.is_empty() {
        args.paths.extend(data_file.parent().filter(|folder| folder.is_dir()).map(PathBuf::from));
    }
    for path in args.paths {
        let mut input = Input::new(path);
        input.roots.clone_from(&args.map);
        fragments.inputs.push(input);
    }
    fragments.keep = args.keep;
    if args.append {
        fragments.start_from = Some(data_file);
    }

    let combined = coverage::combine(fragments, console).await?;
    let output = repository::relative(&combined.output, &workspace);
    console.notice(&format!("Combined {} into {output}", words::count(combined.fragments, "file")));
    Ok(())
}

/// Combines into a temporary file first, so that the user's data files stay as they are.
async fn report(args: ReportArgs, console: &Rc<Console>) -> Result<()> {
    let variables = Environment::inherited();
    let python = Interpreter::from_flag(args.python.as_deref(), &variables)?;
    let scratch = tempfile::tempdir().or_fail(Fault::Infrastructure)?;

    let mut settings = coverage_py_settings(args.data)?;
    let mut total = Total::default();
    // The data in a results folder is only as whole as the run that wrote it.
    let folder =
        settings.data_file.parent().filter(|_| settings.data_file.ends_with(COVERAGE_DATA));
    let manifest = folder.and_then(|folder| CoverageManifest::read(folder).ok()?);
    for reason in manifest.into_iter().flat_map(|manifest| manifest.missing) {
        total.lacks(Failure::new(Fault::Project, reason));
    }
    let mut fragments = Combine::new(settings.clone());
    fragments.start_from = Some(settings.data_file);
    fragments.keep = true;
    settings.data_file = scratch.path().join("combined");
    fragments.output = Some(settings.data_file.clone());
    total.combine(fragments, console).await;
    total.check_whole(console)?;
    let (report, out) = (&args.report, &args.out);
    let names: Vec<_> = results_dir::coverage_reports(&report.reports).collect();
    let folder = if names.is_empty() {
        None
    } else {
        Some(ResultsFolder::open(out, Fault::Infrastructure, console)?)
    };
    if let Some(folder) = &folder {
        folder.check(&names)?;
        folder.claim(&names)?;
    }
    let figures = coverage::report(settings, report, &python, &variables, out, &mut total, console);
    coverage::check_threshold(&figures.await?)
}

fn coverage_py_settings(flags: DataFlags) -> Result<Settings> {
    let mut settings = Settings::read(Path::new("."), flags.rcfile.as_deref(), host::variable)
        .map_err(coverage::failure)?;
    settings.data_file = flags.data_file.unwrap_or(settings.data_file);
    Ok(settings)
}
