//! A suite with `variants` runs once for each combination of their values.

use anyhow::{Result, bail};
use indexmap::IndexMap;

use super::keys::Suite;
use super::{Scope, check_name};
use crate::hint;

const MOST_RUNS: usize = 1000;

/// For each value of an axis, its parts from the top level and from the platform.
type Axis<'a> = IndexMap<&'a str, Vec<&'a Suite>>;

impl<'a> Scope<'a> {
    /// One scope for each run of this suite. The first axis changes slowest.
    pub(crate) fn runs(&self) -> Result<Vec<Self>> {
        let mut runs = vec![self.clone()];
        for (axis, values) in self.axes()? {
            if runs.len() * values.len() > MOST_RUNS {
                bail!(
                    "{}: suite `{}` has more than {MOST_RUNS} variants",
                    self.path.display(),
                    self.name
                );
            }
            let combine = |run: &Self| -> Vec<Self> {
                let with = |(value, parts): (&&str, &Vec<&'a Suite>)| {
                    let before =
                        run.variant.iter().flat_map(|label| [label, ","]).collect::<String>();
                    let suites = [&run.suites[..], parts].concat();
                    Self { variant: Some(format!("{before}{axis}={value}")), suites, ..run.clone() }
                };
                values.iter().map(with).collect()
            };
            runs = runs.iter().flat_map(combine).collect();
        }
        Ok(runs)
    }

    fn axes(&self) -> Result<IndexMap<&'a str, Axis<'a>>> {
        let (mut axes, path) = (IndexMap::<_, Axis<'_>>::new(), self.path.display());
        for (axis, values) in self.suites.iter().flat_map(|suite| &suite.variants) {
            check_name(self.path, axis, "variant")?;
            if values.is_empty() {
                let problem = format!(
                    "{path}: `{axis}` has no value, so suite `{}` would never run",
                    self.name
                );
                return Err(hint::error(
                    problem,
                    "give it values, such as `gloo: {env: {BACKEND: gloo}}`",
                ));
            }
            for (value, part) in values {
                check_name(self.path, value, "variant")?;
                if part.as_ref().is_some_and(|part| !part.variants.is_empty()) {
                    bail!("{path}: the variant `{value}` cannot have `variants` of its own");
                }
                axes.entry(axis.as_str()).or_default().entry(value).or_default().extend(part);
            }
        }
        Ok(axes)
    }
}
