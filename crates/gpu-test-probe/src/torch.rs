//! GPUs of other vendors, which are reached through the job's own torch.

use std::path::Path;

/// Takes the same tasks as [`serve`](crate::serve), and gives the same answers.
pub(crate) const SCRIPT: &str = include_str!("../python/torch_gpus.py");

pub(crate) const HIP: &str = "HIP_VISIBLE_DEVICES";
/// Selects ROCm's GPUs beneath HIP, which numbers those that are left from 0.
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
/// Where set, these take precedence over `CUDA_VISIBLE_DEVICES`, which both vendors also read.
const VISIBILITY_VARIABLES: [&str; 2] = [HIP, "MACA_VISIBLE_DEVICES"];

/// The variable to select GPUs by, if not CUDA's. Once `ROCR` is set, torch does not count by CUDA's.
pub(crate) fn visibility_variable(is_set: impl Fn(&str) -> bool) -> Option<&'static str> {
    VISIBILITY_VARIABLES.into_iter().find(|name| is_set(name)).or(is_set(ROCR).then_some(HIP))
}

/// Whether there is a sign of ROCm or `MetaX`, which justifies the seconds that `import torch`
/// takes. `is_set` says whether a variable is set. If there is a sign, a probe without a Python
/// cannot show that the machine has no GPU.
pub fn hints_at_another_vendor(is_set: impl Fn(&str) -> bool) -> bool {
    VISIBILITY_VARIABLES.into_iter().chain([ROCR, "MACA_PATH"]).any(is_set)
        || ["/dev/kfd", "/dev/mxcd"].into_iter().any(|device| Path::new(device).exists())
}
