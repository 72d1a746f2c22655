//! Activates the conda environment and the virtual environment that a flag or the file names.

use std::path::Path;

use gpu_test_env::{Conda, Environment, Error};

use super::memo::Memo;
use crate::base::error::{Failure, Result};
use crate::console::Console;
use crate::settings::{Choice, EnvSpec, ResolvedEnv};

/// The variables that tell a conda client where to look. The file's `env` may set them.
const CONDA_SEARCH_VARIABLES: [&str; 4] =
    ["CONDA_ENVS_DIRS", "CONDA_ENVS_PATH", "CONDARC", "MAMBA_ROOT_PREFIX"];

/// The variables that each conda environment gave when it was activated. The key also has
/// the values of [`CONDA_SEARCH_VARIABLES`], since they decide which environment a name means.
pub(super) type Activations = Memo<(Conda, [Option<String>; 4]), Environment>;

/// Returns `variables` with whatever `spec` names activated. The names expand with `outside`.
pub(super) async fn activate(
    mut variables: Environment,
    spec: &EnvSpec,
    outside: &ResolvedEnv,
    known: &Activations,
    console: &Console,
) -> Result<Environment> {
    if let Some(Choice { value: name, source }) = spec.conda(outside)? {
        let search = CONDA_SEARCH_VARIABLES.map(|name| outside.variables.get(name));
        let activate = async |(conda, _): &(Conda, _)| {
            let title = format!("Activate {name}");
            let _lap = console.time(&title);
            console.begin_step(&title);
            for name in CONDA_SEARCH_VARIABLES {
                if let Some(value) = outside.variables.get(name) {
                    variables.set(name, value);
                }
            }
            let output =
                conda.activate(&mut variables).await.map_err(|error| failure(&source, &error))?;
            console.add_secrets_in(variables.iter());
            output.lines().for_each(|line| console.line(line));
            Ok(variables)
        };
        variables = known.get((Conda::new(&name, &outside.variables), search), activate).await?;
    }
    if let Some(Choice { value: folder, source }) = spec.venv(outside, &variables)? {
        let activated = gpu_test_env::activate_venv(Path::new(&folder), &mut variables);
        activated.map_err(|error| failure(&source, &error))?;
    }
    Ok(variables)
}

fn failure(source: &str, error: &Error) -> Failure {
    let hint = match error {
        Error::NoConda { .. } => {
            "give its prefix, name its client in CONDA_EXE or MAMBA_EXE, or create it in the setup-script"
        }
        Error::NoVenv(_) => {
            "it is activated before any `setup` step; the setup-script can create it"
        }
        _ => "look at the scripts in its etc/conda/activate.d",
    };
    Failure::usage(format!("{source}: {error}")).with_hint(hint)
}
