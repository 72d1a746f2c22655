//! A run's private folder: the Python package, and each process's socket and settings.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use gpu_test_report::Status;
use include_dir::{Dir, include_dir};
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::coverage;
use crate::os::socket::Listener;
use crate::os::{files, processes};
use crate::protocol::{Settings, encode_line};
use crate::{Options, Summary};

/// The `.py` files of `python/`, which `build.rs` has copied.
static PYTHON_PACKAGE: Dir<'_> = include_dir!("$OUT_DIR/python");

/// How long a cancelled run waits for the folder to be removed. Tests may have left gigabytes
/// there, and the run has its report to write.
const REMOVAL_ON_CANCEL: Duration = Duration::from_millis(200);

/// The file that `_selection.py` reads. It may be large, so each process's settings only name it.
const SELECTION: &str = "selection.json";

/// The folder is removed when this is dropped.
pub(crate) struct Scratch {
    folder: TempDir,
    /// The folder of the whole run, which has the Python package.
    run: PathBuf,
    options: Options,
    /// `None` if the processes draw their own, or the user has set one.
    hash_seed: Option<u32>,
}

/// Where one Python process finds its settings, and connects to the runner.
pub(crate) struct Endpoint {
    pub(crate) listener: Listener,
    pub(crate) settings: PathBuf,
    /// Where the run's forked processes say which test they come from.
    pub(crate) forks: PathBuf,
}

impl Scratch {
    pub(crate) fn create(options: &Options) -> io::Result<Self> {
        if options.directory.to_str().is_none() {
            let problem = format!("the name of {} is not UTF-8", options.directory.display());
            return Err(io::Error::other(problem));
        }
        let folder = files::private_folder("gpu-test-")?;
        PYTHON_PACKAGE.extract(folder.path())?;
        let seed = options.hash_seed.or_else(|| options.draw_hash_seed());
        let hash_seed = seed.filter(|_| !options.has_variable("PYTHONHASHSEED"));
        if let Some(settings) = &options.coverage {
            coverage::create(folder.path(), &options.directory, settings)?;
        }
        Self::with_folder(folder.path().into(), folder, options, hash_seed)
    }

    /// A folder within the run's own, for the workers of one forked call.
    pub(crate) fn for_call(run: &Path, options: &Options) -> io::Result<Self> {
        // The name is short, since sockets' paths have to be.
        let folder = tempfile::Builder::new().prefix("").rand_bytes(4).tempdir_in(run)?;
        Self::with_folder(run.into(), folder, options, None)
    }

    /// A folder within this one, for another selection of the same suite.
    pub(crate) fn for_trial(&self, options: &Options) -> io::Result<Self> {
        Ok(Self { hash_seed: self.hash_seed, ..Self::for_call(self.path(), options)? })
    }

    fn with_folder(
        run: PathBuf,
        folder: TempDir,
        options: &Options,
        hash_seed: Option<u32>,
    ) -> io::Result<Self> {
        if !options.selection.is_all() {
            fs::write(folder.path().join(SELECTION), encode_line(&options.selection)?)?;
        }
        Ok(Self { folder, run, options: options.clone(), hash_seed })
    }

    /// The variable that gives all of a suite's processes one hash seed, unless the user has set it.
    pub(crate) fn hash_seed(&self) -> Option<(&str, String)> {
        // The zero tells it from the same seed that a script or a wrapper has set.
        self.hash_seed.map(|seed| ("PYTHONHASHSEED", format!("0{seed}")))
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Opens a socket and writes a settings file for the process of this name.
    pub(crate) fn endpoint(&self, name: &str, role: impl Serialize) -> io::Result<Endpoint> {
        let (listener, socket) = Listener::open(self.path(), name)?;
        let settings = self.path().join(format!("{name}.json"));
        let project_folders = [self.options.root.as_path(), &self.options.directory];
        let unset = self.hash_seed();
        let preload = &self.options.preload;
        let selection = Some(self.path().join(SELECTION));
        let selection = selection.filter(|_| !self.options.selection.is_all());
        let forks = self.run.join("forks");
        let contents =
            Settings { socket, project_folders, unset, preload, selection, forks: &forks, role };
        fs::write(&settings, encode_line(&contents)?)?;
        Ok(Endpoint { listener, settings, forks })
    }

    /// Where measured processes save their data, if any are measured.
    pub(crate) fn coverage_data(&self) -> Option<PathBuf> {
        self.options.coverage.as_ref().map(|_| coverage::data_folder(self.path()))
    }

    /// The command that starts a new interpreter as a `worker`, a `snapshot` or a `plain` pytest.
    pub(crate) fn python_command(&self, role: &str, endpoint: &Endpoint) -> Command {
        let mut command = self.command(&self.options.python);
        command.args(&self.options.python_args).arg(self.run.join("gpu_test").join("_boot.py"));
        command.arg(role).arg(&endpoint.settings);
        command.envs(self.hash_seed());
        if self.options.coverage.is_some() {
            coverage::defer(self.path(), &mut command);
        }
        command
    }

    /// A command with the suite's folder and environment.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let options = &self.options;
        let mut command = Command::new(program);
        command.current_dir(&options.directory);
        for name in &options.removed_env {
            command.env_remove(name);
        }
        command.envs(options.unlisted_env.iter().cloned());
        command.env("PWD", &options.directory);
        // If a script of another run started this run, our processes must not attach to that run.
        command.env_remove("GPU_TEST_ATTACH").env_remove(coverage::VARIABLE);
        let defaults = processes::PYTHON_DEFAULTS.into_iter();
        command.envs(defaults.filter(|(name, _)| !options.has_variable(name)));
        command.envs(options.env.iter().cloned());
        if options.coverage.is_some() {
            coverage::apply(self.path(), &mut command);
        }
        command
    }

    /// Completes the summary from what the processes left in the folder, and removes the folder.
    pub(crate) async fn remove(self, mut summary: Summary) -> Summary {
        coverage::complete(self.path(), &mut summary);
        if let Some(settings) = &self.options.coverage {
            coverage::hand_over(self.path(), &settings.fragments, &mut summary.measured);
        }
        // The thread drops the folder and then the sender, which ends the wait below.
        let (is_removing, mut is_removed) = oneshot::channel::<()>();
        // If there is no thread to spare, they are dropped here.
        let _ = std::thread::Builder::new().spawn(move || drop((self, is_removing)));
        let is_cancelled = summary.status == Status::Cancelled;
        let limit = if is_cancelled { REMOVAL_ON_CANCEL } else { Duration::MAX };
        if timeout(limit, &mut is_removed).await.is_err() {
            // The runtime waits for this as it shuts down.
            tokio::task::spawn_blocking(|| is_removed.blocking_recv());
        }
        summary
    }
}
