//! The log commands with which a script tells its CI host that a value is secret.

use super::MIN_SECRET_BYTES;

/// Returns the values that the lines of `text` declare secret, in the way of GitHub Actions or of Azure
/// Pipelines. A value that has escapes is returned both as it is written and as it is meant.
#[doc(hidden)]
pub fn declared_secrets(text: &str) -> Vec<String> {
    let mut secrets = Vec::new();
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for written in lines.filter_map(|line| for_github(line).or_else(|| in_brackets(line))) {
        let meant = written.replace("%0A", "\n").replace("%0D", "\r");
        let meant = meant.replace("%25", "%").replace("%AZP25", "%");
        if meant != written {
            secrets.push(written.into());
        }
        secrets.push(meant);
    }
    secrets.retain(|secret| !secret.trim().is_empty());
    secrets
}

/// GitHub obeys the command only at the start of a line. But a shell's trace, or pytest's progress, may
/// stand before it, so a value that looks like no placeholder counts anywhere.
fn for_github(line: &str) -> Option<&str> {
    let (before, value) = split_at_command(line, "::add-mask::")?;
    let is_plausible = value.len() >= MIN_SECRET_BYTES && value.starts_with(char::is_alphanumeric);
    if before.trim().is_empty() || is_plausible { Some(value) } else { None }
}

/// Azure's two commands, and GitHub's older form. Those hosts obey them anywhere in a line.
fn in_brackets(line: &str) -> Option<&str> {
    let (_, rest) = split_at_command(line, "##vso[").or_else(|| split_at_command(line, "##["))?;
    let (command, value) = rest.split_once(']')?;
    let command = command.to_ascii_lowercase();
    let words: Vec<_> = command.split([' ', ';']).collect();
    match words[0] {
        "add-mask" | "task.setsecret" => Some(value),
        "task.setvariable" if words.contains(&"issecret=true") => Some(value),
        _ => None,
    }
}

/// Splits around the first `command`, in either case. The command starts with punctuation.
fn split_at_command<'a>(line: &'a str, command: &str) -> Option<(&'a str, &'a str)> {
    line.match_indices(command.chars().next()?).find_map(|(start, _)| {
        let (found, rest) = line[start..].split_at_checked(command.len())?;
        if found.eq_ignore_ascii_case(command) { Some((&line[..start], rest)) } else { None }
    })
}
