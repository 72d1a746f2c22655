//! Sends a results folder to the services that `upload` names.
//!
//! Each service has a file here, a variant of `Service` and a method of `UploadSpec` in `settings/`,
//! and its protocol in `gpu-test-upload`.

pub(crate) mod artifact;
pub(crate) mod codecov;
mod codecov_target;
pub(crate) mod flagcicd;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use gpu_test_report::{Results, Status};

use crate::base::error::{Failure, Fault, Result};
use crate::base::values::UploadWhen;
use crate::console::Console;
use crate::host;
use crate::settings::{
    CodecovSettings, EnvSpec, FlagcicdSettings, Phase, ResolvedEnv, RunSpec, Service, UploadPolicy,
    UploadSpec,
};
use crate::store::{OwnFiles, ResultsFolder};

/// What a results folder holds. Only a whole run's coverage goes to a service, which would take that
/// of a part for the commit's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ResultsKind {
    WholeRun,
    /// One shard, or one job of a plan.
    Part,
    /// What `merge` wrote. It is not whole if a part is missing, or the parts do not fit together.
    Merged {
        is_whole: bool,
    },
}

impl ResultsKind {
    pub(crate) fn of_run(spec: &RunSpec) -> Self {
        if spec.is_part() { Self::Part } else { Self::WholeRun }
    }
}

/// What an upload starts from.
pub(crate) struct Source<'a> {
    pub(crate) out: &'a Path,
    /// `None` if no run has written to `out`.
    pub(crate) results: Option<&'a Results>,
    pub(crate) kind: ResultsKind,
    pub(crate) spec: &'a UploadSpec,
}

impl Source<'_> {
    /// The report of this name, unless it is some other program's file beside a run's own.
    fn report(&self, name: &str) -> Option<PathBuf> {
        let own = OwnFiles::read(self.out);
        Some(self.out.join(name)).filter(|path| own.has(name) || (own.is_empty() && path.exists()))
    }

    /// Whether the run stopped before its tests, so that a missing coverage report is to be expected.
    fn ran_no_test(&self) -> bool {
        let Some(results) = self.results else { return false };
        results.status != Status::Passed && results.tests().next().is_none()
    }
}

/// How an upload ended, if it did not fail. Each variant holds a line for the log.
pub(crate) enum Outcome {
    Sent(String),
    /// The run is only a part, or is red, or ran nothing, and left nothing that the service would take.
    NotDue(String),
    /// The service or its credentials are not available here, or the settings leave nothing to send.
    NotMade(String),
    /// An artifact's patterns match no file.
    NothingMatched(String),
}

impl Outcome {
    /// Turns an upload that was not made into a failure. A laptop is not expected to have the services.
    pub(crate) fn require(self) -> Result<Self> {
        match self {
            Self::NothingMatched(why) => Err(Failure::new(Fault::Infrastructure, why)),
            Self::NotMade(why) if host::job().is_some() => {
                let hint =
                    "give this job what the upload needs, or have `required` be false for it";
                Err(Failure::usage(why).prefixed("a required upload was not made").with_hint(hint))
            }
            outcome => Ok(outcome),
        }
    }

    pub(crate) fn show(&self, console: &Console) {
        match self {
            Self::Sent(line) | Self::NotDue(line) | Self::NotMade(line) => console.notice(line),
            Self::NothingMatched(line) => console.warning(line),
        }
    }
}

/// The uploads that the file asks for.
pub(crate) struct Uploads {
    pub(crate) spec: UploadSpec,
    policies: Vec<UploadPolicy>,
    kind: ResultsKind,
}

impl Uploads {
    /// Fails for each mistake that shows before set-up. Returns `None` if the file asks for no upload.
    pub(crate) fn new(whole: &EnvSpec, kind: ResultsKind) -> Result<Option<Self>> {
        let spec = UploadSpec::new(whole)?;
        let policies = spec.policies()?;
        for policy in policies.iter().filter(|policy| policy.when != UploadWhen::Never) {
            match policy.service {
                Service::Artifact => artifact::validate(&spec)?,
                Service::Codecov => {
                    spec.codecov(&mut CodecovSettings::default(), Phase::BeforeSetup)?;
                }
                Service::Flagcicd => {
                    spec.flagcicd(&mut FlagcicdSettings::default(), Phase::BeforeSetup)?;
                }
            }
        }
        Ok(if policies.is_empty() { None } else { Some(Self { spec, policies, kind }) })
    }

