//! `gpu-test check`: tells whether this machine and environment meet the requirements.

use crate::base::error::Result;
use crate::cli::CheckArgs;
use crate::context::Context;
use crate::environment::{EnvBuilder, SuitePython, TempResources};
use crate::settings::{EnvSpec, Requirement};
use crate::stages::require::{self, CheckPhase, RequirementCheck};

pub(super) async fn main(args: CheckArgs, Context { console, .. }: &Context) -> Result<()> {
    let spec = &EnvSpec::load(&args.environment, args.suite.as_deref(), console)?;
    let builder = &EnvBuilder::new(spec, console);
    let temp = &TempResources::new()?;
    let env = builder.build(spec, None, temp).await?;
    // A `--python` that does not exist is a mistake, even if no package is required.
    if args.environment.python.is_some() {
        spec.interpreter(&env)?;
    }
    let mut required = Requirement::resolve(&args.require, None, spec, &env)?;
    // There is no suite to skip here, and the caller goes by the exit code.
    required.skips_if_unmet = false;

    let mut check = RequirementCheck::new(spec, required, env, builder).await?;
    let checks = std::slice::from_mut(&mut check);
    require::check_hardware(checks, CheckPhase::AfterSteps, |_| false, builder, console).await?;
    require::check_software(&mut check, temp, builder).await?;
    if check.packages.versions.is_empty()
        && let Ok(python) = SuitePython::new(spec, &check.env)
    {
        check.packages = python.versions().await.unwrap_or_default();
    }
    console.end_step();
    console.data(&describe(&check));
    require::all_met(&[check])
}

fn describe(RequirementCheck { gpus, packages, .. }: &RequirementCheck<'_>) -> String {
    let mut lines: Vec<_> = gpus.machine.gpus.iter().map(ToString::to_string).collect();
    if lines.is_empty() {
        lines.push("No GPU".into());
    }
    for version in &packages.versions {
        let remark = if version.verified { "" } else { " (not verified)" };
        lines.push(format!("{} {}{remark}", version.name, version.found));
    }
    lines.extend(packages.modules.iter().map(|(name, file)| match file {
        Some(file) => format!("{name}: {}", file.display()),
        None => format!("{name}: loaded, from no file"),
    }));
    lines.join("\n")
}
