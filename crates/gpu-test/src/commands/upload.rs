//! `gpu-test upload`: makes one upload, whatever its `when` says.

use clap::Args;

use crate::base::error::{Fault, OrFail, Result};
use crate::cli::{UploadArgs, UploadCommand};
use crate::console::Console;
use crate::context::Context;
use crate::settings::{EnvSpec, Service, UploadSpec};
use crate::stages::upload::{Outcome, ResultsKind, Source, artifact, codecov, flagcicd};
use crate::store::results_dir::{self, RESULTS};

pub(super) async fn main(command: UploadCommand, Context { console, .. }: &Context) -> Result<()> {
    match command {
        UploadCommand::Artifact(args) => {
            upload(Service::Artifact, args, artifact::send, console).await
        }
        UploadCommand::Codecov(args) => {
            upload(Service::Codecov, args, codecov::send, console).await
        }
        UploadCommand::Flagcicd(args) => {
            upload(Service::Flagcicd, args, flagcicd::send, console).await
        }
    }
}

async fn upload<Flags: Args>(
    service: Service,
    UploadArgs { out, service: flags, environment }: UploadArgs<Flags>,
    send: impl AsyncFnOnce(Flags, &Source<'_>) -> Result<Outcome>,
    console: &Console,
) -> Result<()> {
    let spec = UploadSpec::new(&EnvSpec::load(&environment, None, console)?)?;
    let path = out.join(RESULTS);
    let mut results = None;
    if path.exists() {
        results = Some(
            results_dir::read(&out)
                .or_fail_with(Fault::Usage, format!("cannot read {}", path.display()))?,
        );
    }
    let is_merged = results.as_ref().is_some_and(|results| results_dir::is_merged(&out, results));
    let kind =
        if is_merged { ResultsKind::Merged { is_whole: true } } else { ResultsKind::WholeRun };
    let source = Source { out: &out, results: results.as_ref(), kind, spec: &spec };
    let mut outcome = Box::pin(send(flags, &source)).await?;
    if !matches!(outcome, Outcome::Sent(_))
        && spec.policies()?.iter().any(|policy| policy.service == service && policy.required)
    {
        outcome = outcome.require()?;
    }
    outcome.show(console);
    Ok(())
}
