//! Chooses what each suite's `when-changed` is judged against, and looks up each list of changes once.

use std::collections::HashMap;
use std::path::Path;

use gpu_test_changes::{Changes, File, List};

use super::matching::apply_filter;
use super::precedent::{Lineage, Precedent};
use super::{Candidate, Decision};
use crate::console::Console;
use crate::host;
use crate::repository::{Links, Push, changes};
use crate::settings::{ChangeFilter, SkipSettings};
use crate::store::results_dir::LOGS;

pub(super) struct Comparisons<'a> {
    settings: &'a SkipSettings,
    console: &'a Console,
    /// `None` unless this is a push, and the history has verdicts.
    lineage: Option<Lineage>,
    /// The changes since each commit that passed, and under `None` since the usual base.
    lists: HashMap<Option<String>, Result<List, String>>,
    /// `None` until there is a list of changes.
    links: Option<Links>,
}

impl<'a> Comparisons<'a> {
    pub(super) async fn new(
        has_verdicts: bool,
        settings: &'a SkipSettings,
        console: &'a Console,
    ) -> Self {
        let mut lineage = None;
        if has_verdicts
            && let Some(push) = host::job().and_then(|job| Push::of(job, settings.base.as_deref()))
        {
            lineage = Some(Lineage::of(push, console).await);
        }
        Self { settings, console, lineage, lists: HashMap::new(), links: None }
    }

    /// The error says why no list of changes can skip the suite.
    pub(super) async fn decide(
        &mut self,
        candidate: &Candidate<'_>,
        when: &ChangeFilter,
    ) -> Result<Decision, String> {
        let suite = &candidate.rule.suite;
        let Some(lineage) = &self.lineage else { return self.judge(suite, when, None).await };
        let trusts_before = lineage.push.trusts_before;
        match lineage.precedent(&candidate.verdicts) {
            Precedent::None => self.judge(suite, when, None).await,
            Precedent::MustRun(reason) => Ok(Decision::Needed(reason)),
            // The pushes since that pass may have been cancelled, so their changes count too.
            Precedent::Passed(commit) if trusts_before => {
                self.judge(suite, when, Some(commit)).await
            }
            // The pass may be older than the merge base, which then gives the shorter list.
            Precedent::Passed(commit) => match self.judge(suite, when, Some(commit)).await {
                Ok(Decision::Needed(_)) | Err(_) => self.judge(suite, when, None).await,
                settled => settled,
            },
        }
    }

    /// Compares with the commit that `passed`, or else with the usual base.
    async fn judge(
        &mut self,
        suite: &str,
        when: &ChangeFilter,
        passed: Option<String>,
    ) -> Result<Decision, String> {
        if !self.lists.contains_key(&passed) {
            let list = self.look_up(passed.as_deref()).await;
            self.lists.insert(passed.clone(), list);
        }
        let list = self.lists[&passed].as_ref().map_err(String::clone)?;
        let links = match &self.links {
            Some(links) => links,
            None => self.links.insert(Links::find().await),
        };
        Ok(apply_filter(suite, when, list, &self.settings.paths, links, self.console))
    }

    /// Fails if the changes are unknown, or the configuration is among them.
    async fn look_up(&self, passed: Option<&str>) -> Result<List, String> {
        let Self { settings, console, lineage, .. } = self;
        changes::check_event_is_tested(settings.base.as_deref()).await?;
        let changes = match passed.zip(lineage.as_ref()) {
            Some((commit, lineage)) => changes::files_since(commit, &lineage.push, console).await,
            None => changes::files(settings.base.as_deref(), None, console).await,
        };
        let mut list = match changes {
            Changes::Known(list) => list,
            Changes::Unknown(reason) => return Err(reason),
        };
        if passed.is_some() {
            list.compared_with.push_str(", where the suite passed");
        }
        // The changed path may be a submodule that holds the file.
        let configures_run =
            |path: &&str| settings.paths.settings.iter().any(|file| file.starts_with(path));
        if let Some(path) = list.files.iter().flat_map(File::paths).find(configures_run) {
            return Err(format!("{path} changed"));
        }
        // On a laptop, the results of an earlier run are untracked files, which would count as changed.
        if let Some(out) = settings.paths.out.as_ref().filter(|_| host::job().is_none()) {
            list.files.retain(|file| !is_result(Path::new(&file.path), out));
        }
        Ok(list)
    }
}

fn is_result(path: &Path, out: &Path) -> bool {
    let is_ours = |name: &Path| name.starts_with(LOGS) || name.parent() == Some(Path::new(""));
    path.strip_prefix(out).is_ok_and(is_ours)
}
