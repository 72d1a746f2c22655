//! What a suite's results are worth once some of its GPUs have been withdrawn.

use gpu_test_report::{Cause, Outcome, Status, Test};

use super::results;
use crate::Summary;
use crate::gpu::GpuPool;

impl GpuPool {
    /// Records that too few healthy GPUs are left for a test or a file, and returns its result.
    pub(super) fn no_gpu_left(&mut self, id: &str) -> Test {
        self.ran_out = true;
        let mut result = results::not_started(id);
        result.last.cause = Some(Cause::Device);
        result.last.message = Some(self.shortage());
        result
    }

    /// A test may skip or xfail itself because a sick GPU is hidden from it. So it counts as unfinished
    /// if its reason speaks of GPUs, or if it skips though it `has_run` before.
    pub(super) fn doubt_skip(&mut self, result: &mut Test, has_run: bool) {
        const WORDS: [&str; 10] = [
            "accelerator",
            "card",
            "cuda",
            "device",
            "distributed",
            "gpu",
            "multi",
            "parallel",
            "rank",
            "world",
        ];
        if self.withdrawn().is_empty() {
            return;
        }
        let reason = result.message.as_deref().unwrap_or_default().to_lowercase();
        let is_for_gpus =
            WORDS.iter().any(|word| reason.contains(word)) && !self.is_too_small_for(result);
        let is_in_doubt = match result.outcome {
            Outcome::Skipped => has_run || is_for_gpus,
            Outcome::Xfailed => is_for_gpus,
            // The reason for a subtest's skip is not kept.
            Outcome::Passed => result.has_skipped_subtest(),
            _ => false,
        };
        if is_in_doubt {
            *result = self.no_gpu_left(&result.id);
        }
    }

    /// Adds the sick GPUs to the summary. Running out of GPUs outranks all but a cancellation.
    pub(super) fn complete(&self, mut summary: Summary) -> Summary {
        if self.ran_out && summary.status != Status::Cancelled {
            let hint = "run it again on another machine".into();
            summary = Summary::new(Status::Error, Some(self.shortage()), Some(hint));
            summary.out_of_gpus = true;
        }
        Summary { withdrawn: self.withdrawn(), ..summary }
    }

    fn shortage(&self) -> String {
        match self.withdrawn().as_slice() {
            [id] => format!("too few usable GPUs are left: GPU {id} is sick"),
            ids => format!("too few usable GPUs are left: GPUs {} are sick", ids.join(", ")),
        }
    }
}
