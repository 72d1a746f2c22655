//! The variables that gpu-test works out by itself.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::Context;
use gpu_test_env::Environment;
use tempfile::TempDir;

use crate::config::USUAL_CUDA_HOME;
use crate::failure::{Failure, Fault};

pub(super) const NAMES: [&str; 6] =
    ["WORKSPACE", "SITE_PACKAGES", "CUDA_HOME", "GPU_COUNT", "TEMP_DIR", "FREE_PORT"];

/// What each run of a suite has to itself. Dropping it removes the folder.
pub(crate) struct Fresh {
    pub(super) folder: TempDir,
    /// There is none on a machine with no network stack, where nothing could use one.
    port: Option<u16>,
}

impl Fresh {
    pub(crate) fn new() -> Result<Self, Failure> {
        let folder = tempfile::Builder::new().prefix("gpu-test-temp-").tempdir();
        let folder = folder.context("cannot create a temporary folder");
        let address =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr());
        Ok(Self {
            folder: folder.map_err(|error| Failure::of(Fault::Infrastructure, error))?,
            port: address.ok().map(|address| address.port()),
        })
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// `environment` with this folder and port left out, to compare it with another run's.
    pub(crate) fn blank_out(&self, environment: &Environment) -> Environment {
        let mut blank = environment.clone();
        let (folder, port) = (self.folder().to_string_lossy(), self.port.map(|it| it.to_string()));
        for (name, value) in environment.iter() {
            let Some(value) = value.to_str() else { continue };
            let value = value.replace(&*folder, "$TEMP_DIR");
            blank.set(name, port.iter().fold(value, |it, port| it.replace(port, "$FREE_PORT")));
        }
        blank
    }

    pub(super) fn add_to(&self, environment: &mut Environment) {
        environment.set("TEMP_DIR", self.folder());
        if let Some(port) = self.port {
            environment.set("FREE_PORT", port.to_string());
        }
    }
}

/// The toolkit that torch would choose. Where there is none, naming one would make torch and
/// `DeepSpeed` try to compile, and tests fail that would have been skipped.
pub(super) fn cuda_home(environment: &Environment) -> Option<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(|name| environment.get(name));
    let of_compiler = || Some(environment.which("nvcc")?.parent()?.parent()?.into());
    let usual = || Some(PathBuf::from(USUAL_CUDA_HOME)).filter(|home| home.is_dir());
    named
        .map(PathBuf::from)
        .find(|home| !home.as_os_str().is_empty())
        .or_else(of_compiler)
        .or_else(usual)
}
