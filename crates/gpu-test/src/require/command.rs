//! `gpu-test check`: tells whether this machine and environment meet the requirements.

use clap::Args;
use gpu_test_probe::packages::Requirements;

use super::{Case, Flags, Moment, Python, Software, all_met, hardware};
use crate::cli::EnvironmentArgs;
use crate::console::Console;
use crate::environment::{Builder, Fresh};
use crate::failure::Failure;

#[derive(Args)]
#[command(after_help = "The flags add to the file's `require`. No set-up step is run.\n\
    An unmet requirement exits with 2, and a sick GPU or driver with 3.")]
pub(crate) struct CheckArgs {
    #[command(flatten, next_help_heading = "Requirements")]
    flags: Flags,
    #[command(flatten, next_help_heading = "Environment")]
    environment: EnvironmentArgs,
    /// Add what this suite sets and requires
    #[arg(long, help_heading = "Environment")]
    suite: Option<String>,
}

pub(crate) async fn run(args: CheckArgs, console: &mut Console) -> Result<(), Failure> {
    let config = args.environment.load_config()?;
    let suite = args.suite.as_deref();
    let scope = suite.map_or_else(|| Ok(config.whole()), |name| config.suite(name))?;
    let (mut builder, fresh) = (Builder::new(&args.environment, console)?, Fresh::new()?);
    builder.hide_secrets_of(&scope, console);
    let built = builder.build(&scope, None, &fresh, console).await?;
    if args.environment.python.is_some() {
        builder.interpreter(&scope, &built)?;
    }
    let mut case =
        Case::open(suite, &scope, built, Moment::AfterSteps, &args.flags, &mut builder).await?;
    // There is no suite to skip, and a caller goes by the exit code.
    case.required.skips = false;

    let cases = std::slice::from_mut(&mut case);
    hardware::examine(cases, |_| false, &mut builder, console).await?;
    Software::default().examine(&mut cases[0], &builder, &fresh).await?;
    if case.packages.versions.is_empty()
        && let Ok(python) = Python::of(&case, &builder)
    {
        case.packages = python.check(&Requirements::default()).await.unwrap_or_default();
    }
    console.end_step();
    console.data(&description(&case));
    all_met(&[case])
}

fn description(case: &Case<'_>) -> String {
    let gpus = case.gpus.machine.gpus.iter().map(ToString::to_string);
    let no_gpu = case.gpus.machine.gpus.is_empty().then(|| "No GPU".to_owned());
    let versions = case.packages.versions.iter().map(|it| {
        let remark = if it.verified { "" } else { " (not verified)" };
        format!("{} {}{remark}", it.name, it.found)
    });
    let modules = case.packages.modules.iter().map(|(name, file)| match file {
        Some(file) => format!("{name}: {}", file.display()),
        None => format!("{name}: loaded, from no file"),
    });
    gpus.chain(no_gpu).chain(versions).chain(modules).collect::<Vec<_>>().join("\n")
}
