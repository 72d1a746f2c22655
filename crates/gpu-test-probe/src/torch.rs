//! GPUs of other vendors, which are reached through the job's own torch.

use std::path::Path;

/// Takes the same tasks as [`serve`](crate::serve), and gives the same answers.
pub(crate) const SCRIPT: &str = include_str!("../python/torch_gpus.py");

/// Where set, these take precedence over `CUDA_VISIBLE_DEVICES`, which both vendors also read.
pub(crate) const VISIBILITY_VARIABLES: [&str; 2] = ["HIP_VISIBLE_DEVICES", "MACA_VISIBLE_DEVICES"];

/// Whether there is a sign of ROCm or `MetaX`, which justifies the seconds that `import torch`
/// takes. `is_set` says whether a variable is set. If there is a sign, a probe without a Python
/// cannot show that the machine has no GPU.
pub fn hints_at_another_vendor(is_set: impl Fn(&str) -> bool) -> bool {
    VISIBILITY_VARIABLES.into_iter().chain(["MACA_PATH"]).any(is_set)
        || ["/dev/kfd", "/dev/mxcd"].into_iter().any(|device| Path::new(device).exists())
}
