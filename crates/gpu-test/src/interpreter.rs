//! Finds the Python that runs a suite.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::hint;

pub(crate) struct Interpreter {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
}

/// `named` is an interpreter that the user gave, with where they gave it.
pub(crate) fn find(
    named: Option<(String, String)>,
    variables: &BTreeMap<String, String>,
) -> Result<Interpreter> {
    let variable = |name: &str| variables.get(name).filter(|value| !value.trim().is_empty());
    // Links are not followed: that would lead out of a virtual environment.
    let locate = |name: &Path| {
        let name = if name.join("bin/python").is_file() && name != "python" {
            &name.join("bin/python")
        } else {
            name
        };
        which::which_in(name, variable("PATH"), std::env::current_dir().ok()?).ok()
    };

    let (source, mut words) = match (named, variable("PYCMD")) {
        (Some((name, source)), _) => (source, vec![name]),
        (None, Some(command)) => ("PYCMD".into(), shell_words::split(command).context("PYCMD")?),
        (None, None) => {
            let on_path = ["python", "python3"].into_iter().find_map(|name| locate(name.as_ref()));
            let active: Vec<_> =
                ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
            // If one environment was activated on top of another, PATH tells which.
            let is_active = |path: &PathBuf| active.iter().any(|prefix| path.starts_with(prefix));
            let program = (on_path.clone().filter(is_active))
                .or_else(|| active.iter().find_map(|prefix| locate(prefix.as_ref())))
                .or(on_path);
            let missing = || {
                hint::error(
                    "there is no `python` on PATH",
                    "activate an environment, or give --python",
                )
            };
            return Ok(Interpreter { program: program.ok_or_else(missing)?, args: Vec::new() });
        }
    };
    let name = if words.is_empty() { String::new() } else { words.remove(0) };
    let program = locate(name.as_ref()).ok_or_else(|| {
        let problem = format!("{source}: `{name}` is not a program that can be run");
        hint::error(problem, "give the path of a Python interpreter, or a name that is on PATH")
    })?;
    Ok(Interpreter { program, args: words })
}
