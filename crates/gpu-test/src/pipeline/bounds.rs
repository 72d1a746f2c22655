//! What bears on all suites together.

use std::time::{Duration, Instant};

use super::project::Project;
use crate::config::Stage;
use crate::environment::Builder;
use crate::failure::{Failure, Fault};
use crate::values;

pub(super) const DEADLINE_PASSED: &str = "the deadline passed";

pub(super) struct Bounds {
    pub(super) end: Option<Instant>,
    pub(super) fail_fast: bool,
}

impl Bounds {
    pub(super) fn read(
        project: &Project,
        builder: &Builder<'_>,
        start: Instant,
    ) -> anyhow::Result<Self> {
        let whole = project.config.whole();
        let draft = builder.draft(&whole, None)?;
        let resolver = draft.resolver().at(Stage::Final);
        let deadline = resolver.read(whole.pick_top(|it| it.deadline.as_ref()), values::time)?;
        let fail_fast =
            resolver.read(whole.pick_top(|it| it.fail_fast.as_ref()), values::boolean)?;
        Ok(Self {
            end: values::limit(project.args.deadline.or(deadline)).map(|limit| start + limit),
            fail_fast: project.args.fail_fast || fail_fast.unwrap_or_default(),
        })
    }

    pub(super) fn left(&self) -> Option<Duration> {
        self.end.map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// Drops `work`, and fails, if the deadline comes first.
    pub(super) async fn limit<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let outcome = tokio::time::timeout(self.left().unwrap_or(Duration::MAX), work).await;
        outcome.map_err(|_| Failure::new(Fault::Project, DEADLINE_PASSED))?
    }
}
