//! A run's private folder: the Python package, and each process's socket and settings.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use gpu_test_report::Status;
use serde::Serialize;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::measuring::{self, Measuring};
use crate::protocol::{self, Settings};
use crate::system::channel::Listener;
use crate::system::{files, processes};
use crate::{Options, Summary};

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../python/gpu_test/", $path)))),*]
    };
}

const PACKAGE: &[(&str, &str)] = embed![
    "__init__.py",
    "_boot.py",
    "_channel.py",
    "_distributed/__init__.py",
    "_distributed/boot.py",
    "_distributed/classes.py",
    "_distributed/group_keeper.py",
    "_distributed/host.py",
    "_distributed/job.py",
    "_distributed/launcher.py",
    "_distributed/layout.py",
    "_distributed/logs.py",
    "_distributed/process.py",
    "_distributed/rank.py",
    "_distributed/server.py",
    "_distributed/starter.py",
    "_distributed/world.py",
    "_environment.py",
    "_gpu_count.py",
    "_guest/__init__.py",
    "_guest/in_pytest.py",
    "_guest/in_unittest.py",
    "_guest/quarantine.py",
    "_guest/sitecustomize.py",
    "_guest/visit.py",
    "_measuring/__init__.py",
    "_measuring/configuration.py",
    "_measuring/meter.py",
    "_measuring/sharing.py",
    "_origin.py",
    "_plugin.py",
    "_rewriting.py",
    "_snapshot/__init__.py",
    "_snapshot/entropy.py",
    "_snapshot/hazards.py",
    "_snapshot/keeper.py",
    "_snapshot/leaving.py",
    "_snapshot/objections.py",
    "_snapshot/preload.py",
    "_snapshot/server.py",
    "_snapshot/shelf.py",
    "_versions.py",
    "_windows.py",
    "_worker/__init__.py",
    "_worker/capture.py",
    "_worker/collection.py",
    "_worker/cov.py",
    "_worker/device.py",
    "_worker/garbage.py",
    "_worker/gpus.py",
    "_worker/imports.py",
    "_worker/loop.py",
    "_worker/options.py",
    "_worker/plugin.py",
    "_worker/session.py",
    "_worker/terminal.py",
    "_worker/verdict.py",
    "_worker/witness.py",
];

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
        for (name, source) in PACKAGE {
            let path = folder.path().join("gpu_test").join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
            fs::write(path, source)?;
        }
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
        let project = [self.options.root.as_path(), &self.options.directory];
        let unset: &[&str] = if self.hash_seed.is_some() { &["PYTHONHASHSEED"] } else { &[] };
        fs::write(&settings, protocol::line(&Settings { socket, project, unset, role })?)?;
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
        command.env_remove("GPU_TEST_HOST").env_remove(measuring::VARIABLE);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn python_files(folder: &Path) -> usize {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let count = |path: PathBuf| match path.extension() {
            _ if path.is_dir() => python_files(&path),
            extension => usize::from(extension == Some("py".as_ref())),
        };
        paths.map(count).sum()
    }

    #[test]
    fn every_python_file_is_embedded() {
        let package = Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
        assert_eq!(PACKAGE.len(), python_files(&package));
    }
}
