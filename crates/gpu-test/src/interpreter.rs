//! Finds the Python that runs a suite.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpu_test_env::Environment;

use crate::hint;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Interpreter {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
}

impl Interpreter {
    /// The `bin` folder of the virtual or conda environment that it belongs to.
    pub(crate) fn programs(&self) -> Option<&Path> {
        let (programs, prefix) = (self.program.parent()?, self.program.parent()?.parent()?);
        ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|mark| prefix.join(mark).exists())
            .then_some(programs)
    }
}

/// `named` is an interpreter that the user gave, with where they gave it.
pub(crate) fn find(
    named: Option<(String, String)>,
    environment: &Environment,
) -> Result<Interpreter> {
    let variable = |name: &str| environment.get(name).filter(|value| !value.trim().is_empty());
    let locate = |name: &Path| {
        let name = if name.join("bin/python").is_file() && name != "python" {
            &name.join("bin/python")
        } else {
            name
        };
        environment.which(name)
    };

    let (source, mut words) = match (named, variable("PYCMD")) {
        (Some((name, source)), _) => (source, vec![name]),
        (None, Some(command)) => ("PYCMD".into(), shell_words::split(&command).context("PYCMD")?),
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
