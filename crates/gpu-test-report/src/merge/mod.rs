//! Joins the results of several runs, and checks that they fit together.

mod attempts;
mod shards;

use std::collections::{BTreeMap, HashMap};

use self::shards::{Piece, Shard};
use crate::{Part, Results, Status, Suite, Test};

/// A message or a part's name lists no more than this.
const MOST_NAMED: usize = 5;

/// One run to [`merge`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Source {
    /// What messages call it, such as its folder.
    pub name: String,
    /// What it reported.
    pub results: Results,
    /// What tells its CI job from all others, if that is known. Only a later attempt at that same
    /// job can then replace it, so two jobs that carry the same labels cannot hide each other.
    pub origin: Option<String>,
}

impl Source {
    /// A run that any later run of the same suites replaces.
    pub fn new(name: impl Into<String>, results: Results) -> Self {
        Self { name: name.into(), results, origin: None }
    }
}

/// What [`merge`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// The whole. Its reason lists the mismatches and the failures.
    pub results: Results,
    /// The indices of the sources that are in it. The others were repeats, or were replaced.
    pub used: Vec<usize>,
    /// Why the sources are not one whole run, such as a missing shard. Any of these fails it.
    pub mismatches: Vec<String>,
    /// A line for each part that did not pass.
    pub failures: Vec<String>,
}

/// Makes one suite of each suite's shards, and puts all else side by side.
///
/// A run replaces an earlier one of the same suites and shard, which is a mismatch if a test is so
/// lost. The order of the sources does not matter. Coverage is left out, since percentages do not
/// add up.
///
/// ```
/// use gpu_test_report::{Outcome, Results, Source, Status, Suite, Test, merge};
///
/// let mut suite = Suite::new("unit");
/// (suite.status, suite.shard) = (Status::Passed, Some("1/2".into()));
/// suite.tests.push(Test::new("test_gemm.py::test_scale", Outcome::Passed));
/// let mut results = Results::new(Status::Passed);
/// results.suites.push(suite);
///
/// let merged = merge(vec![Source::new("first", results)]);
/// assert_eq!(merged.results.status, Status::Failed);
/// assert_eq!(merged.mismatches, ["suite `unit`: shard 2/2 is missing"]);
/// ```
pub fn merge(sources: Vec<Source>) -> Merged {
    let mut whole = Results::new(Status::Passed);
    let mut mismatches = Vec::new();
    let commits = by_value(sources.iter().map(|it| (it.results.commit.as_deref(), &it.name[..])));
    match &commits[..] {
        [] => mismatches.push("there are no results to merge".into()),
        [(commit, _)] => whole.commit = commit.map(String::from),
        _ => {
            let sides = sides(&commits, |it| format!("{:.12}", it.unwrap_or("no commit")));
            mismatches.push(format!("the results are of different commits: {sides}"));
        }
    }

    let is_current = attempts::current(&sources);
    let (mut sources, replaced): (Vec<_>, Vec<_>) =
        sources.into_iter().enumerate().partition(|(index, _)| is_current[*index]);
    let replaced: Vec<_> = replaced.into_iter().map(|(_, source)| source).collect();
    sources.sort_by_cached_key(|(_, source)| {
        let first = source.results.suites.first();
        let shard = first.and_then(|suite| Shard::of(suite).ok());
        (first.map(Key::of), shard, source.name.clone())
    });
    let used = sources.iter().map(|(index, _)| *index).collect();

    let (mut failures, mut groups, mut places) = (Vec::new(), Vec::new(), HashMap::new());
    for (_, Source { name, mut results, .. }) in sources {
        failures.extend(failure(&name, &results));
        adopt(&mut whole, &name, &mut results);
        for suite in results.suites {
            let place = *places.entry(Key::of(&suite)).or_insert_with(|| {
                groups.push(Vec::new());
                groups.len() - 1
            });
            groups[place].push(Piece { source: name.clone(), suite });
        }
    }
    whole.suites = groups.into_iter().map(|pieces| shards::join(pieces, &mut mismatches)).collect();
    mismatches.extend(attempts::lost(&replaced, &whole.suites));

    let lines: Vec<&str> = mismatches.iter().chain(&failures).map(String::as_str).collect();
    if !lines.is_empty() {
        (whole.status, whole.reason) = (Status::Failed, Some(lines.join("\n")));
    } else if whole.suites.iter().all(|suite| suite.status == Status::Skipped) {
        (whole.status, whole.reason) = (Status::Skipped, Some("every suite was skipped".into()));
    }
    Merged { results: whole, used, mismatches, failures }
}

