//! When each requirement is checked: as early as it can be, so that a wrong machine fails before a
//! long build. Suites are checked in batches, so that one error lists all that they lack.

use gpu_test_probe::Machine;
use gpu_test_probe::packages;
use gpu_test_report::{Gpu, Record, Version};

use super::{Run, SuiteRef};
use crate::base::error::Result;
use crate::environment::{TempResources, put_python_on_path, put_python_on_path_of_tests};
use crate::settings::{Phase, ResolvedEnv, SuiteKind};
use crate::stages::require::{self, CheckPhase, RequirementCheck};

/// Checks the hardware of all suites, before any set-up. Returns the suites whose GPUs only torch can
/// find, for [`check_postponed`].
pub(super) async fn check_before_setup<'a>(run: &'a Run<'_>) -> Result<Vec<SuiteRef<'a>>> {
    let _lap = run.context.console.time("Hardware");
    let mut batch = Vec::new();
    for suite in run.pending() {
        batch.push((suite, suite.spec.env.before_setup()?.clone()));
    }
    let checked = check(run, batch, CheckPhase::BeforeSteps, None).await?;
    Ok(checked.filter(|(_, check)| check.gpus.awaits_torch).map(|(suite, _)| suite).collect())
}

/// Checks the hardware of `suites`, in case there is a torch before the steps have run.
pub(super) async fn check_postponed(
    run: &Run<'_>,
    suites: &[SuiteRef<'_>],
    temp: &TempResources,
) -> Result<()> {
    if suites.is_empty() {
        return Ok(());
    }
    let _lap = run.context.console.time("Hardware");
    let mut batch = Vec::new();
    for &suite in suites {
        // A step may still provide what is missing now. If none does, the error comes again later.
        if let Ok(env) = run.builder.build(&suite.spec.env, None, temp).await {
            batch.push((suite, env));
        }
    }
    check(run, batch, CheckPhase::BeforeSteps, None).await.map(drop)
}

/// Checks all requirements of the leading suites that have no `setup` steps. No step is left to change
/// their environments.
pub(super) async fn check_ready_suites(run: &Run<'_>, temp: &TempResources) -> Result<()> {
    let _lap = run.context.console.time("Packages");
    let mut batch = Vec::new();
    let mut follows_command = false;
    for suite in run.pending().take_while(|suite| !suite.spec.env.has_steps()) {
        let env = test_env(run, suite, temp).await?;
        suite.spec.validate(&env)?;
        // A command may build what a later suite needs, so it is too early to skip that one.
        if !(follows_command && suite.spec.requirement(&env)?.skips_if_unmet) {
            batch.push((suite, env));
        }
        follows_command |= suite.spec.kind != SuiteKind::Pytest;
    }
    check(run, batch, CheckPhase::AfterSteps, Some(temp)).await.map(drop)
}

/// Skips a suite with `unmet: skip` that lacks a command, before its steps fail by calling that command.
pub(super) async fn check_before_steps(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    temp: &TempResources,
) -> Result<()> {
    let spec = &suite.spec.env;
    let Some(first_step) = spec.steps().next() else { return Ok(()) };
    let mut env = run.builder.build(spec, Some(first_step), temp).await?;
    put_python_on_path(spec, &mut env, temp)?;
    env.phase = Phase::BeforeSetup;
    let required = suite.spec.requirement(&env)?;
    // A command that is named by its path is more likely something that the steps build.
    let mut names = required.commands.iter().filter(|name| !name.contains(std::path::is_separator));
    let missing = names.find(|name| env.variables.which(name).is_none());
    if let Some(name) = missing.filter(|_| required.skips_if_unmet) {
        run.record.skip(suite, &format!("the command `{name}` is not on PATH"));
    }
    Ok(())
}

/// Checks all requirements of the suite that is about to run. Returns `None` if that skips it.
pub(super) async fn check_before_tests<'a>(
    run: &Run<'_>,
    suite: SuiteRef<'a>,
    temp: &TempResources,
) -> Result<Option<RequirementCheck<'a>>> {
    let _lap = run.context.console.time(&format!("Requirements of {}", suite.spec.title));
    let env = test_env(run, suite, temp).await?;
    run.builder.show(&env);
    let phase = CheckPhase::BeforeTests(&run.locks);
    let mut checked = check(run, vec![(suite, env)], phase, Some(temp)).await?;
    Ok(checked.find(|_| run.record.is_pending(suite.index)).map(|(_, check)| check))
}

