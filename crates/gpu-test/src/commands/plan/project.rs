//! Gets the configuration for a plan: from the clone, or in a job with no checkout from GitHub's API.

use std::path::{Component, Path, PathBuf};

use gpu_test_changes::GitHub;

use crate::base::error::{Failure, Fault, Result};
use crate::base::paths::with_slashes;
use crate::base::text_file;
use crate::cli::PlanArgs;
use crate::config::ConfigFile;
use crate::console::Console;
use crate::host::{self, credentials};
use crate::repository;
use crate::settings::RepoPaths;
use crate::stages::checkout;

pub(super) struct Project {
    pub(super) config: ConfigFile,
    pub(super) paths: RepoPaths,
    /// The commit that the jobs are to test, if that is known.
    pub(super) commit: Option<String>,
    /// Whether the project's files are in the current folder.
    pub(super) has_files: bool,
}

impl Project {
    pub(super) async fn find(args: &PlanArgs, console: &Console) -> Result<Self> {
        if let Some(remote) = Remote::detect(args) {
            return remote.read(args.config.as_deref(), console).await;
        }
        checkout::enter(&args.project, None, console).await?;
        let config = ConfigFile::read(args.config.as_deref())?;
        let commit = repository::commit().await;
        if let Some((job, found)) = host::job().zip(commit.as_ref())
            && !args.project.checkout
            && let Some(expected) = job.commit.as_ref().filter(|&expected| expected != found)
            && job.pull_request().is_none_or(|pull| pull.head_sha.as_ref() != Some(found))
        {
            console.warning(&format!(
                "the plan is for the clone's commit, {found}, and not for the event's, {expected}"
            ));
        }
        Ok(Self {
            paths: RepoPaths::in_clone(&[&config.path], None),
            config,
            commit,
            has_files: true,
        })
    }
}

/// A GitHub job whose workspace has neither a clone nor the configuration.
struct Remote {
    github: GitHub,
    commit: &'static str,
    /// Under `pull_request_target` the event's commit is the default branch's, and the jobs may test another.
    is_privileged: bool,
    workspace: PathBuf,
    /// The project's folder, from the repository's root.
    folder: PathBuf,
}

impl Remote {
    fn detect(args: &PlanArgs) -> Option<Self> {
        let job = host::job()?;
        let workspace = dunce::canonicalize(job.workspace.as_ref()?).ok()?;
        let mut here = repository::workspace().ok()?;
        here.extend(&args.project.directory);
        let mut folders = here.ancestors().take_while(|folder| folder.starts_with(&workspace));
        let has_clone = folders.any(|folder| folder.join(".git").exists());
        let names = ConfigFile::candidates(args.config.as_deref());
        if args.project.checkout || has_clone || names.iter().any(|name| here.join(name).exists()) {
            return None;
        }
        let repository = job.github()?;
        Some(Self {
            github: GitHub::new(
                &repository.api_url,
                &repository.name,
                credentials::github().as_deref(),
            ),
            commit: job.commit.as_deref()?,
            is_privileged: job.pull_request().is_some_and(|pull| pull.privileged),
            folder: within(&workspace, &here)?,
            workspace,
        })
    }

    /// `given` is `--config`.
    async fn read(self, given: Option<&Path>, console: &Console) -> Result<Project> {
        let config = self.download_config(given).await?;
        console.notice(&match config.path.to_str() {
            Some("") => format!("Commit {} has no gpu-test.yml", self.commit),
            _ => format!("Read {} of commit {} from GitHub", config.path.display(), self.commit),
        });
        Ok(Project {
            paths: RepoPaths {
                settings: vec![config.path.clone()],
                out: None,
                workspace: Some(self.folder),
            },
            config,
            commit: if self.is_privileged { None } else { Some(self.commit.into()) },
            has_files: false,
        })
    }

    async fn download_config(&self, given: Option<&Path>) -> Result<ConfigFile> {
        let commit = self.commit;
        let failed = |what: &str, reason: String| {
            Failure::new(Fault::Infrastructure, format!("cannot read {what} of {commit}: {reason}"))
                .with_hint("give the job `contents: read`, or check the repository out first")
        };
        for name in ConfigFile::candidates(given) {
            let path = within(&self.workspace, &self.workspace.join(&self.folder).join(name))
                .ok_or_else(|| {
                    Failure::usage(format!("{} is not in the repository", name.display()))
                })?;
            let shown = with_slashes(path.components().collect::<PathBuf>());
            let found = self.github.file(commit, &shown).await;
            if let Some(bytes) = found.map_err(|reason| failed(&shown, reason))? {
                return Ok(ConfigFile { text: text_file::decode(&bytes, &path)?, path });
            }
        }
        // GitHub also answers "not found" for what the token may not see. A missing file means that
        // there is no configuration only if the folders around it can be seen.
        let has = async |folder: &str| {
            let found = self.github.has_folder(commit, folder).await;
            found.map_err(|reason| failed("the files", reason))
        };
        let folder = with_slashes(self.folder.components().collect::<PathBuf>());
        if !has("").await? {
            return Err(failed("the files", "GitHub answered 404 Not Found".into()));
        }
        let missing = match given {
            _ if !folder.is_empty() && !has(&folder).await? => format!("folder {folder}"),
            Some(name) => format!("file {}", self.folder.join(name).display()),
            None => return Ok(ConfigFile::default()),
        };
        let hint = "`config` starts from `working-directory`, and that from the repository's root";
        Err(Failure::usage(format!("commit {commit} has no {missing}")).with_hint(hint))
    }
}

/// `path` relative to `root`, or `None` if it is outside. Neither of them has to exist.
fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut inner = PathBuf::new();
    for part in path.strip_prefix(root).ok()?.components() {
        match part {
            Component::Normal(name) => inner.push(name),
            Component::CurDir => {}
            Component::ParentDir if inner.pop() => {}
            _ => return None,
        }
    }
    Some(inner)
}
