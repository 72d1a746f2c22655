//! The program that runs a step, and how each kind of shell wants its script.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::system::{FALLBACK_SHELL, SHELLS_SHARE_PATH};
use crate::{Environment, Error};

const POWERSHELL_ARGUMENTS: &[&str] =
    &["-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File"];
/// Starts with a byte order mark. Without it, Windows PowerShell reads the machine's code page.
const POWERSHELL_START: &str = "\u{feff}$ErrorActionPreference = 'Stop'; ";
const POWERSHELL_END: &str = "\nif (Test-Path variable:LASTEXITCODE) { exit $LASTEXITCODE }\n";
const CMD_ARGUMENTS: &[&str] = &["/D", "/E:ON", "/V:OFF", "/C", "call"];

/// Writes `script` into `folder`, and returns the command that runs it. `shell` is a program and
/// its arguments, or empty for the default shell.
pub(crate) fn command(
    shell: &[String],
    script: &str,
    folder: &Path,
    environment: &Environment,
) -> Result<Command, Error> {
    let (name, arguments) = match shell.split_first() {
        Some((name, arguments)) => (name.as_str(), arguments),
        None if environment.which("bash").is_some() => ("bash", shell),
        None => (FALLBACK_SHELL, shell),
    };
    let program = environment.which(name).ok_or_else(|| Error::NoShell(name.into()))?;
    let name = shell_name(&program, arguments);
    let restore = restore_path(arguments, environment);
    let (file, usual, text): (_, &[&str], _) = match name.as_str() {
        "bash" | "zsh" => ("step", &[], format!("{restore}set -eo pipefail; {script}")),
        "sh" | "dash" => ("step", &[], format!("{restore}set -e; {script}")),
        "pwsh" | "powershell" => {
            ("step.ps1", POWERSHELL_ARGUMENTS, [POWERSHELL_START, script, POWERSHELL_END].concat())
        }
        "cmd" => {
            ("step.cmd", CMD_ARGUMENTS, format!("@echo off\n{script}\n").replace('\n', "\r\n"))
        }
        _ => ("step", &[], script.into()),
    };
    let file = folder.join(file);
    fs::write(&file, text).map_err(Error::io("write the step's script"))?;

    let mut command = environment.command(program);
    if arguments.is_empty() {
        command.args(usual);
    }
    command.args(arguments.iter().map(|word| word.replace("{0}", &file.to_string_lossy())));
    if !arguments.iter().any(|word| word.contains("{0}")) {
        command.arg(&file);
    }
    Ok(command)
}

/// The name of the program that reads the script. A wrapper such as `env` or `sudo` may start a shell.
fn shell_name(program: &Path, arguments: &[String]) -> String {
    let name_of = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.trim_end_matches(EXE_SUFFIX).to_owned()
    };
    let mut names = [program].into_iter().chain(arguments.iter().map(Path::new)).map(name_of);
    let shell = names.find(|name| ["bash", "zsh", "sh", "dash"].contains(&name.as_str()));
    shell.unwrap_or_else(|| name_of(program))
}

/// Returns shell code that restores `PATH` after a login shell's profile has reset it. Folders that
/// were added for this step come first, then the profile's, then the rest.
///
/// This code and `set -e` go on the script's first line, so that line numbers stay correct. `-e` is
/// not passed as a flag, since it would then apply to the profile, which may not survive it.
fn restore_path(arguments: &[String], environment: &Environment) -> String {
    let is_login = |word: &String| {
        word == "--login"
            || (word.starts_with('-') && !word.starts_with("--") && word.contains('l'))
    };
    let is_needed = SHELLS_SHARE_PATH && arguments.iter().any(is_login);
    let Some(path) = environment.get("PATH").filter(|_| is_needed) else { return String::new() };
    let inherited = std::env::var("PATH").unwrap_or_default();
    let added = path.split(':').filter(|entry| !inherited.split(':').any(|old| old == *entry));
    let front: String = added.flat_map(|entry| [entry, ":"]).collect();
    format!(r#"PATH={}"$PATH":{}; "#, shell_words::quote(&front), shell_words::quote(&path))
}