    /// From now on the keys expand with `env`, which has what set-up has exported.
    pub(crate) fn use_variables(&mut self, env: ResolvedEnv) -> Result<()> {
        self.spec.env = env;
        self.policies = self.spec.policies()?;
        Ok(())
    }

    /// One line for each upload, for `--dry-run`.
    pub(crate) fn describe(&self) -> impl Iterator<Item = String> {
        self.policies.iter().filter(|policy| policy.when != UploadWhen::Never).map(|policy| {
            let name = policy.service.name();
            if self.kind == ResultsKind::Part && policy.service != Service::Artifact {
                return format!("{name}, left to `merge`");
            }
            let when = match policy.when {
                UploadWhen::Always => "always",
                UploadWhen::Success => "after a success",
                UploadWhen::Failure => "after a failure",
                UploadWhen::Never => "never",
            };
            format!("{name}, {when}{}", if policy.required { ", required" } else { "" })
        })
    }

    /// Makes all the uploads that are due, at once. The error is the first failure of a required one.
    pub(crate) async fn send(
        &self,
        results: &Results,
        out: &ResultsFolder,
        console: &Console,
    ) -> Result<()> {
        let source =
            &Source { out: out.path(), results: Some(results), kind: self.kind, spec: &self.spec };
        let due = self.policies.iter().filter(|policy| is_due(policy, results.status));
        let send =
            async |policy: &UploadPolicy| (policy.required, send_to(policy.service, source).await);
        let mut running: FuturesUnordered<_> = due.map(&send).collect();
        let mut verdict = Ok(());
        while let Some((required, mut outcome)) = running.next().await {
            if required {
                outcome = outcome.and_then(Outcome::require);
            }
            match outcome {
                Ok(outcome) => outcome.show(console),
                Err(failure) if required => {
                    console.error(&failure);
                    verdict = verdict.and(Err(failure));
                }
                Err(failure) => console.warning(&failure.as_warning()),
            }
        }
        verdict
    }

    /// The services whose uploads a green merge has to make, if this is a part of a run.
    pub(crate) fn left_to_merge(&self) -> Vec<String> {
        let is_left = |policy: &&UploadPolicy| {
            let is_made_here = self.kind != ResultsKind::Part
                || (policy.service == Service::Artifact && artifact::has_paths(&self.spec));
            !is_made_here && policy.required && is_due(policy, Status::Passed)
        };
        self.policies.iter().filter(is_left).map(|policy| policy.service.name().into()).collect()
    }

    /// Makes the uploads required that the parts have `left` to this merge. Fails if it would not make one.
    pub(crate) fn require_left_to_merge<'a>(
        uploads: Option<&mut Self>,
        left: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        let mut left: BTreeSet<_> = left.map(String::as_str).collect();
        for policy in uploads.into_iter().flat_map(|uploads| &mut uploads.policies) {
            policy.required |= is_due(policy, Status::Passed) && left.remove(policy.service.name());
        }
        let Some(name) = left.first() else { return Ok(()) };
        let problem = format!(
            "a required upload was not made: the parts leave {name} to `merge`, whose configuration \
             does not ask for it"
        );
        let hint =
            "check the repository out in this job, and give it the jobs' config and platform";
        Err(Failure::usage(problem).with_hint(hint))
    }
}

fn is_due(policy: &UploadPolicy, status: Status) -> bool {
    match status {
        _ if policy.when == UploadWhen::Never => false,
        Status::Passed => policy.when != UploadWhen::Failure,
        Status::Failed | Status::Error => policy.when != UploadWhen::Success,
        // The artifact tells a later `merge` that this job was skipped, and is not missing.
        Status::Skipped => {
            policy.service == Service::Artifact && policy.when != UploadWhen::Failure
        }
        _ => false,
    }
}

async fn send_to(service: Service, source: &Source<'_>) -> Result<Outcome> {
    match (service, source.kind) {
        (Service::Artifact, _) => artifact::send_configured(source).await,
        (_, ResultsKind::Part) => {
            Ok(Outcome::NotDue(skipped(service, "`merge` sends the results of all parts")))
        }
        (_, ResultsKind::Merged { is_whole: false }) => {
            Ok(Outcome::NotDue(skipped(service, "the parts are not one whole run")))
        }
        (Service::Codecov, _) => codecov::send(CodecovSettings::default(), source).await,
        (Service::Flagcicd, _) => flagcicd::send(FlagcicdSettings::default(), source).await,
    }
}

fn skipped(service: Service, why: &str) -> String {
    format!("{}: skipped, since {why}", service.name())
}

fn failed(service: Service, failure: Failure) -> Failure {
    failure.prefixed(format!("{}: the upload failed", service.name()))
}
