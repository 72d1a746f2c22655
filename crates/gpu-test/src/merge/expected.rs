//! What the plan and the CI job expect of the parts.

use std::collections::{BTreeMap, HashMap};

use gpu_test_report::{Results, Source, Status, Suite};

use super::MergeArgs;
use crate::plan::Plan;
use crate::{host, pipeline};

pub(super) fn commit_id(text: &str) -> Result<String, String> {
    let is_id = text.len() >= 7 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| text.to_ascii_lowercase()).ok_or_else(|| "expected 7 or more hex digits".into())
}

/// A line for each commit that should not be among the results.
pub(super) async fn commits(args: &MergeArgs, plans: &[Plan], sources: &[Source]) -> Vec<String> {
    let mut tested: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for source in sources {
        if let Some(commit) = &source.results.commit {
            tested.entry(commit).or_default().push(&source.name);
        }
    }
    let planned = plans.iter().map(|plan| ("the plan is for", Vec::from_iter(plan.commit.clone())));
    let mut mismatches = Vec::new();
    for (whose, allowed) in planned.chain([own_commits(args).await]) {
        let Some(usual) = allowed.first() else { continue };
        for (commit, names) in &tested {
            if !allowed.iter().any(|allowed| commit.starts_with(allowed)) {
                let others = match names.len() - 1 {
                    0 => String::new(),
                    more => format!(" and {more} more"),
                };
                let first = names.iter().min().unwrap_or(&"");
                mismatches.push(format!(
                    "{first}{others} tested commit {commit:.12}, but {whose} {usual:.12}"
                ));
            }
        }
    }
    mismatches
}

/// A pull request's jobs may test its head, or the merge that the host made of it.
async fn own_commits(args: &MergeArgs) -> (&'static str, Vec<String>) {
    if let Some(commit) = &args.commit {
        return ("--commit is", vec![commit.clone()]);
    }
    let mut commits = Vec::new();
    if let Some(job) = host::job() {
        commits.extend(job.commit.clone());
        commits.extend(job.pull_request().and_then(|request| request.head_sha.clone()));
    }
    if args.checkout {
        commits.extend(pipeline::commit().await);
    }
    ("this CI job is for", commits)
}

/// A line for each job of the plan that has not reported.
pub(super) fn jobs(plan: &Plan, sources: &[Source]) -> Vec<String> {
    let mut reported: HashMap<&str, Vec<(&Source, &Suite)>> = HashMap::new();
    for source in sources {
        for suite in &source.results.suites {
            reported.entry(&suite.name).or_default().push((source, suite));
        }
    }
    let mut mismatches = Vec::new();
    for job in plan.jobs() {
        let Some((number, count)) = job.part() else { continue };
        let shard = format!("{number}/{count}");
        let is_it = |(source, suite): &(&Source, &Suite)| {
            let is_joined = !source.results.parts.is_empty() && suite.status != Status::Skipped;
            (job.platform.is_none() || job.platform == suite.platform)
                && suite.shard.as_ref().map_or(count == 1 || is_joined, |it| *it == shard)
        };
        let has_reported = |name: &&str| reported.get(name).is_some_and(|it| it.iter().any(is_it));
        let (present, absent): (Vec<_>, Vec<_>) = job.suites().partition(has_reported);
        if present.is_empty() {
            mismatches.push(format!("the planned job `{job}` has not reported"));
        } else if !absent.is_empty() {
            mismatches.push(format!("the planned job `{job}` did not run {}", absent.join(", ")));
        }
    }
    mismatches
}

pub(super) fn add_skipped(plan: &Plan, results: &mut Results) {
    for skipped in &plan.skipped {
        let is_it = |it: &Suite| it.name == skipped.suite && it.platform == skipped.platform;
        if !results.suites.iter().any(is_it) {
            let mut suite = Suite::new(&skipped.suite);
            suite.platform.clone_from(&skipped.platform);
            (suite.status, suite.reason) = (Status::Skipped, Some(skipped.reason.clone()));
            results.suites.push(suite);
        }
    }
}
