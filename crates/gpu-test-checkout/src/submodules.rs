//! Finds submodules, and checks them out in parallel.
//!
//! `git submodule update` is not used. It finishes one level before it starts the next, fetches
//! commits that are not a branch's tip one at a time, and does not say which submodule stalled.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use futures_util::stream::{FuturesUnordered, StreamExt};
use gpu_test_git::{Git, Token};

use crate::repository::Repository;
use crate::target::Target;
use crate::{Error, Submodules, files};

const MAX_PARALLEL: usize = 16;

struct Submodule<'a> {
    repository: Repository<'a>,
    commit: String,
}

pub(crate) async fn check_out_all(top: &Repository<'_>) -> Result<(), Error> {
    let mut waiting = VecDeque::from(register(top).await?);
    let mut running = FuturesUnordered::new();
    loop {
        let room = waiting.len().min(MAX_PARALLEL - running.len());
        running.extend(waiting.drain(..room).map(check_out));
        match running.next().await {
            Some(nested) => waiting.extend(nested?),
            None => return Ok(()),
        }
    }
}

/// Checks out one submodule, and returns its own submodules.
async fn check_out(submodule: Submodule<'_>) -> Result<Vec<Submodule<'_>>, Error> {
    let Submodule { repository, commit } = submodule;
    let nested = async {
        repository.announce();
        repository.check_out(&Target::commit(&commit)).await?;
        register(&repository).await
    };
    nested.await.map_err(|source| Error::Submodule {
        path: repository.submodule.unwrap_or_default(),
        url: repository.url,
        source: Box::new(source),
    })
}

/// Registers the wanted submodules of `parent` in its config and returns them. Removes the git
/// directories of all others.
async fn register<'a>(parent: &Repository<'a>) -> Result<Vec<Submodule<'a>>, Error> {
    let modules = parent.git_dir.join("modules");
    let wanted = parent.options.submodules;
    if wanted == Submodules::None || (wanted == Submodules::Direct && parent.submodule.is_some()) {
        files::remove(&modules)?;
        return Ok(Vec::new());
    }
    let git = &parent.git;
    let mut commits = gitlinks(git).await?;
    let mut declared = Vec::new();
    if parent.work_tree().join(".gitmodules").is_file() {
        // If two sections name one path, git goes by the last.
        for (name, path) in settings(git, "--file=.gitmodules", "path").await?.into_iter().rev() {
            let path = PathBuf::from(path);
            declared.extend(commits.remove(&path).map(|commit| (name, path, commit)));
        }
        declared.reverse();
    }
    if let Some(path) = commits.keys().min() {
        let reason = format!("the submodule `{}` has no entry in .gitmodules", path.display());
        return Err(Error::Unsound { reason });
    }

    let mut found = Vec::new();
    if !declared.is_empty() {
        // `init` resolves relative URLs. `sync` updates the URLs in a config that was kept.
        let actions: &[&str] = if parent.options.force { &["init"] } else { &["init", "sync"] };
        for &action in actions {
            let paths = declared.iter().map(|(_, path, _)| path.as_os_str());
            let args = ["submodule", "--quiet", action, "--"].map(OsStr::new).into_iter();
            git.clone().env("GIT_LITERAL_PATHSPECS", "1").run(args.chain(paths)).await?;
        }
        let urls = HashMap::<_, _>::from_iter(settings(git, "--local", "url").await?);
        let modes = HashMap::<_, _>::from_iter(settings(git, "--local", "update").await?);
        for (name, path, commit) in &declared {
            let others = declared.iter().filter(|other| other.1 != *path).map(|other| &*other.0);
            check_paths(name, others, &parent.work_tree().join(path))?;
            if let Some(url) = urls.get(name)
                && modes.get(name).is_none_or(|mode| mode != "none")
            {
                let repository = child(parent, path, url, modules.join(name));
                found.push(Submodule { repository, commit: commit.clone() });
            }
        }
    }
    let kept: Vec<_> = found.iter().map(|module| module.repository.git_dir.clone()).collect();
    files::remove_all_but(&modules, &kept)?;
    Ok(found)
}

fn child<'a>(parent: &Repository<'a>, path: &Path, url: &str, git_dir: PathBuf) -> Repository<'a> {
    let (url, login) = Token::split_from(url);
    let mut git = parent.git.at(path);
    if login.is_some() {
        git = git.token(login);
    }
    git = git.rewrite_organization_url(&url);
    // This URL comes from the repository and not from the user. As in git itself, a remote
    // repository must not name a local path, or a transport that runs a command.
    let local = files::local_path(&parent.url).is_some() && files::local_path(&url).is_some();
    git = git.env("GIT_PROTOCOL_FROM_USER", if local { "1" } else { "0" });
    let submodule = Some(parent.submodule.as_deref().unwrap_or(Path::new("")).join(path));
    Repository { git, url, git_dir, submodule, ..parent.clone() }
}

/// Refuses a submodule whose name would lead out of its own folder in `.git/modules`, or whose work
/// tree is reached through a link.
fn check_paths<'a>(
    name: &str,
    mut others: impl Iterator<Item = &'a str>,
    work_tree: &Path,
) -> Result<(), Error> {
    let folder = Path::new(name);
    let plain =
        !name.is_empty() && folder.components().all(|part| matches!(part, Component::Normal(_)));
    let fault = if !plain || others.any(|other| folder.starts_with(other)) {
        "its name leads out of its own folder in .git/modules"
    } else if dunce::canonicalize(work_tree).ok().as_deref() != Some(work_tree) {
        "its path leads through a link"
    } else {
        return Ok(());
    };
    Err(Error::Unsound { reason: format!("refusing submodule `{name}`: {fault}") })
}

/// The commit that the index records for each submodule's path.
pub(crate) async fn gitlinks(git: &Git) -> Result<HashMap<PathBuf, String>, Error> {
    let listing = git.run(["ls-files", "--stage", "-z"]).await?;
    let entries = listing.split_str("\0").filter_map(|entry| {
        let (fields, path) = entry.strip_prefix(b"160000 ")?.split_once_str("\t")?;
        Some((path.to_path_lossy().into(), fields.split_str(" ").next()?.to_str_lossy().into()))
    });
    Ok(entries.collect())
}

/// Each submodule's name, with its value of `key`.
async fn settings(git: &Git, source: &str, key: &str) -> Result<Vec<(String, String)>, Error> {
    let pattern = format!(r"^submodule\..*\.{key}$");
    let listing = git.lookup(["config", "-z", source, "--get-regexp", &pattern]).await?;
    let entries = listing.iter().flat_map(|text| text.split('\0')).filter_map(|entry| {
        let (full, value) = entry.split_once('\n')?;
        Some((full.strip_prefix("submodule.")?.rsplit_once('.')?.0.into(), value.into()))
    });
    Ok(entries.collect())
}