async fn test_env(run: &Run<'_>, suite: SuiteRef<'_>, temp: &TempResources) -> Result<ResolvedEnv> {
    let mut env = run.builder.build(&suite.spec.env, None, temp).await?;
    put_python_on_path_of_tests(suite.spec, &mut env, temp)?;
    Ok(env)
}

/// Checks each suite in its environment: the hardware, and with `temp` the software too. Records
/// what was found, skips the suites that have `unmet: skip`, and fails for the others.
async fn check<'a>(
    Run { builder, record, gpus, first_gpus, context, .. }: &Run<'_>,
    batch: Vec<(SuiteRef<'a>, ResolvedEnv)>,
    phase: CheckPhase<'_>,
    temp: Option<&TempResources>,
) -> Result<impl Iterator<Item = (SuiteRef<'a>, RequirementCheck<'a>)> + use<'a>> {
    let mut suites = Vec::new();
    let mut checks = Vec::new();
    for (suite, env) in batch {
        let required = suite.spec.requirement(&env)?;
        let check = RequirementCheck::new(&suite.spec.env, required, env, builder).await?;
        let first =
            first_gpus.borrow_mut().entry(suite.index).or_insert(check.gpus.clone()).clone();
        let has_fewer = check.gpus.machine.gpus.len() < first.machine.gpus.len();
        let is_due = has_fewer || matches!(phase, CheckPhase::BeforeTests(_));
        // The torch that found them may have been replaced since.
        if is_due && check.requires_gpus() && !first.are_found_by_torch() {
            gpus.check_none_is_lost(&first).await?;
        }
        checks.push(check);
        suites.push(suite);
    }
    let is_sick = |gpu: &_| gpus.is_withdrawn(gpu);
    let health =
        require::check_hardware(&mut checks, phase, is_sick, builder, &context.console).await;
    for (suite, check) in suites.iter().zip(&checks) {
        record.add(suite, Record::Gpus(gpus_for_report(&check.gpus.machine)));
    }
    health?;
    for (suite, check) in suites.iter().zip(&mut checks) {
        if let Some(temp) = temp {
            require::check_software(check, temp, builder).await?;
            record.add(suite, versions_record(&check.packages.versions));
        }
        if let Some(reason) = check.skip_reason() {
            record.skip(suite, &reason);
        }
    }
    require::all_met(&checks)?;
    Ok(suites.into_iter().zip(checks))
}

pub(super) fn versions_record(versions: &[packages::Version]) -> Record {
    let listed = versions.iter().map(|each| Version::new(&each.name, &each.found, each.verified));
    Record::Versions(listed.collect())
}

pub(super) fn gpus_for_report(machine: &Machine) -> Vec<Gpu> {
    let for_report = |found: &gpu_test_probe::Gpu| {
        let mut gpu = Gpu::default();
        gpu.index = found.index;
        gpu.total_memory = found.total_memory;
        gpu.visible_as = Some(found.visible_as.clone());
        gpu.name.clone_from(&found.name);
        gpu.uuid.clone_from(&found.uuid);
        gpu.driver_version.clone_from(&machine.driver_version);
        gpu.compute_capability = found.compute_capability.map(String::from);
        gpu.fault = found.health.fault().map(ToString::to_string);
        gpu
    };
    machine.gpus.iter().map(for_report).collect()
}
