//! The keys that say how to find and check the GPUs.

use std::time::Duration;

use super::env::{EnvSpec, ResolvedEnv};
use crate::base::error::Result;
use crate::base::values;

#[derive(Clone, PartialEq)]
pub(crate) struct ProbeSettings {
    /// `None` for `CUDA_VISIBLE_DEVICES`. Any other variable means that torch finds the GPUs.
    pub(crate) visibility_variable: Option<String>,
    pub(crate) health_check: HealthCheck,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HealthCheck {
    /// With the probe's own time limit.
    On,
    Within(Duration),
    /// Every GPU counts as healthy, whatever the probe finds.
    Off,
}

impl ProbeSettings {
    pub(crate) fn resolve(spec: &EnvSpec, env: &ResolvedEnv) -> Result<Self> {
        let file = spec.resolver(env);
        let variable =
            file.parse(spec.scope.get(|keys| keys.visibility_variable), values::variable_name)?;
        let check = file.parse(spec.scope.get(|keys| keys.health_check), health_check)?;
        Ok(Self {
            visibility_variable: variable.filter(|name| name != "CUDA_VISIBLE_DEVICES"),
            health_check: check.unwrap_or(HealthCheck::On),
        })
    }
}

fn health_check(text: &str) -> Result<HealthCheck, String> {
    match (values::boolean(text), values::time_limit(text)) {
        (Ok(true), _) => Ok(HealthCheck::On),
        (Ok(false), _) => Ok(HealthCheck::Off),
        (_, Ok(limit)) => Ok(HealthCheck::Within(limit)),
        _ => Err("expected true, false, or how long the check may take, such as 2m".into()),
    }
}
