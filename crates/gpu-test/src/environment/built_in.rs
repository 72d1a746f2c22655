//! The variables that gpu-test works out by itself.

use std::cell::OnceCell;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use gpu_test_env::Environment;
use tempfile::TempDir;

use crate::base::error::{Fault, OrFail, Result};
use crate::settings::DEFAULT_CUDA_HOME;

/// The `TEMP_DIR` and the `FREE_PORT` of one suite, or of the shared steps. Dropping this removes
/// the folder.
pub(crate) struct TempResources {
    folder: TempDir,
    programs: OnceCell<TempDir>,
    /// `None` on a machine with no network stack, where nothing could use a port.
    port: Option<String>,
}

impl TempResources {
    pub(crate) fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("gpu-test-temp-").tempdir();
        let address =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr());
        Ok(Self {
            folder: folder
                .or_fail_with(Fault::Infrastructure, "cannot create a temporary folder")?,
            programs: OnceCell::new(),
            port: address.ok().map(|address| address.port().to_string()),
        })
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A folder for programs that gpu-test puts on `PATH`. It lies beside `TEMP_DIR`, which has to be
    /// empty, and its path begins with that of `TEMP_DIR`, so that it gets the same placeholder.
    pub(super) fn program_folder(&self) -> Result<&Path> {
        if let Some(folder) = self.programs.get() {
            return Ok(folder.path());
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(self.folder().file_name().unwrap_or_default()).rand_bytes(0).suffix("-bin");
        let folder = builder
            .tempdir()
            .or_fail_with(Fault::Infrastructure, "cannot create a temporary folder")?;
        Ok(self.programs.get_or_init(|| folder).path())
    }

    /// Leaves the folders in place when this is dropped.
    pub(crate) fn keep_folder(&mut self) {
        for folder in std::iter::once(&mut self.folder).chain(self.programs.get_mut()) {
            folder.disable_cleanup(true);
        }
    }

    /// Replaces this folder and port with their names, so that two suites' variables can be compared.
    pub(crate) fn with_placeholders(&self, variables: &Environment) -> Environment {
        let mut comparable = variables.clone();
        for (name, value) in variables.iter() {
            let Some(value) = value.to_str() else { continue };
            let mut value = value.replace(&*self.folder().to_string_lossy(), "$TEMP_DIR");
            if let Some(port) = &self.port {
                value = value.replace(port, "$FREE_PORT");
            }
            comparable.set(name, value);
        }
        comparable
    }

    pub(super) fn add_to(&self, variables: &mut Environment) {
        variables.set("TEMP_DIR", self.folder());
        if let Some(port) = &self.port {
            variables.set("FREE_PORT", port);
        }
    }
}

/// The CUDA toolkit that torch would choose. On a machine with no toolkit `CUDA_HOME` must stay
/// unset: torch and `DeepSpeed` would try to compile, and tests would fail that should be skipped.
pub(super) fn cuda_home(variables: &Environment) -> Option<PathBuf> {
    let mut named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(|name| variables.get(name));
    let of_compiler = || Some(variables.which("nvcc")?.parent()?.parent()?.into());
    let default = || Some(PathBuf::from(DEFAULT_CUDA_HOME)).filter(|home| home.is_dir());
    named.find(|home| !home.is_empty()).map(PathBuf::from).or_else(of_compiler).or_else(default)
}
