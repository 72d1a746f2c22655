//! One checkout, from its options to its last submodule.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_test_git::{Git, Token};
use tokio::sync::mpsc::UnboundedSender;

use crate::error::{At, Error};
use crate::repository::Repository;
use crate::{Event, Options, files, resolve, submodules, system, unsaved};

/// The result of a successful checkout.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedOut {
    /// The full id of the commit.
    pub commit: String,
    /// The work tree, as an absolute path without links.
    pub directory: PathBuf,
}

/// Checks out the commit that `options` name, and reports progress to `on_event`.
pub async fn checkout(
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<CheckedOut, Error> {
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let reporting = async {
        while let Some(event) = events.recv().await {
            on_event(event);
        }
    };
    tokio::join!(run(options, sender), reporting).0
}

async fn run(options: &Options, events: UnboundedSender<Event>) -> Result<CheckedOut, Error> {
    let (url, login) = Token::split_from(&options.url);
    let url = absolute(url)?;
    let directory = prepare(&options.directory, &url)?;

    let mut git = Git::new(&directory)
        .trust(&directory)
        .limits(options.limits)
        // Hooks and a file monitor would run programs that an earlier job configured.
        .config("core.hooksPath", system::NULL_DEVICE)
        .config("core.fsmonitor", "")
        .config("submodule.recurse", "false")
        // LFS files are fetched in a step of their own, which has limits and retries.
        .env("GIT_LFS_SKIP_SMUDGE", "1");
    let token = login.or_else(|| options.token.clone());
    if token.is_some() || !options.credential_helpers {
        git = git.token(token);
    }
    git.check_version().await?;
    if options.lfs {
        git.run(["lfs", "version"]).await.map_err(|_| Error::NoLfs)?;
    }

    let git_dir = directory.join(".git");
    let top = Repository { options, events, git, url, git_dir, submodule: None };
    if !options.force {
        let work = unsaved::find(&top).await?;
        if !work.is_empty() {
            return Err(Error::Unsaved { directory, work });
        }
    }
    top.announce();
    let commit = top.check_out(&resolve::target(&top).await?).await?;
    submodules::check_out_all(&top).await?;
    Ok(CheckedOut { commit, directory })
}

/// Validates `url`, and makes it absolute if it is a relative path: git runs in other directories.
fn absolute(url: String) -> Result<String, Error> {
    if url.is_empty() || url.starts_with('-') || url.contains(char::is_control) {
        let reason = format!("`{}` is not the URL or path of a repository", url.escape_debug());
        return Err(Error::Invalid { reason });
    }
    match files::local_path(&url) {
        Some(path) if path.is_relative() => {
            let path = dunce::canonicalize(path).or_else(|_| std::path::absolute(path)).at(path)?;
            Ok(path.to_string_lossy().into())
        }
        _ => Ok(url),
    }
}

/// Creates the directory, and refuses one that not even `force` should empty.
fn prepare(directory: &Path, url: &str) -> Result<PathBuf, Error> {
    let refuse = |why: String| {
        let reason = format!("cannot check out into `{}`: {why}", directory.display());
        Err(Error::Invalid { reason })
    };
    if directory.as_os_str().is_empty() || (directory.exists() && !directory.is_dir()) {
        return refuse("it is not a directory".into());
    }
    fs::create_dir_all(directory).at(directory)?;
    let real = dunce::canonicalize(directory).at(directory)?;
    let source = files::local_path(url).and_then(|path| dunce::canonicalize(path).ok());
    if source.is_some_and(|source| source.starts_with(&real)) {
        return refuse(format!("that would remove {url}, the repository to fetch from"));
    }
    if let Some(point) = system::mount_below(&real) {
        return refuse(format!("that would empty {}, which is mounted in it", point.display()));
    }
    Ok(real)
}
