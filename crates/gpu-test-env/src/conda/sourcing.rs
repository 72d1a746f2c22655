//! Runs shell code for the variables that it exports.

use std::ffi::OsStr;

use bstr::ByteSlice;
use gpu_test_process::Excerpt;

use super::DEADLINE;
use crate::environment::Environment;
use crate::output::output_of;

/// Variables that a shell changes by itself, and whose changes are ignored.
const SHELL_VARIABLES: [&str; 6] = ["_", "OLDPWD", "PS1", "PWD", "SHELLOPTS", "SHLVL"];

/// Runs the code in `$2`, and lists the variables before and after it between marks. The code may
/// fail, read unset names, redirect its output or change `PATH`. The second list is missing only if
/// the code calls `exit`.
const WRAPPER: &str = r#"
set +eu
exec 9>&1
gpu_test_mark=$1 gpu_test_code=$2
set --
gpu_test_list() { printf %s "$gpu_test_mark"; command -p env -0; printf %s "$gpu_test_mark"; }
gpu_test_list >&9
eval "$gpu_test_code"
set +eux
gpu_test_list >&9
"#;

/// Returns the environment as `code` leaves it, and what it printed. The error says what happened.
pub(super) async fn source(
    environment: &Environment,
    code: &str,
    arguments: &[(&str, &OsStr)],
) -> Result<(Environment, String), String> {
    let shell = ["bash", "/bin/bash"].iter().find_map(|name| environment.which(name));
    let mut command = environment.command(shell.unwrap_or_else(|| "/bin/sh".into()));
    let mark = format!("<{:032x}>", fastrand::u128(..));
    command.args(["-c", WRAPPER, "activation", &mark, code]).envs(arguments.iter().copied());
    let output = output_of(command, DEADLINE).await?;

    let parts: Vec<_> = output.split_str(&mark).collect();
    let printed = parts.get(2).map(|bytes| String::from_utf8_lossy(bytes)).unwrap_or_default();
    let printed = Excerpt::of(printed.trim(), 4000);
    let [_, before, _, after, _] = parts[..] else {
        return Err(if printed.is_empty() { "a script ended its shell".into() } else { printed });
    };
    let [before, after] = [before, after].map(variables);
    let is_shells_own = |name: &OsStr| SHELL_VARIABLES.iter().any(|own| name == *own);
    let changes = after.changes_since(&before).filter(|(name, _)| !is_shells_own(name));
    Ok((environment.with_changes(changes), printed))
}

fn variables(list: &[u8]) -> Environment {
    let pairs = list.split_str("\0").filter_map(|entry| entry.split_once_str("="));
    pairs.map(|(name, value)| (name.to_os_str_lossy(), value.to_os_str_lossy())).collect()
}
