//! `gpu-test upload`: makes one upload, whatever its `when` and `required` say.

use clap::Args;

use crate::base::error::{Fault, OrFail, Result};
use crate::cli::{UploadArgs, UploadCommand};
use crate::console::Console;
use crate::context::Context;
use crate::settings::{EnvSpec, UploadSpec};
use crate::stages::upload::{Outcome, ResultsKind, Source, artifact, codecov, flagcicd};
use crate::store::results_dir::{self, RESULTS};

pub(super) async fn main(command: UploadCommand, Context { console, .. }: &Context) -> Result<()> {
    match command {
        UploadCommand::Artifact(args) => upload(args, artifact::send, console).await,
        UploadCommand::Codecov(args) => upload(args, codecov::send, console).await,
        UploadCommand::Flagcicd(args) => upload(args, flagcicd::send, console).await,
    }
}

async fn upload<Flags: Args>(
    UploadArgs { out, service, environment }: UploadArgs<Flags>,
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
    Box::pin(send(service, &source)).await?.show(console);
    Ok(())
}
