//! Restores and saves the entries of `cache`. A cache only saves time, so every error here is a
//! notice or a warning.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use gpu_test_upload::Error;
use gpu_test_upload::cache::{self, Entry, Restored, Saved};
use indicatif::DecimalBytes;

use crate::base::os;
use crate::console::Console;
use crate::settings::CacheSettings;
use crate::{host, repository};

pub(crate) struct Caches {
    service: cache::Caches,
    /// The entries that the service does not have yet, each with its title for the log. Their keys
    /// are worked out once, since set-up may change the files that they are hashed from.
    unsaved: Vec<(String, Entry)>,
    pip_cache: Option<PathBuf>,
}

impl Caches {
    /// Returns `None` if there is nothing to cache, or if this job has no cache service.
    pub(crate) async fn open(
        caches: &[CacheSettings],
        stall_limit: Option<Duration>,
        console: &Console,
    ) -> Option<Self> {
        if caches.is_empty() {
            return None;
        }
        let mut service = match cache::Caches::detect(host::variable) {
            Ok(service) => service,
            Err(error) => {
                log("Caches", Err(error), "not used", console);
                return None;
            }
        };
        if let Some(limit) = stall_limit {
            service = service.stall_limit(limit);
        }
        let mut unsaved = Vec::new();
        for cache in caches {
            let title = format!("Cache of {}", cache.paths.join(", "));
            match cache.entry() {
                Ok(entry) => {
                    // A folder that is built in place also holds sources, which have to be the checkout's.
                    let tracked = repository::tracked_files_below(entry.paths()).await;
                    unsaved.push((title, entry.without(tracked)));
                }
                Err(error) => log(&title, Err(error), "not used, for want of a key", console),
            }
        }
        Some(Self { service, unsaved, pip_cache: caches[0].pip_cache.clone() })
    }

    pub(crate) async fn restore(&mut self, console: &Console) {
        let _lap = console.time("Cache restore");
        for (title, entry) in std::mem::take(&mut self.unsaved) {
            let outcome = Box::pin(self.service.restore(&entry)).await;
            let is_current = matches!(outcome, Ok(Restored::Exact));
            let outcome = outcome.map(|restored| match restored {
                Restored::Exact => format!("restored from {}", entry.key()),
                Restored::Older(key) => format!("restored from an older key, {key}"),
                _ => format!("nothing is stored for {}", entry.key()),
            });
            log(&title, outcome, "not restored", console);
            for path in entry.paths() {
                prepare_for_pip(path, self.pip_cache.as_deref());
            }
            if !is_current {
                self.unsaved.push((title, entry));
            }
        }
    }

    pub(crate) async fn save(self, console: &Console) {
        for (title, entry) in self.unsaved {
            // Set-up might take the rest of the folder as proof that it has made this change.
            if let Some(file) = repository::edited_file_below(entry.paths()).await {
                console.warning(&format!(
                    "{title}: not saved, since {file}, which git tracks, has changed"
                ));
                continue;
            }
            let outcome = Box::pin(self.service.save(&entry)).await.map(|saved| match saved {
                Saved::Stored(size) => format!("saved {} as {}", DecimalBytes(size), entry.key()),
                _ => format!("{} is saved already, or another job is saving it", entry.key()),
            });
            log(&title, outcome, "not saved", console);
        }
    }
}

/// As root, pip turns its cache off if the nearest folder that exists is another user's. In a container
/// job the home folder and the workspace are the runner's, so a folder of root's has to be made first.
fn prepare_for_pip(path: &Path, pip_cache: Option<&Path>) {
    let nearest = path.ancestors().find(|folder| folder.exists());
    if !nearest.is_some_and(os::is_foreign_to_root) {
        return;
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_named_for_pip =
        path.extension().is_none() && name.split(['.', '-', '_']).any(|word| word == "pip");
    let holds_pips = pip_cache.is_some_and(|folder| folder.starts_with(path));
    // Any other path may be a file's, or set-up may skip its work if it finds a folder in the project.
    let folder = if holds_pips || is_named_for_pip {
        Some(path)
    } else {
        path.parent().filter(|parent| env::home_dir().is_some_and(|home| parent.starts_with(home)))
    };
    // If this fails, pip says that it has no cache.
    let _ = folder.map(fs::create_dir_all);
}

/// Logs what was done, or else `consequence` and the error that led to it.
fn log(title: &str, outcome: Result<String, Error>, consequence: &str, console: &Console) {
    match outcome {
        Ok(done) => console.notice(&format!("{title}: {done}")),
        Err(Error::Unavailable(why)) => {
            console.notice(&format!("{title}: {consequence}, since {why}"));
        }
        Err(error) => {
            console.warning(&format!("{title}: {consequence}: {:#}", anyhow::Error::new(error)));
        }
    }
}
