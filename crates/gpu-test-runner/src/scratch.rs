//! A run's private folder: the Python package, and each process's socket and settings.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use gpu_test_report::Status;
use include_dir::{Dir, include_dir};
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::measuring::{self, Measuring};
use crate::protocol;
use crate::protocol::settings::Settings;
use crate::system::channel::Listener;
use crate::system::{files, processes};
use crate::{Options, Summary};

/// The `.py` files of `python/`, which `build.rs` has copied.
static PYTHON_PACKAGE: Dir<'_> = include_dir!("$OUT_DIR/python");

const HASTY_CLEAN_UP: Duration = Duration::from_millis(200);

/// Removed when dropped.
pub(crate) struct Scratch {
    folder: TempDir,
    options: Options,
    /// One seed for the run, so that ids made from a set mean the same test in every worker.
    hash_seed: Option<u32>,
    measuring: Option<Measuring>,
}

/// What a Python process needs in order to start.
pub(crate) struct Door {
    pub(crate) listener: Listener,
    pub(crate) settings: PathBuf,
}

impl Scratch {
    pub(crate) fn create(options: &Options) -> io::Result<Self> {
        let folder = files::private_folder("gpu-test-")?;
        PYTHON_PACKAGE.extract(folder.path())?;
        let hash_seed = (!is_set(options, "PYTHONHASHSEED")).then(|| fastrand::u32(1..));
        let measure = |wish| Measuring::create(folder.path(), &options.directory, wish);
        let measuring = options.coverage.as_ref().map(measure).transpose()?;
        Ok(Self { folder, options: options.clone(), hash_seed, measuring })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Opens a socket and writes a settings file for the process of this name.
    pub(crate) fn door(&self, name: &str, role: impl Serialize) -> io::Result<Door> {
        let (listener, socket) = Listener::open(self.path(), name)?;
        let settings = self.path().join(format!("{name}.json"));
        let project_folders = [self.options.root.as_path(), &self.options.directory];
        let unset: &[&str] = if self.hash_seed.is_some() { &["PYTHONHASHSEED"] } else { &[] };
        fs::write(
            &settings,
            protocol::encode_line(&Settings { socket, project_folders, unset, role })?,
        )?;
        Ok(Door { listener, settings })
    }

    /// The command that starts a new interpreter as a `worker` or a `snapshot`.
    pub(crate) fn command(&self, role: &str, door: &Door) -> Command {
        let options = &self.options;
        let mut command = Command::new(&options.python);
        command.args(&options.python_args).arg(self.path().join("gpu_test").join("_boot.py"));
        command.arg(role).arg(&door.settings);
        let mut command = self.surround(command);
        command.envs(self.hash_seed.map(|seed| ("PYTHONHASHSEED", seed.to_string())));
        if let Some(measuring) = &self.measuring {
            measuring.defer(&mut command);
        }
        command
    }

    /// Gives a command the suite's folder and environment.
    pub(crate) fn surround(&self, mut command: Command) -> Command {
        let options = &self.options;
        command.current_dir(&options.directory);
        for name in &options.removed_env {
            command.env_remove(name);
        }
        command.envs(options.unlisted_env.iter().cloned());
        command.env("PWD", &options.directory);
        // If a hosted script started this run, our workers are not that run's guests.
        command.env_remove("GPU_TEST_ATTACH").env_remove(measuring::VARIABLE);
        command.envs(
            processes::PYTHON_DEFAULTS.into_iter().filter(|(name, _)| !is_set(options, name)),
        );
        command.envs(options.env.iter().cloned());
        if let Some(measuring) = &self.measuring {
            measuring.apply(&mut command);
        }
        command
    }

    /// Completes the summary from what is in it. Tests may have left gigabytes there too, and a
    /// cancelled run has its report to write.
    pub(crate) async fn remove(self, mut summary: Summary) -> Summary {
        if let Some(measuring) = &self.measuring {
            measuring.complete(&mut summary);
        }
        let (removed, is_removed) = oneshot::channel::<()>();
        std::thread::spawn(move || drop((self, removed)));
        let patience =
            if summary.status == Status::Cancelled { HASTY_CLEAN_UP } else { Duration::MAX };
        let _ = timeout(patience, is_removed).await;
        summary
    }
}

fn is_set(options: &Options, name: &str) -> bool {
    (env::var_os(name).is_some() && !options.removed_env.iter().any(|key| key == name))
        || options.env.iter().any(|(key, _)| key == name)
        || options.unlisted_env.iter().any(|(key, _)| key == name)
}