/// What the shards of one suite have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    job: Option<String>,
    platform: Option<String>,
    device: Option<String>,
    name: String,
    variant: Option<String>,
}

impl Key {
    fn of(suite: &Suite) -> Self {
        Self {
            job: suite.job.clone(),
            platform: suite.platform.clone(),
            device: suite.device.clone(),
            name: suite.name.clone(),
            variant: suite.variant.clone(),
        }
    }
}

/// Says what is wrong with a run. Its own verdict is not taken on trust.
fn failure(source: &str, results: &Results) -> Option<String> {
    let is_green = |status| matches!(status, Status::Passed | Status::Skipped);
    let is_sound = |suite: &Suite| is_green(suite.status) && !suite.tests.iter().any(Test::fails);
    let what = match results.status {
        Status::Error => "ended in an error",
        Status::Cancelled => "was cancelled",
        Status::Failed => "failed",
        Status::Passed if results.suites.is_empty() => "has no suites",
        _ if results.suites.iter().all(is_sound) => return None,
        _ => "has a suite that did not pass",
    };
    let label = label(results).filter(|_| results.parts.is_empty());
    let who = label.map_or_else(|| source.into(), |label| format!("{label} in {source}"));
    let why = results.reason.as_deref().and_then(|reason| reason.lines().next());
    Some(format!("{who} {what}{}", why.map(|why| format!(": {why}")).unwrap_or_default()))
}

/// Such as `unit, qa (cuda) 1/4`.
fn label(results: &Results) -> Option<String> {
    let first = results.suites.first()?;
    let mut names: Vec<_> = results.suites.iter().map(|suite| &suite.name).collect();
    names.dedup();
    let mut stand_in = Suite::new(listed(&names, names.len()));
    stand_in.job.clone_from(&first.job);
    stand_in.platform.clone_from(&first.platform);
    stand_in.device.clone_from(&first.device);
    let shard = first.shard.as_ref().map(|shard| format!(" {shard}")).unwrap_or_default();
    Some(stand_in.title() + &shard)
}

/// Lists a run among the parts of `whole`, and has its times count from its own start.
fn adopt(whole: &mut Results, source: &str, run: &mut Results) {
    let base = whole.parts.len();
    if run.parts.is_empty() {
        let gpus = run.suites.iter().map(|suite| &suite.gpus).max_by_key(|gpus| gpus.len());
        whole.parts.push(Part {
            name: label(run).unwrap_or_else(|| source.into()),
            status: run.status,
            started: run.started,
            duration: run.duration,
            gpus: gpus.cloned().unwrap_or_default(),
        });
    }
    whole.parts.append(&mut run.parts);
    whole.started = whole.started.into_iter().chain(run.started).reduce(f64::min);
    whole.attempt = whole.attempt.max(run.attempt);
    // From first start to last end would count the hours before someone asked for a re-run.
    whole.duration = whole.duration.max(run.duration);

    let renumber = |part: &mut Option<usize>| *part = Some(base.saturating_add(part.unwrap_or(0)));
    for step in &mut run.steps {
        renumber(&mut step.part);
    }
    whole.steps.append(&mut run.steps);
    for suite in &mut run.suites {
        let shift = std::mem::take(&mut suite.start);
        for worker in &mut suite.workers {
            worker.start += shift;
            renumber(&mut worker.part);
        }
        for attempt in shards::attempts(&mut suite.tests) {
            attempt.start = attempt.start.map(|start| start + shift);
        }
    }
}

/// Each distinct value, with the names of those that have it.
fn by_value<V: Ord, N: Ord>(pairs: impl Iterator<Item = (V, N)>) -> Vec<(V, Vec<N>)> {
    let mut groups: BTreeMap<V, Vec<N>> = BTreeMap::new();
    for (value, name) in pairs {
        groups.entry(value).or_default().push(name);
    }
    for names in groups.values_mut() {
        names.sort();
    }
    groups.into_iter().collect()
}

/// Such as `9f2c in a, b; 77e0 in c`.
fn sides<V, N: ToString>(groups: &[(V, Vec<N>)], shown: impl Fn(&V) -> String) -> String {
    let side = |(value, names): &(V, Vec<N>)| {
        format!("{} in {}", shown(value), listed(names.iter().map(N::to_string), names.len()))
    };
    groups.iter().map(side).collect::<Vec<_>>().join("; ")
}

/// The first few of `count` items.
fn listed(items: impl IntoIterator<Item: ToString>, count: usize) -> String {
    let named: Vec<_> = items.into_iter().take(MOST_NAMED).map(|it| it.to_string()).collect();
    match count.saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
