//! A job's position among parallel jobs, from each host's variables.

use gpu_test_ci::Slice;

fn detect(variables: &str) -> Result<Option<(usize, usize)>, String> {
    let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
    let value = |name: &str| pairs().find(|&(key, _)| key == name).map(|(_, value)| value.into());
    let found = Slice::detect(value);
    Ok(found.map_err(|error| error.to_string())?.map(|slice| (slice.number, slice.count)))
}

fn array(values: [usize; 5]) -> String {
    let pairs = ["ID", "COUNT", "MIN", "MAX", "STEP"].into_iter().zip(values);
    let pairs = pairs.map(|(name, value)| format!("SLURM_ARRAY_TASK_{name}={value}"));
    pairs.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_second_of_four_is_the_same_however_the_host_counts() {
    for variables in [
        "CI_NODE_INDEX=2 CI_NODE_TOTAL=4",
        "BUILDKITE_PARALLEL_JOB=1 BUILDKITE_PARALLEL_JOB_COUNT=4",
        "SYSTEM_JOBPOSITIONINPHASE=2 SYSTEM_TOTALJOBSINPHASE=4",
        "CIRCLE_NODE_INDEX=1 CIRCLE_NODE_TOTAL=4",
        &array([1, 4, 0, 3, 1]),
        &array([2, 4, 1, 4, 1]),
        &array([13, 4, 10, 19, 3]),
        &(array([2, 4, 1, 4, 1]) + " SYSTEM_JOBPOSITIONINPHASE=1 SYSTEM_TOTALJOBSINPHASE=1"),
    ] {
        assert_eq!(detect(variables), Ok(Some((2, 4))), "{variables}");
    }
}

#[test]
fn a_job_that_is_not_parallel_has_no_slice() {
    assert_eq!(detect("CI_NODE_TOTAL=1 BUILDKITE_PARALLEL_JOB="), Ok(None));
}

#[test]
fn an_error_names_the_invalid_variable() {
    for (variables, named) in [
        ("CI_NODE_INDEX=0 CI_NODE_TOTAL=4", "counts from 1"),
        ("BUILDKITE_PARALLEL_JOB=4 BUILDKITE_PARALLEL_JOB_COUNT=4", "counts from 0"),
        ("CI_NODE_INDEX=1", "CI_NODE_TOTAL is not"),
        ("CI_NODE_INDEX=one CI_NODE_TOTAL=4", "CI_NODE_INDEX is `one`"),
        (&array([2, 3, 1, 7, 1]), "one range"),
    ] {
        assert!(detect(variables).unwrap_err().contains(named), "{variables}");
    }
}
