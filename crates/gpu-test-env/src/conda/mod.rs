//! Activates a conda environment, with conda, mamba or micromamba.

#[cfg(unix)]
mod sourcing;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::collections::BTreeMap;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use crate::system::{HOME, account_home};
use crate::{Environment, Error};

/// The usual names of an installation's folder, under the home folder or a shared one such as
/// `/opt`.
const FOLDERS: [&str; 8] = [
    "conda",
    "miniconda3",
    "miniconda",
    "miniforge3",
    "mambaforge",
    "anaconda3",
    "anaconda",
    "micromamba",
];
const PROGRAMS: [&str; 3] = ["conda", "mamba", "micromamba"];
/// What `conda env config vars unset` leaves in place of a value.
const UNSET: &str = "***unset***";
/// The time limit for a conda client, and for an environment's activation scripts.
const DEADLINE: Duration = Duration::from_mins(5);

/// The result of asking one client to activate an environment.
enum Answer {
    /// The variables of the active environment, and what its scripts printed.
    Active(Environment, String),
    /// The client does not know the environment, and printed this.
    Unknown(String),
}

/// A conda environment, and the clients (conda, mamba, micromamba) that may be able to activate it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conda {
    /// A name, or an absolute prefix.
    target: PathBuf,
    clients: Vec<PathBuf>,
}

impl Conda {
    /// Looks for the clients that could activate `name`, which is a prefix (a path) if it contains
    /// `/`, and otherwise an environment's name.
    ///
    /// Clients are looked for in `CONDA_EXE`, in `MAMBA_EXE`, on `PATH`, and then in the usual
    /// folders, such as `/opt/conda` and `~/miniforge3`. A prefix can be activated without a
    /// client.
    pub fn new(name: &str, environment: &Environment) -> Self {
        let named = ["CONDA_EXE", "MAMBA_EXE"].iter().filter_map(|name| environment.path(name));
        // A container job's `HOME` is the runner's, and not the one that the image was built with.
        let own_home = account_home();
        let homes = environment.path(HOME).into_iter().chain(own_home.as_deref());
        let parents = homes.chain(system::shared_folders(environment));
        let usual = parents.flat_map(|parent| FOLDERS.map(|name| parent.join(name)));
        let roots = ["CONDA", "MAMBA_ROOT_PREFIX"].iter().filter_map(|name| environment.path(name));
        let installed = roots.map(PathBuf::from).chain(usual).filter_map(|root| {
            let folders = system::PROGRAM_FOLDERS.iter().map(|folder| root.join(folder));
            let mut programs = folders.flat_map(|folder| PROGRAMS.map(|name| folder.join(name)));
            programs.find_map(|program| environment.which(program))
        });

        let mut clients = Vec::new();
        let candidates =
            named.map(PathBuf::from).chain(PROGRAMS.map(PathBuf::from)).chain(installed);
        for client in candidates.filter_map(|path| environment.which(path)) {
            if !clients.contains(&client) {
                clients.push(client);
            }
        }
        let target = match path::absolute(name) {
            Ok(prefix) if name.contains(path::is_separator) => prefix.components().collect(),
            _ => name.into(),
        };
        Self { target, clients }
    }

    /// Activates the conda environment in `environment`: runs its `activate.d` scripts, sets its
    /// variables and puts its programs first on `PATH`. Returns what the scripts printed.
    ///
    /// No login shell is started, so no profile can reset the variables in `environment`.
    pub async fn activate(&self, environment: &mut Environment) -> Result<String, Error> {
        let name = self.target.to_string_lossy().into_owned();
        let missing = |looked: &str| Error::NoConda { name: name.clone(), looked: looked.into() };
        let failed = |problem| Error::Activation { name: name.clone(), problem };
        if name.is_empty() || name.starts_with('-') {
            return Err(missing("that is not a name"));
        }
        if self.target.is_absolute() && !self.target.join("conda-meta").is_dir() {
            return Err(missing("there is no conda-meta folder in it"));
        }

        let mut answers = Vec::new();
        for client in &self.clients {
            let answer = system::ask(client, &self.target, environment).await.map_err(failed)?;
            let answer = match answer {
                Answer::Active(active, printed) => {
                    *environment = with_programs_first(active);
                    return Ok(printed);
                }
                Answer::Unknown(answer) => answer,
            };
            let reason =
                answer.lines().find(|line| !line.trim().is_empty()).unwrap_or("it is not there");
            answers.push(format!("\n{}: {}", client.display(), reason.trim()));
        }
        if self.target.is_absolute() {
            let sourced = system::run_scripts(&before_scripts(&self.target, environment)).await;
            let (active, printed) = sourced.map_err(failed)?;
            *environment = with_programs_first(active);
            Ok(printed)
        } else if answers.is_empty() {
            Err(missing("none of conda, mamba and micromamba was found"))
        } else {
            Err(missing(&format!("no client knows it{}", answers.concat())))
        }
    }
}

/// Sets the variables that a client would set before it runs the activation scripts.
fn before_scripts(prefix: &Path, environment: &Environment) -> Environment {
    #[derive(serde::Deserialize)]
    struct State {
        env_vars: BTreeMap<String, String>,
    }
    let mut active = environment.clone();
    active.set("CONDA_PREFIX", prefix);
    active.set("CONDA_DEFAULT_ENV", prefix);
    active.prepend("PATH", program_folders(prefix));

    let folder = fs::read_dir(prefix.join("etc/conda/env_vars.d"));
    let mut files: Vec<_> =
        folder.into_iter().flatten().flatten().map(|file| file.path()).collect();
    files.sort();
    let of_packages =
        files.iter().filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
    let state = fs::read(prefix.join("conda-meta/state")).ok();
    let of_user = state.and_then(|state| serde_json::from_slice::<State>(&state).ok());
    let all: BTreeMap<_, _> =
        of_packages.chain(of_user.map(|state| state.env_vars)).flatten().collect();
    for (name, value) in all.into_iter().filter(|(_, value)| value != UNSET) {
        active.set(name, value);
    }
    active
}

fn program_folders(prefix: &Path) -> Vec<PathBuf> {
    let folders = system::PROGRAM_FOLDERS.iter();
    folders.map(|folder| prefix.join(folder).components().collect()).collect()
}

/// Moves the active environment's folders to the front of `PATH`. A client puts them where the
/// previous environment's were, which may be behind another Python.
fn with_programs_first(mut active: Environment) -> Environment {
    let programs = active.path("CONDA_PREFIX").map(program_folders).unwrap_or_default();
    active.prepend("PATH", programs);
    active
}
