//! Chooses how many shards a suite gets.

use gpu_test_report::elapsed;

use super::workload::{Times, Workload};
use crate::settings::{ShardPolicy, ShardTarget};

const DEFAULT_MAX_SHARDS: u32 = 16;
/// If the target is out of reach, the fewest shards that come within this factor of the best time win.
const NEAR_BEST: f64 = 1.05;

pub(super) struct Size {
    pub(super) shards: u32,
    /// The seconds that the slowest shard should take.
    pub(super) estimate: Option<f64>,
    /// Why the size is not what was asked for.
    pub(super) note: Option<String>,
}

pub(super) fn size(policy: ShardPolicy, workload: &Workload) -> Size {
    let usable = workload.units.and_then(|units| units.try_into().ok()).unwrap_or(u32::MAX);
    let (shards, note) = match (policy.target, &workload.times) {
        (ShardTarget::Count(asked), _) => {
            let allowed = asked.min(policy.max.unwrap_or(asked));
            let note = match usable {
                _ if usable >= allowed && allowed == asked => None,
                _ if usable >= allowed => Some("at the maximum".into()),
                1 => Some("it cannot be divided".into()),
                _ => Some(format!("it has only {usable} parts")),
            };
            (allowed.min(usable), note)
        }
        // Too many shards only cost some set-up, while too few may exceed the job's time limit.
        (ShardTarget::Within(_), None) => {
            (policy.max.unwrap_or(1).min(usable), Some("no history to size it by".into()))
        }
        (ShardTarget::Within(target), Some(times)) => {
            let max = policy.max.unwrap_or(DEFAULT_MAX_SHARDS).min(usable);
            let fewest_within =
                |limit| (1..=max).find(|&shards| slowest_shard(times, shards) <= limit);
            if let Some(shards) = fewest_within(target.as_secs_f64()) {
                (shards, None)
            } else {
                let note =
                    format!("the target of {} is out of reach", elapsed(target.as_secs_f64()));
                (fewest_within(slowest_shard(times, max) * NEAR_BEST).unwrap_or(max), Some(note))
            }
        }
    };
    Size {
        shards,
        estimate: workload.times.as_ref().map(|times| slowest_shard(times, shards)),
        note,
    }
}

/// The seconds that the slowest of so many shards should take.
fn slowest_shard(times: &Times, shards: u32) -> f64 {
    let mut loads = vec![0.0_f64; shards as usize];
    for time in &times.indivisible {
        if let Some(lightest) = loads.iter_mut().min_by(|a, b| a.total_cmp(b)) {
            *lightest += time;
        }
    }
    // With several workers the indivisible pieces overlap, and add up to more than the wall time.
    let scale = (times.work / loads.iter().sum::<f64>()).min(1.0);
    let heaviest = loads.into_iter().fold(0.0, f64::max) * scale;
    times.overhead + heaviest.max(times.work / f64::from(shards))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The number of shards, and whether they meet the target.
    fn shards(target: u64, overhead: f64, work: f64, indivisible: &[f64]) -> (u32, bool) {
        let times = Some(Times { overhead, work, indivisible: indivisible.into() });
        let policy =
            ShardPolicy { target: ShardTarget::Within(Duration::from_secs(target)), max: None };
        let size = size(policy, &Workload { units: None, times });
        (size.shards, size.note.is_none())
    }

    #[test]
    fn every_shard_pays_the_overhead() {
        assert_eq!(shards(600, 0.0, 1800.0, &[]), (3, true));
        assert_eq!(shards(600, 300.0, 1800.0, &[]), (6, true));
    }

    #[test]
    fn what_cannot_be_divided_is_packed() {
        assert_eq!(shards(600, 0.0, 1200.0, &[400.0, 400.0, 400.0]), (3, true));
    }

    #[test]
    fn a_target_out_of_reach_starts_no_machine_that_gains_nothing() {
        assert_eq!(shards(600, 0.0, 1800.0, &[900.0]), (2, false));
        assert_eq!(shards(600, 700.0, 10.0, &[]), (1, false));
        assert_eq!(shards(600, 0.0, 60_000.0, &[]), (16, false));
    }
}
