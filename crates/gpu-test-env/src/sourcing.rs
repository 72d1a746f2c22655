//! Runs shell code for the variables that it exports.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Excerpt, Tree};
use tokio::io::AsyncReadExt;

use crate::Environment;

const DEADLINE: Duration = Duration::from_mins(5);
const MOST_OUTPUT: u64 = 16 << 20;
/// What a shell changes for its own purposes.
const SHELLS_OWN: [&str; 6] = ["_", "OLDPWD", "PS1", "PWD", "SHELLOPTS", "SHLVL"];

/// Lists the variables before and after the code in `$2`, between marks. The code may fail, read
/// unset names, redirect its output or change `PATH`; only if it exits is there no second list.
const FRAME: &str = r#"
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
pub(crate) async fn source(
    environment: &Environment,
    code: &str,
    arguments: &[(&str, &OsStr)],
) -> Result<(Environment, String), String> {
    let shell = ["bash", "/bin/bash"].iter().find_map(|name| environment.which(name));
    let mut command = environment.command(shell.unwrap_or_else(|| "/bin/sh".into()));
    let mark = format!("<{:032x}>", fastrand::u128(..));
    command.args(["-c", FRAME, "activation", &mark, code]).envs(arguments.iter().copied());
    let output = output_of(command, DEADLINE).await?;

    let parts = split(&output, mark.as_bytes());
    let printed = parts.get(2).map(|bytes| String::from_utf8_lossy(bytes)).unwrap_or_default();
    let printed = Excerpt::of(printed.trim(), 4000);
    let [_, before, _, after, _] = parts[..] else {
        return Err(if printed.is_empty() { "a script ended its shell".into() } else { printed });
    };
    let mut sourced = environment.clone();
    for (name, value) in variables(after).changes_since(&variables(before)) {
        match value {
            _ if SHELLS_OWN.iter().any(|own| name == *own) => {}
            Some(value) => sourced.set(name, value),
            None => sourced.remove(name),
        }
    }
    Ok((sourced, printed))
}

/// What a short command prints on stdout and stderr. Whatever it leaves running is ended.
pub(crate) async fn output_of(command: Command, deadline: Duration) -> Result<Vec<u8>, String> {
    let program = command.get_program().display().to_string();
    let spawned = Tree::spawn(command).await;
    let (mut tree, output) = spawned.map_err(|error| format!("cannot start {program}: {error}"))?;
    let mut bytes = Vec::new();
    let ending = async {
        let in_time = tokio::time::timeout(deadline, tree.wait()).await.is_ok();
        tree.end().await;
        in_time
    };
    let mut output = output.take(MOST_OUTPUT);
    let reading = tokio::time::timeout(deadline, output.read_to_end(&mut bytes));
    match tokio::join!(ending, reading) {
        (true, _) => Ok(bytes),
        (false, _) => Err(format!("it did not end within {deadline:?}")),
    }
}

fn split<'a>(mut bytes: &'a [u8], mark: &[u8]) -> Vec<&'a [u8]> {
    let mut parts = Vec::new();
    while let Some(at) = bytes.windows(mark.len()).position(|window| window == mark) {
        parts.push(&bytes[..at]);
        bytes = &bytes[at + mark.len()..];
    }
    parts.push(bytes);
    parts
}

fn variables(list: &[u8]) -> Environment {
    let pairs = list.split(|&byte| byte == 0).filter_map(|entry| {
        let at = entry.iter().position(|&byte| byte == b'=')?;
        Some((OsStr::from_bytes(&entry[..at]), OsStr::from_bytes(&entry[at + 1..])))
    });
    pairs.collect()
}
