//! Checks that the required commands and packages are there.

use super::{Problem, RequirementCheck};
use crate::base::error::Result;
use crate::environment::{EnvBuilder, SuitePython, TempResources};

/// Notes in `check` what software it lacks. No Python is started unless a package or a GPU is required.
pub(crate) async fn check_software(
    check: &mut RequirementCheck<'_>,
    temp: &TempResources,
    builder: &EnvBuilder<'_>,
) -> Result<()> {
    let mut required = check.required.packages.clone();
    if check.unmet.is_empty() && check.required.torch_sees_gpus {
        // The driver has enough GPUs, so torch must see them too. But a process can see only one of
        // several MIG instances.
        let is_mig = check.gpus.machine.gpus.iter().any(|gpu| gpu.mig);
        let count = u32::try_from(check.required.hardware.count()).unwrap_or(u32::MAX);
        required.gpus = if is_mig { count.min(1) } else { count };
    }
    let directory = check.spec.directory(&check.env)?;
    for name in &check.required.commands {
        let (path, problem) = if name.contains(std::path::is_separator) {
            (directory.join(name), "is not a program that can be run")
        } else {
            (name.into(), "is not on PATH")
        };
        if check.env.variables.which(path).is_none() {
            let text = format!("the command `{name}` {problem}");
            check.unmet.push(Problem { text, hint: None, allows_skip: true });
        }
    }
    if required.is_empty() {
        return Ok(());
    }

    let python = match SuitePython::new(check.spec, &check.env) {
        // Only GPUs are required, and with no Python there is no torch that could fail to see them.
        Err(_) if check.required.packages.is_empty() => return Ok(()),
        python => python?,
    };
    check.packages = builder.check_packages(&python, required, temp).await?;
    let is_verified = |name: &String| {
        check.packages.versions.iter().any(|found| found.verified && found.name == *name)
    };
    let allows_skip = check.required.versions_from_flags.iter().all(is_verified);
    let problem = |text: &String| Problem { text: text.clone(), hint: None, allows_skip };
    check.unmet.extend(check.packages.unmet.iter().map(problem));
    Ok(())
}
