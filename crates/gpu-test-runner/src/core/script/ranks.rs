//! Makes one result of what several ranks report on one test.

use gpu_test_report::{Cause, Outcome, Test};

/// How many ranks' tracebacks are shown. A large launch fails in the same way many times over.
const MOST_DETAILS: usize = 8;

/// One session's result for one test.
pub(super) struct RankResult {
    pub(super) rank: Option<u32>,
    pub(super) result: Test,
}

fn severity(result: &Test) -> u8 {
    match result.outcome {
        Outcome::Passed => u8::from(!result.earlier.is_empty()),
        Outcome::Xpassed => 2,
        Outcome::Xfailed => 3,
        Outcome::Skipped => 4,
        Outcome::Unfinished => 5 + u8::from(result.attempts > 0),
        // A crash ranks highest, since the death of one rank is what makes the others fail.
        _ => 7 + u8::from(result.cause == Some(Cause::Crash)),
    }
}

/// The most severe result decides, and among equals the first to have come.
pub(super) fn merge(mut reports: Vec<RankResult>) -> Option<Test> {
    reports.sort_by_key(|report| std::cmp::Reverse(severity(&report.result)));
    let results = || reports.iter().map(|report| &report.result);
    let mut merged = results().next()?.clone();
    merged.attempts = merged.attempts.max(results().any(|result| result.attempts > 0).into());
    merged.last.duration = results().map(|result| result.duration).fold(0.0, f64::max);
    merged.last.start = results().filter_map(|result| result.start).reduce(f64::min);
    merged.last.shared_cause = results().find_map(|result| result.shared_cause.clone());
    if let Some(suspicious) = results().find(|result| !result.state_changes.is_empty()) {
        merged.last.state_changes.clone_from(&suspicious.state_changes);
    }
    let is_failure = merged.outcome.is_failure();
    let is_alike =
        |result: &Test| result.outcome == merged.outcome && result.message == merged.message;
    let alike = reports.iter().filter(|report| is_alike(&report.result));
    let mut ranks: Vec<_> = alike.filter_map(|report| report.rank).collect();
    let is_unanimous = ranks.len() == reports.len();
    if ranks.is_empty() || merged.outcome == Outcome::Passed || (is_unanimous && !is_failure) {
        return Some(merged);
    }

    ranks.sort_unstable();
    let names: Vec<_> = ranks.iter().map(u32::to_string).collect();
    let who = format!("rank{} {}", if names.len() > 1 { "s" } else { "" }, names.join(", "));
    let message = merged.last.message.take().unwrap_or_else(|| merged.outcome.to_string());
    merged.last.message = Some(format!("{who}: {message}"));
    if is_failure {
        let mut details = Vec::new();
        for RankResult { rank, result } in reports.iter().take(MOST_DETAILS) {
            let heading = format!("==== rank {}: {} ====", rank.unwrap_or(0), result.outcome);
            details.push(format!("{heading}\n{}", result.details()).trim_end().to_owned());
        }
        if reports.len() > MOST_DETAILS {
            details.push(format!("And {} more ranks", reports.len() - MOST_DETAILS));
        }
        merged.last.traceback = Some(details.join("\n\n"));
        merged.last.output = None;
    }
    Some(merged)
}
