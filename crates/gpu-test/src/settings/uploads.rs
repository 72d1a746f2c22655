//! The keys under `upload`, and the flags of `gpu-test upload`.

use std::path::PathBuf;

use gpu_test_upload::Address;

use super::env::{EnvSpec, ResolvedEnv};
use crate::base::error::{Failure, Result};
use crate::base::values::{self, UploadWhen};
use crate::cli::{ArtifactFlags, CodecovFlags, FlagcicdFlags};
use crate::config::{Phase, Resolver, Value};

// A service has a flag for each of its settings, so the flags' struct holds the settings too.
pub(crate) type ArtifactSettings = ArtifactFlags;
pub(crate) type CodecovSettings = CodecovFlags;
pub(crate) type FlagcicdSettings = FlagcicdFlags;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Artifact,
    Codecov,
    Flagcicd,
}

impl Service {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Artifact => "Artifact",
            Self::Codecov => "Codecov",
            Self::Flagcicd => "FlagCICD",
        }
    }
}

/// When a run uploads to a service, and whether a failure to do so fails the run.
pub(crate) struct UploadPolicy {
    pub(crate) service: Service,
    pub(crate) when: UploadWhen,
    pub(crate) required: bool,
}

/// The `upload` section. A service's keys are resolved only when there is something to send, since
/// they may use variables that a failed set-up never exported.
pub(crate) struct UploadSpec {
    whole: EnvSpec,
    /// What the keys expand with. A run replaces it once set-up has exported more.
    pub(crate) env: ResolvedEnv,
}

impl UploadSpec {
    pub(crate) fn new(whole: &EnvSpec) -> Result<Self> {
        Ok(Self { env: whole.before_setup()?.clone(), whole: whole.clone() })
    }

    /// One policy for each service that the file has.
    pub(crate) fn policies(&self) -> Result<Vec<UploadPolicy>> {
        let scope = &self.whole.scope;
        let file = self.resolver(Phase::Final);
        let mut policies = Vec::new();
        for (service, keys) in [
            (Service::Artifact, scope.artifact().policy),
            (Service::Codecov, scope.codecov().policy),
            (Service::Flagcicd, scope.flagcicd().policy),
        ] {
            let Some(keys) = keys else { continue };
            let when = file.parse(keys.when, values::choice)?.unwrap_or(UploadWhen::Always);
            let required = file.parse(keys.required, values::boolean)?.unwrap_or(false);
            policies.push(UploadPolicy { service, when, required });
        }
        Ok(policies)
    }

    /// Fills in from the file those settings that `settings` lacks.
    pub(crate) fn artifact(&self, settings: &mut ArtifactSettings, phase: Phase) -> Result<()> {
        let file = self.resolver(phase);
        let section = self.whole.scope.artifact();
        fill(&mut settings.paths, || {
            let patterns = section.get(|keys| &keys.paths);
            Ok(patterns.map(|list| list.iter().map(|pattern| pattern.value.clone()).collect()))
        })?;
        fill(&mut settings.name, || file.text(section.get(|keys| &keys.name)))?;
        let retention = section.get(|keys| &keys.retention);
        fill(&mut settings.retention_days, || file.parse(retention, values::days))
    }

    /// Fills in from the file those settings that `settings` lacks.
    pub(crate) fn codecov(&self, settings: &mut CodecovSettings, phase: Phase) -> Result<()> {
        let file = self.resolver(phase);
        let section = self.whole.scope.codecov();
        fill(&mut settings.flags, || {
            let Some(list) = section.get(|keys| &keys.flags) else { return Ok(None) };
            Ok(Some(file.parse_each(list, values::comma_list)?.concat()))
        })?;
        fill(&mut settings.files, || {
            let Some(list) = section.get(|keys| &keys.files) else { return Ok(None) };
            Ok(Some(file.file_names(list)?.into_iter().map(PathBuf::from).collect()))
        })?;
        fill(&mut settings.name, || file.text(section.get(|keys| &keys.name)))?;
        let test_results = section.get(|keys| &keys.test_results);
        fill(&mut settings.test_results, || file.parse(test_results, values::boolean))?;
        fill(&mut settings.url, || address(file, section.get(|keys| &keys.url)))?;
        fill(&mut settings.slug, || file.parse(section.get(|keys| &keys.slug), values::from_str))?;
        let service = section.get(|keys| &keys.service);
        fill(&mut settings.service, || file.parse(service, values::from_str))?;
        let deadline = section.get(|keys| &keys.deadline);
        fill(&mut settings.deadline, || file.parse(deadline, values::time_limit))
    }

    /// Fills in from the file those settings that `settings` lacks. Fails if neither has a URL.
    pub(crate) fn flagcicd(&self, settings: &mut FlagcicdSettings, phase: Phase) -> Result<()> {
        let file = self.resolver(phase);
        let section = self.whole.scope.flagcicd();
        let url = section.get(|keys| &keys.url);
        if settings.url.is_none() && url.is_none() {
            let hint = "set `url` under `upload.flagcicd`";
            return Err(Failure::usage("FlagCICD has no default URL").with_hint(hint));
        }
        fill(&mut settings.url, || address(file, url))?;
        let report = section.get(|keys| &keys.file);
        fill(&mut settings.file, || Ok(file.file_name(report)?.map(PathBuf::from)))?;
        fill(&mut settings.name, || file.text(section.get(|keys| &keys.name)))?;
        fill(&mut settings.file_format, || file.text(section.get(|keys| &keys.file_format)))?;
        fill(&mut settings.file_type, || file.text(section.get(|keys| &keys.file_type)))?;
        fill(&mut settings.project, || file.text(section.get(|keys| &keys.project)))?;
        fill(&mut settings.job, || file.text(section.get(|keys| &keys.job)))?;
        let deadline = section.get(|keys| &keys.deadline);
        fill(&mut settings.deadline, || file.parse(deadline, values::time_limit))
    }

    fn resolver(&self, phase: Phase) -> Resolver<'_> {
        Resolver { phase, ..self.whole.resolver(&self.env) }
    }
}

/// Calls `from_file` only if no flag has set `setting`. The file's value may need a variable that
/// only a run has, and `gpu-test upload` must then still work with the flag.
fn fill<T>(setting: &mut Option<T>, from_file: impl FnOnce() -> Result<Option<T>>) -> Result<()> {
    if setting.is_none() {
        *setting = from_file()?;
    }
    Ok(())
}

/// Parses a URL. Unlike [`Resolver::parse`], the error does not quote it: it may hold a password.
fn address(file: Resolver<'_>, value: Option<&Value>) -> Result<Option<Address>> {
    let Some((value, text)) = value.zip(file.text(value)?) else { return Ok(None) };
    let invalid = |hint| file.error(value, "invalid URL").with_hint(hint);
    values::from_str(&text).map(Some).map_err(invalid)
}
