//! How logs and reports show values.
//!
//! They never hold the value of a variable that came from outside the file, so there is no need to guess
//! which of those are secret. The file's values are expanded a second time, with a placeholder for each.

use gpu_test_env::Environment;

use crate::base::os::is_list;

/// The variables that gpu-test works out by itself.
pub(crate) const BUILT_IN: [&str; 6] =
    ["WORKSPACE", "SITE_PACKAGES", "CUDA_HOME", "GPU_COUNT", "TEMP_DIR", "FREE_PORT"];
/// These say which environment was activated.
const OF_ACTIVATION: [&str; 3] = ["CONDA_DEFAULT_ENV", "CONDA_PREFIX", "VIRTUAL_ENV"];
/// A placeholder is a variable's name between two of these. Unicode keeps it for a program's own use.
const MARK: char = '\u{fdd0}';

/// Whether a variable's value is shown wherever it came from.
pub(crate) fn is_public(name: &str) -> bool {
    is_list(name) || BUILT_IN.contains(&name) || OF_ACTIVATION.contains(&name)
}

/// What stands for the value of a variable from outside the file.
pub(crate) fn conceal(name: &str, value: &str) -> String {
    // An empty value has to stay empty, for `${NAME:-default}`.
    if value.is_empty() || is_public(name) { value.into() } else { format!("{MARK}{name}{MARK}") }
}

/// Applies [`conceal`] to all of `variables`.
pub(crate) fn conceal_all(variables: &Environment) -> Environment {
    let concealed = variables
        .iter()
        .map(|(name, value)| (name, conceal(&name.to_string_lossy(), &value.to_string_lossy())));
    concealed.collect()
}

pub(crate) fn has_placeholder(text: &str) -> bool {
    text.contains(MARK)
}

/// Writes each placeholder as `${NAME}`.
pub(crate) fn for_people(text: &str) -> String {
    let show = |(index, part): (usize, &str)| {
        if index % 2 == 0 { part.to_owned() } else { format!("${{{part}}}") }
    };
    text.split(MARK).enumerate().map(show).collect()
}
