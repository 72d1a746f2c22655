//! Activation on Unix, where a client prints the shell code that does it.

use std::path::Path;

use super::Answer;
use super::sourcing::source;
use crate::environment::Environment;

/// The folders of an environment that go on `PATH`, in order.
pub(super) const PROGRAM_FOLDERS: &[&str] = &["bin"];

/// Asks a client for the code that activates an environment. This fails for an unknown environment.
const WITH_CONDA: &str =
    r#"gpu_test_code=$("$GPU_TEST_CLIENT" shell.posix activate "$GPU_TEST_TARGET")"#;
const WITH_MAMBA: &str =
    r#"gpu_test_code=$("$GPU_TEST_CLIENT" shell activate --shell posix "$GPU_TEST_TARGET")"#;
/// The last line of the output if the client failed.
const UNKNOWN: &str = "(unknown environment)";
const WITHOUT_CLIENT: &str = r#"for gpu_test_file in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ -f "$gpu_test_file" ] && . "$gpu_test_file"; done"#;

pub(super) fn shared_folders(_environment: &Environment) -> impl Iterator<Item = &Path> {
    ["/opt", "/usr/local"].into_iter().map(Path::new)
}

pub(super) async fn ask(
    client: &Path,
    target: &Path,
    environment: &Environment,
) -> Result<Answer, String> {
    let is_conda = !client.file_name().is_some_and(|name| name.to_string_lossy().contains("mamba"));
    let get_code = if is_conda { WITH_CONDA } else { WITH_MAMBA };
    let code = format!(r#"{get_code} || {{ echo "{UNKNOWN}"; exit; }}; eval "$gpu_test_code""#);
    let arguments =
        [("GPU_TEST_CLIENT", client.as_os_str()), ("GPU_TEST_TARGET", target.as_os_str())];
    match source(environment, &code, &arguments).await {
        Ok((active, printed)) if is_active(&active) => Ok(Answer::Active(active, printed)),
        Ok((_, printed)) => Ok(Answer::Unknown(printed)),
        Err(printed) => {
            printed.strip_suffix(UNKNOWN).map(|text| Answer::Unknown(text.into())).ok_or(printed)
        }
    }
}

/// Returns the variables that the scripts of `$CONDA_PREFIX` leave, and what they printed.
pub(super) async fn run_scripts(
    environment: &Environment,
) -> Result<(Environment, String), String> {
    source(environment, WITHOUT_CLIENT, &[]).await
}

/// Checks that the activated prefix exists, since micromamba activates `base` even if it does not.
fn is_active(environment: &Environment) -> bool {
    environment.path("CONDA_PREFIX").is_some_and(|prefix| prefix.join("conda-meta").is_dir())
}
