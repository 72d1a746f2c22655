//! Finds out what a name such as `main` or `v1.0` refers to on the server.

use gpu_test_git::is_commit_id;

use crate::error::Error;
use crate::repository::Repository;
use crate::target::{Kind, Target};

/// Resolves the options to a target. Asks the server only if they do not say enough.
pub(crate) async fn target(repository: &Repository<'_>) -> Result<Target, Error> {
    let reference = &repository.options.reference;
    let commit = &repository.options.commit;
    if let Some(commit) = commit.as_ref().filter(|commit| !is_commit_id(commit)) {
        let reason = format!("`{}` is not the full id of a commit", commit.escape_debug());
        return Err(Error::Invalid { reason });
    }
    if let Some(name) = reference {
        let check = ["check-ref-format", &format!("refs/heads/{name}")];
        if name.starts_with('-') || repository.git.lookup(check).await?.is_none() {
            let reason = format!("`{}` is not a valid name for a ref", name.escape_debug());
            return Err(Error::Invalid { reason });
        }
    }
    match (reference.as_deref(), commit) {
        (Some(name), Some(id)) if name.starts_with("refs/") => {
            Ok(Target { kind: Kind::of(name), ..Target::commit(id) })
        }
        (Some(name), Some(id)) if !is_commit_id(name) => {
            Ok(Target { kind: look_up(repository, name).await?.kind, ..Target::commit(id) })
        }
        (_, Some(id)) => Ok(Target::commit(id)),
        (Some(id), None) if is_commit_id(id) => Ok(Target::commit(id)),
        (None | Some("HEAD"), None) => default_branch(repository).await,
        (Some(name), None) => look_up(repository, name).await,
    }
}

async fn default_branch(repository: &Repository<'_>) -> Result<Target, Error> {
    let listing = repository.list_refs(&["--symref"], &["HEAD"]).await?;
    let values = || listing.iter().filter(|(_, name)| name == "HEAD").map(|(value, _)| value);
    let Some(id) = values().find(|value| is_commit_id(value)) else {
        return Err(repository.unknown("HEAD"));
    };
    Ok(match values().find_map(|value| value.strip_prefix("ref: refs/heads/")) {
        Some(name) => Target::named(name, Kind::Branch { name: name.into(), default: true }, id),
        None => Target::commit(id),
    })
}

async fn look_up(repository: &Repository<'_>, name: &str) -> Result<Target, Error> {
    let candidates = match name.strip_prefix("refs/") {
        Some(_) => vec![name.to_owned()],
        None => ["heads/", "tags/", ""].map(|kind| format!("refs/{kind}{name}")).to_vec(),
    };
    let find = |listing: &[(String, String)]| {
        let listed = |wanted: &String| listing.iter().find(|(_, full)| full == wanted);
        let (id, full) = candidates.iter().find_map(listed)?;
        Some(Target::named(name, Kind::of(full), id))
    };
    // List branches and tags first: a busy repository has far more refs for pull requests.
    let listing = repository.list_refs(&["--heads", "--tags"], &[]).await?;
    let mut found = find(&listing);
    if found.is_none() && name.contains('/') {
        found = find(&repository.list_refs(&[], &[name]).await?);
    }
    let may_be_id = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    match (found, listing.first()) {
        (Some(target), _) => Ok(target),
        (None, Some((id, _))) if may_be_id => Ok(Target::named(name, Kind::Abbreviation, id)),
        (None, _) => Err(repository.unknown(name)),
    }
}
