//! Which of a set of parallel jobs this one is.

/// For each host: the variable with a job's index, the one with the number of jobs, and the first
/// index.
const HOST_VARIABLES: [(&str, &str, usize); 4] = [
    ("CI_NODE_INDEX", "CI_NODE_TOTAL", 1),
    ("BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT", 0),
    ("SYSTEM_JOBPOSITIONINPHASE", "SYSTEM_TOTALJOBSINPHASE", 1),
    ("CIRCLE_NODE_INDEX", "CIRCLE_NODE_TOTAL", 0),
];

/// One of the jobs of GitLab's `parallel`, Buildkite's or CircleCI's `parallelism`, Azure's
/// `strategy.parallel` or a Slurm job array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slice {
    /// This job's number, from 1 to `count`, even on a host that counts from 0.
    pub number: usize,
    /// How many jobs there are.
    pub count: usize,
}

/// The host's variables for parallel jobs are invalid or inconsistent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SliceError(String);

impl Slice {
    /// Detects this job's slice from environment variables, which `variable` looks up. Returns
    /// `None` if no host's index is set. Slurm takes precedence, since a job array inherits the
    /// variables of the CI job that submits it.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, SliceError> {
        let read = |name: &str| {
            let text = variable(name).filter(|text| !text.trim().is_empty());
            let wrong = |text| SliceError(format!("{name} is `{text}`, not a whole number"));
            text.map(|text| text.trim().parse::<usize>().map_err(|_| wrong(text))).transpose()
        };
        let needed = |name: &str, by: &str| {
            read(name)?.ok_or_else(|| SliceError(format!("{by} is set, but {name} is not")))
        };

        if let Some(id) = read("SLURM_ARRAY_TASK_ID")? {
            let count = needed("SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_TASK_ID")?;
            let min = needed("SLURM_ARRAY_TASK_MIN", "SLURM_ARRAY_TASK_ID")?;
            let max = read("SLURM_ARRAY_TASK_MAX")?;
            let step = read("SLURM_ARRAY_TASK_STEP")?;
            return Self::in_array(id, count, min, max, step.unwrap_or(1)).map(Some);
        }
        for (index_name, count_name, first) in HOST_VARIABLES {
            let Some(index) = read(index_name)? else { continue };
            let count = needed(count_name, index_name)?;
            let slice = index.checked_sub(first).and_then(|index| Self::at(index, count));
            return slice.map(Some).ok_or_else(|| {
                SliceError(format!(
                    "{index_name} is {index}, but it counts from {first} and {count_name} is {count}"
                ))
            });
        }
        Ok(None)
    }

    fn at(index: usize, count: usize) -> Option<Self> {
        if index < count { Some(Self { number: index + 1, count }) } else { None }
    }

    /// Finds a task's position in a Slurm array. Slurm gives only the array's bounds and step, so
    /// the position is known only if the ids are evenly spaced.
    fn in_array(
        id: usize,
        count: usize,
        min: usize,
        max: Option<usize>,
        step: usize,
    ) -> Result<Self, SliceError> {
        let step = step.max(1);
        let gaps = count.saturating_sub(1);
        let is_even = max.is_none_or(|max| max.checked_sub(min) == step.checked_mul(gaps));
        let offset = id.checked_sub(min).filter(|offset| is_even && offset.is_multiple_of(step));
        offset.and_then(|offset| Self::at(offset / step, count)).ok_or_else(|| {
            SliceError(format!(
                "task {id} has no known place in a Slurm array of {count} from {min} in steps of \
                 {step}: the array must be one range, such as 1-4 or 0-6:2"
            ))
        })
    }
}
