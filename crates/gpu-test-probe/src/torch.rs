//! GPUs of other vendors, which are reached through the job's own torch.

use std::path::Path;

/// Takes the same tasks as [`serve`](crate::serve), and gives the same answers.
pub(crate) const SCRIPT: &str = include_str!("../python/torch_gpus.py");

/// Where set, these take precedence over `CUDA_VISIBLE_DEVICES`, which both vendors also read.
pub(crate) const VISIBILITY_VARIABLES: [&str; 2] = ["HIP_VISIBLE_DEVICES", "MACA_VISIBLE_DEVICES"];

/// Whether there is a sign of ROCm or `MetaX` that is worth the seconds that `import torch` takes,
/// given which variables are set. If so, finding no GPU without a Python proves nothing.
pub fn hints_at_another_vendor(is_set: impl Fn(&str) -> bool) -> bool {
    VISIBILITY_VARIABLES.into_iter().chain(["MACA_PATH"]).any(is_set)
        || ["/dev/kfd", "/dev/mxcd"].into_iter().any(|device| Path::new(device).exists())
}
