//! `gpu-test setup`: runs the set-up that comes before all suites, and no tests.

use crate::base::error::Result;
use crate::cli::SetupArgs;
use crate::context::Context;
use crate::environment::EnvBuilder;
use crate::settings::EnvSpec;
use crate::stages::require::check_health;
use crate::stages::setup::{StepResources, StepRunner};
use crate::store::LogFile;

pub(super) async fn main(args: SetupArgs, context: &Context) -> Result<()> {
    let whole = &EnvSpec::load(&args.environment, None, &context.console)?;
    let builder = EnvBuilder::new(whole, &context.console);
    let gpus = context.cancellable(builder.gpus(whole, whole.before_setup()?)).await?;
    check_health(&gpus.machine, false)?;

    let steps = StepRunner::new(context, &builder, LogFile::None);
    let resources = StepResources::new()?;
    let mut outcome = steps.begin(args.script(), whole, &resources).await;
    if outcome.is_ok() {
        outcome = steps.run_steps(whole, &resources).await;
    }
    if outcome.is_ok() && !whole.has_steps() {
        // No step has shown that the environment can be activated.
        outcome = context.bounded(builder.activate(whole)).await.map(drop);
    }
    resources.stop_servers().await;
    outcome
}
