//! Activates a conda environment, with conda, mamba or micromamba.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::sourcing::source;
use crate::{Environment, Error};

/// Where installers and container images put an installation: in `/opt`, `/usr/local` or at home.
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

/// A client prints the code that activates an environment. It fails if it does not know it.
const WITH_CONDA: &str =
    r#"gpu_test_code=$("$GPU_TEST_CLIENT" shell.posix activate "$GPU_TEST_TARGET")"#;
const WITH_MAMBA: &str =
    r#"gpu_test_code=$("$GPU_TEST_CLIENT" shell activate --shell posix "$GPU_TEST_TARGET")"#;
const THEN_RUN_IT: &str = r#" || { echo "(unknown environment)"; exit; }; eval "$gpu_test_code""#;
const UNKNOWN: &str = "(unknown environment)";
const WITHOUT_CLIENT: &str = r#"for gpu_test_file in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ -f "$gpu_test_file" ] && . "$gpu_test_file"; done"#;

/// A conda environment, and the clients that may know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conda {
    /// A name, or an absolute prefix.
    target: PathBuf,
    clients: Vec<PathBuf>,
}

impl Conda {
    /// `name` is a prefix if it has a `/`, and otherwise a name.
    ///
    /// Clients are looked for in `CONDA_EXE`, in `MAMBA_EXE`, on `PATH`, and then in the usual
    /// folders, such as `/opt/conda` and `~/miniforge3`. A prefix needs none.
    pub fn new(name: &str, environment: &Environment) -> Self {
        let named = ["CONDA_EXE", "MAMBA_EXE"].iter().filter_map(|name| environment.path(name));
        let parents =
            [environment.path("HOME"), Some(Path::new("/opt")), Some(Path::new("/usr/local"))];
        let usual =
            parents.into_iter().flatten().flat_map(|parent| FOLDERS.map(|name| parent.join(name)));
        let roots = ["CONDA", "MAMBA_ROOT_PREFIX"].iter().filter_map(|name| environment.path(name));
        let installed = roots.map(PathBuf::from).chain(usual).filter_map(|root| {
            PROGRAMS.iter().map(|name| root.join("bin").join(name)).find(|path| path.is_file())
        });

        let mut clients = Vec::new();
        let candidates =
            named.map(PathBuf::from).chain(PROGRAMS.map(PathBuf::from)).chain(installed);
        for client in candidates.filter_map(|path| environment.which(path)) {
            if !clients.contains(&client) {
                clients.push(client);
            }
        }
        let prefix = name.contains('/').then(|| std::path::absolute(name).ok()).flatten();
        Self {
            target: prefix.map_or_else(|| name.into(), |path| path.components().collect()),
            clients,
        }
    }

    /// Activates it on top of `environment`, with its `activate.d` scripts and its own variables,
    /// and puts its programs first on `PATH`. Returns what the scripts printed.
    ///
    /// No login shell is started, so nothing that `environment` has is lost.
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
            let is_conda =
                !client.file_name().is_some_and(|name| name.to_string_lossy().contains("mamba"));
            let code = format!("{}{THEN_RUN_IT}", if is_conda { WITH_CONDA } else { WITH_MAMBA });
            let arguments =
                [("GPU_TEST_CLIENT", client.as_os_str()), ("GPU_TEST_TARGET", OsStr::new(&name))];
            let answer = match source(environment, &code, &arguments).await {
                Ok((active, printed)) if is_active(&active) => {
                    return Ok(adopt(environment, active, printed));
                }
                Ok((_, printed)) => printed,
                Err(printed) => {
                    printed.strip_suffix(UNKNOWN).ok_or_else(|| failed(printed.clone()))?.into()
                }
            };
            let gist =
                answer.lines().find(|line| !line.trim().is_empty()).unwrap_or("it is not there");
            answers.push(format!("\n{}: {}", client.display(), gist.trim()));
        }
        if self.target.is_absolute() {
            let sourced = source(&self.without_client(environment), WITHOUT_CLIENT, &[]).await;
            let (active, printed) = sourced.map_err(failed)?;
            Ok(adopt(environment, active, printed))
        } else if answers.is_empty() {
            Err(missing("none of conda, mamba and micromamba was found"))
        } else {
            Err(missing(&format!("no client knows it{}", answers.concat())))
        }
    }

    /// What a client would set before the scripts run, for an environment that was copied here.
    fn without_client(&self, environment: &Environment) -> Environment {
        #[derive(serde::Deserialize)]
        struct State {
            env_vars: BTreeMap<String, String>,
        }
        let mut active = environment.clone();
        active.set("CONDA_PREFIX", &self.target);
        active.set("CONDA_DEFAULT_ENV", &self.target);
        active.prepend("PATH", [self.target.join("bin")]);

        let folder = fs::read_dir(self.target.join("etc/conda/env_vars.d"));
        let mut files: Vec<_> =
            folder.into_iter().flatten().flatten().map(|file| file.path()).collect();
        files.sort();
        let of_packages =
            files.iter().filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
        let state = fs::read(self.target.join("conda-meta/state")).ok();
        let of_user = state.and_then(|state| serde_json::from_slice::<State>(&state).ok());
        for (name, value) in of_packages.chain(of_user.map(|state| state.env_vars)).flatten() {
            active.set(name, value);
        }
        active
    }
}

/// micromamba activates `base` even where there is none.
fn is_active(environment: &Environment) -> bool {
    environment.path("CONDA_PREFIX").is_some_and(|prefix| prefix.join("conda-meta").is_dir())
}

fn adopt(environment: &mut Environment, active: Environment, printed: String) -> String {
    *environment = active;
    // A client puts the folder where the last environment's was, perhaps behind another Python.
    let programs = environment.path("CONDA_PREFIX").map(|prefix| prefix.join("bin"));
    environment.prepend("PATH", programs);
    printed
}
