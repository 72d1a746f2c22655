//! Compares the parts with what the plan and the CI job expect of them.

use std::collections::{BTreeMap, HashMap};

use gpu_test_report::{Results, Source, Status, Suite};

use crate::cli::MergeArgs;
use crate::store::Plan;
use crate::{host, repository};

/// Returns a line for each commit that was tested and should not have been.
pub(super) async fn wrong_commits(
    args: &MergeArgs,
    plans: &[Plan],
    sources: &[Source],
) -> Vec<String> {
    let mut parts_by_commit: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for source in sources {
        if let Some(commit) = &source.results.commit {
            parts_by_commit.entry(commit).or_default().push(&source.name);
        }
    }
    let planned = plans.iter().map(|plan| ("the plan is for", Vec::from_iter(plan.commit.clone())));
    let (own_source, own) = own_commits(args).await;
    let mut mismatches = Vec::new();
    // A plan that skips everything has no part to give it away.
    for commit in plans.iter().filter(|plan| !plan.run).filter_map(|plan| plan.commit.as_ref()) {
        if let Some(expected) = own.first()
            && !own.iter().any(|own| commit.starts_with(own))
        {
            mismatches.push(format!(
                "the plan is for commit {commit:.12}, but {own_source} {expected:.12}"
            ));
        }
    }
    if let Some(expected) = &args.commit {
        for Source { name, .. } in sources.iter().filter(|source| source.results.commit.is_none()) {
            mismatches.push(format!("{name} names no commit, but --commit is {expected:.12}"));
        }
    }
    for (according_to, allowed) in planned.chain([(own_source, own)]) {
        let Some(expected) = allowed.first() else { continue };
        for (commit, names) in &parts_by_commit {
            if !allowed.iter().any(|allowed| commit.starts_with(allowed)) {
                let first = names.iter().min().unwrap_or(&"");
                let others = if names.len() > 1 {
                    format!(" and {} more", names.len() - 1)
                } else {
                    String::new()
                };
                mismatches.push(format!(
                    "{first}{others} tested commit {commit:.12}, but {according_to} {expected:.12}"
                ));
            }
        }
    }
    mismatches
}

/// The commits that this job accepts, after the words that say where they come from. A pull request
/// has two: its jobs may test its head, or the merge that the host made of it.
async fn own_commits(args: &MergeArgs) -> (&'static str, Vec<String>) {
    if let Some(commit) = &args.commit {
        return ("--commit is", vec![commit.clone()]);
    }
    let mut commits = Vec::new();
    if let Some(job) = host::job() {
        commits.extend(job.commit.clone());
        let head = job.pull_request().and_then(|request| request.head_sha.as_ref());
        commits.extend(head.cloned());
        // Buildkite can check out a merge that it does not name.
        if let (None, Some(head)) = (&job.commit, head)
            && let Some(here) = repository::head().await
            && repository::is_merge_of(&here, head).await
        {
            commits.push(here);
        }
    }
    if args.project.checkout {
        commits.extend(repository::commit().await);
    }
    ("this CI job is for", commits)
}

/// Returns a line for each job of the plan that has not reported all of its suites.
pub(super) fn missing_jobs(plan: &Plan, sources: &[Source]) -> Vec<String> {
    let mut reported: HashMap<&str, Vec<(&Source, &Suite)>> = HashMap::new();
    for source in sources {
        for suite in &source.results.suites {
            reported.entry(&suite.name).or_default().push((source, suite));
        }
    }
    let mut mismatches = Vec::new();
    for job in plan.jobs() {
        let Some((number, count)) = job.k_of_n() else { continue };
        let shard = format!("{number}/{count}");
        let is_from_job = |(source, suite): &(&Source, &Suite)| {
            // A suite that an earlier merge joined has no shard, and stands for all of them.
            let is_joined = !source.results.parts.is_empty() && suite.status != Status::Skipped;
            (job.platform.is_none() || job.platform == suite.platform)
                && suite.shard.as_ref().map_or(count == 1 || is_joined, |own| *own == shard)
        };
        let has_reported =
            |name: &&str| reported.get(name).is_some_and(|suites| suites.iter().any(is_from_job));
        let (present, absent): (Vec<_>, Vec<_>) = job.suites().partition(has_reported);
        let is_narrowed = |name: &&&str| {
            let suites = || reported[**name].iter().filter(|it| is_from_job(it)).map(|it| it.1);
            let is_whole =
                |one: &Suite| suites().any(|it| it.variant == one.variant && !it.is_narrowed);
            !suites().all(is_whole)
        };
        if let Some(name) = present.iter().find(is_narrowed) {
            mismatches.push(format!("the planned job `{job}` left out tests of {name}"));
        } else if present.is_empty() {
            mismatches.push(format!("the planned job `{job}` has not reported"));
        } else if !absent.is_empty() {
            mismatches.push(format!("the planned job `{job}` did not run {}", absent.join(", ")));
        }
    }
    mismatches
}

/// Adds the plan's suites that no part has, so that the reports and the history say why they did not
/// run: the plan skipped them, or their job has not reported.
pub(super) fn add_absent_suites(plan: &Plan, results: &mut Results) {
    let mut add = |name: &str, platform: &Option<String>, status, reason: &str| {
        let is_it = |suite: &Suite| {
            let may_be_anywhere = platform.is_none() && status != Status::Skipped;
            suite.name == name && (suite.platform == *platform || may_be_anywhere)
        };
        if !results.suites.iter().any(is_it) {
            let mut suite = Suite::new(name);
            suite.platform.clone_from(platform);
            suite.status = status;
            suite.reason = Some(reason.into());
            results.suites.push(suite);
        }
    };
    for job in plan.jobs() {
        for name in job.suites() {
            add(name, &job.platform, Status::Failed, "its job has not reported");
        }
    }
    for skipped in &plan.skipped {
        add(&skipped.suite, &skipped.platform, Status::Skipped, &skipped.reason);
    }
}
