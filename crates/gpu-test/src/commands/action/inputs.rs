//! Turns the Action's inputs into the command line that they stand for.

use std::path::PathBuf;

use clap::Parser;
use serde_json::Value;

use crate::base::error::{Failure, Result};
use crate::base::{values, words};
use crate::cli::{Cli, Command, RunArgs};
use crate::host::{self, action_input as input};
use crate::settings::split_suite_names;

const COMMANDS: [&str; 4] = ["run", "plan", "merge", "checkout"];

// For each command, the inputs that set the flag of the same name.
const RUN_INPUTS: [&str; 9] =
    ["shard", "config", "platform", "python", "device", "env-json", "setup-script", "base", "job"];
const PLAN_INPUTS: [&str; 3] = ["config", "platform", "base"];
const MERGE_INPUTS: [&str; 5] = ["config", "platform", "python", "env-json", "base"];
/// The inputs of a checkout, each with its flag.
const CHECKOUT_INPUTS: [(&str, &str); 4] = [
    ("ref", "ref"),
    ("fetch-depth", "depth"),
    ("submodules", "submodules"),
    ("checkout-attempts", "attempts"),
];
const CHECKOUT_SWITCHES: [&str; 2] = ["lfs", "allow-fork-code"];

pub(super) fn command() -> Result<Command> {
    let name = input("command").unwrap_or_else(|| "run".into());
    let inputs: &[&str] = match name.as_str() {
        "run" => &RUN_INPUTS,
        "plan" => &PLAN_INPUTS,
        "merge" => &MERGE_INPUTS,
        "checkout" => &[],
        _ => {
            let problem = format!("input `command`: unknown command `{name}`");
            return Err(
                Failure::usage(problem).with_hint(words::suggest(&name, "commands", &COMMANDS))
            );
        }
    };
    let mut line = CommandLine(vec!["gpu-test".into(), name.clone()]);
    for input in inputs {
        line.add_value(input, input)?;
    }
    if name == "run" && host::variable("RUNNER_DEBUG").is_some_and(|debug| debug == "1") {
        line.0.push("--verbose".into());
    }
    if name == "checkout" || line.add_switch("checkout")? {
        for (input, flag) in CHECKOUT_INPUTS {
            line.add_value(input, flag)?;
        }
        for input in CHECKOUT_SWITCHES {
            line.add_switch(input)?;
        }
    } else if let Some(name) = ["ref", "submodules", "lfs"].into_iter().find(is_asked_for) {
        let problem =
            format!("input `{name}` is set, but whatever is in the workspace would be tested");
        return Err(Failure::usage(problem).with_hint("add `checkout: true`"));
    }
    // A flag in `args` comes later, and so overrides an input.
    line.0.extend(
        values::words(&input("args").unwrap_or_default())
            .map_err(|problem| Failure::usage(problem).prefixed("input `args`"))?,
    );

    let mut command = line.parse().map_err(|failure| {
        let hint = format!("these are flags of `gpu-test {name}`; pytest's go after `--`");
        failure.prefixed("input `args`").with_hint(hint)
    })?;
    add_inputs_with_no_flag(&mut command);
    Ok(command)
}

fn is_asked_for(name: &&str) -> bool {
    input(name).is_some_and(|value| *name == "ref" || values::boolean(&value) != Ok(false))
}

fn add_inputs_with_no_flag(command: &mut Command) {
    let directory = input("working-directory").map(PathBuf::from);
    match command {
        Command::Merge(args) => {
            args.project.directory = directory;
            args.plan_text = input("plan");
            args.is_action = true;
        }
        Command::Run(args) => {
            args.project.directory = directory;
            if args.selection.include.is_empty() {
                args.selection.include = suites();
            }
            args.plan_text = input("plan");
            args.job = args.job.take().or_else(|| default_label(args));
        }
        Command::Plan(args) => {
            args.project.directory = directory;
            if args.include.is_empty() {
                args.include = suites();
            }
        }
        _ => {}
    }
}

pub(super) fn is_plan() -> bool {
    input("command").is_some_and(|name| name == "plan")
}

fn suites() -> Vec<String> {
    split_suite_names(&input("suites").unwrap_or_default())
}

/// The job's label: the matrix's values, without those that the results have in other fields.
fn default_label(args: &RunArgs) -> Option<String> {
    let mut matrix: Value = serde_json::from_str(&input("matrix")?).ok()?;
    let keys = matrix.as_object_mut()?;
    if args.is_planned() {
        keys.retain(|key, _| key != "platform" && key != "suites");
    }
    let suites = &args.selection.include;
    let only_suite = suites.first().filter(|_| suites.len() == 1);
    let named = [only_suite, args.setup.environment.platform.as_ref(), args.device.as_ref()];
    keys.retain(|_, value| named.into_iter().flatten().all(|name| value != name));
    matrix_label(&matrix)
}

struct CommandLine(Vec<String>);

impl CommandLine {
    /// Adds `flag` if the input `name` is set. The line is parsed at once, so that an error can name the input.
    fn add_value(&mut self, name: &str, flag: &str) -> Result<()> {
        if let Some(value) = input(name) {
            self.0.push(format!("--{flag}={value}"));
            self.parse().map_err(|failure| failure.prefixed(format!("input `{name}`")))?;
        }
        Ok(())
    }

    /// Adds the flag `name` if the input of that name is true, and returns whether it is.
    fn add_switch(&mut self, name: &str) -> Result<bool> {
        let invalid =
            |hint| Failure::usage(format!("input `{name}`: invalid value")).with_hint(hint);
        let is_on =
            input(name).map_or(Ok(false), |value| values::boolean(&value).map_err(invalid))?;
        if is_on {
            self.0.push(format!("--{name}"));
        }
        Ok(is_on)
    }

    /// The error is the first paragraph of clap's, without the usage that follows it.
    fn parse(&self) -> Result<Command> {
        Cli::try_parse_from(&self.0).map(|cli| cli.command).map_err(|error| {
            let text = error.to_string();
            let problem =
                text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            Failure::usage(problem.split_whitespace().collect::<Vec<_>>().join(" "))
        })
    }
}

/// Joins the matrix's values, as GitHub does in a job's name. The shard is left out, so that all shards
/// of one job have the same label.
fn matrix_label(value: &Value) -> Option<String> {
    let parts: Vec<String> = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().filter_map(matrix_label).collect(),
        Value::Object(map) => map
            .iter()
            .filter(|(key, _)| *key != "shard")
            .filter_map(|(_, item)| matrix_label(item))
            .collect(),
        other => vec![other.to_string()],
    };
    Some(parts.join(", ")).filter(|label| !label.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_labelled_by_its_matrix_values_without_the_shard() {
        let matrix = json!({"python": "3.10", "shard": "1/4", "gpu": {"name": "h100", "count": 8}});
        assert_eq!(matrix_label(&matrix).unwrap(), "3.10, h100, 8");
        assert_eq!(matrix_label(&json!(null)), None);
    }
}
