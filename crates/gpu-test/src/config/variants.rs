//! A suite with `variants` runs once for each combination of their values.

use std::ptr;
use std::rc::Rc;

use indexmap::IndexMap;

use super::keys::{Step, Suite};
use super::{Scope, check_name};
use crate::base::error::{Failure, Result};

const MAX_VARIANTS: usize = 1000;

/// The values of one axis, each with its definitions in the top level's suite and the platform's.
type Axis<'a> = IndexMap<&'a str, Vec<Rc<Suite>>>;

impl Scope {
    /// One scope for each variant of this suite, or just the suite's if it has no variants. The
    /// first axis changes slowest.
    pub(crate) fn variants(&self) -> Result<Vec<Self>> {
        let mut variants = vec![self.clone()];
        for (axis, values) in self.axes()? {
            if variants.len() * values.len() > MAX_VARIANTS {
                let problem =
                    format!("suite `{}` has more than {MAX_VARIANTS} variants", self.name);
                return Err(Failure::usage(problem).prefixed(self.path.display()));
            }
            for partial in std::mem::take(&mut variants) {
                for (value, levels) in &values {
                    let mut scope = partial.clone();
                    let earlier = scope.variant.map(|label| label + ",").unwrap_or_default();
                    scope.variant = Some(format!("{earlier}{axis}={value}"));
                    scope.suites.extend_from_slice(levels);
                    variants.push(scope);
                }
            }
        }
        Ok(variants)
    }

    /// The axis and the value that have this step, as in `backend=gloo`. Returns `None` for a step that
    /// all variants share.
    pub(crate) fn variant_with(&self, step: &Step) -> Option<String> {
        let has_step = |suite: &Rc<Suite>| {
            suite
                .level()
                .setup
                .is_some_and(|list| list.iter().any(|it| ptr::eq(&raw const **it, step)))
        };
        self.axes().ok()?.into_iter().find_map(|(axis, values)| {
            let (value, _) = values.into_iter().find(|(_, levels)| levels.iter().any(has_step))?;
            Some(format!("{axis}={value}"))
        })
    }

    fn axes(&self) -> Result<IndexMap<&str, Axis<'_>>> {
        let wrong = |problem: String| Failure::usage(problem).prefixed(self.path.display());
        let mut axes = IndexMap::<_, Axis<'_>>::new();
        for (axis, values) in self.suites.iter().flat_map(|suite| &suite.variants) {
            check_name(&self.path, axis, "variant")?;
            if values.is_empty() {
                let problem =
                    format!("`{axis}` has no value, so suite `{}` would never run", self.name);
                let hint = "give it values, such as `gloo: {env: {BACKEND: gloo}}`";
                return Err(wrong(problem).with_hint(hint));
            }
            for (value, level) in values {
                check_name(&self.path, value, "variant")?;
                if level.as_ref().is_some_and(|level| !level.variants.is_empty()) {
                    let problem =
                        format!("the variant `{value}` cannot have `variants` of its own");
                    return Err(wrong(problem));
                }
                let known_values = axes.entry(axis.as_str()).or_default();
                known_values.entry(value).or_default().extend(level.clone());
            }
        }
        Ok(axes)
    }
}
