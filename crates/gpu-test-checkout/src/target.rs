//! What a name such as `main` or `v1.0` stands for, and the refspecs that fetch it.

use crate::Error;
use crate::repository::Repository;

const EVERYTHING: [&str; 2] = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"];

/// What to fetch and check out.
pub(crate) struct Target {
    /// As the user wrote it.
    pub(crate) label: String,
    kind: Kind,
    /// The commit to take, wherever the ref points now.
    pinned: Option<String>,
    pub(crate) sha256: bool,
}

enum Kind {
    Branch {
        name: String,
        default: bool,
    },
    Tag(String),
    /// Any other ref, without its `refs/`.
    Other(String),
    Commit,
    /// The start of a commit's id. No server looks those up.
    Abbreviation,
}

impl Target {
    pub(crate) fn commit(id: &str) -> Self {
        let pinned = Some(id.to_ascii_lowercase());
        Self { label: id.into(), kind: Kind::Commit, pinned, sha256: id.len() == 64 }
    }

    /// Asks the server only if the options leave something open.
    pub(crate) async fn resolve(repository: &Repository<'_>) -> Result<Self, Error> {
        let (reference, commit) = (&repository.options.reference, &repository.options.commit);
        if let Some(commit) = commit.as_ref().filter(|commit| !is_full_id(commit)) {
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
                Ok(Self { kind: Kind::of(name), ..Self::commit(id) })
            }
            (Some(name), Some(id)) if !is_full_id(name) => {
                Ok(Self { kind: Self::look_up(repository, name).await?.kind, ..Self::commit(id) })
            }
            (_, Some(id)) => Ok(Self::commit(id)),
            (Some(id), None) if is_full_id(id) => Ok(Self::commit(id)),
            (None | Some("HEAD"), None) => Self::default_branch(repository).await,
            (Some(name), None) => Self::look_up(repository, name).await,
        }
    }

    async fn default_branch(repository: &Repository<'_>) -> Result<Self, Error> {
        let listing = repository.list_refs(&["--symref"], &["HEAD"]).await?;
        let values = || listing.iter().filter(|(_, name)| name == "HEAD").map(|(value, _)| value);
        let Some(id) = values().find(|value| is_full_id(value)) else {
            return Err(repository.unknown("HEAD"));
        };
        Ok(match values().find_map(|value| value.strip_prefix("ref: refs/heads/")) {
            Some(name) => Self::named(name, Kind::Branch { name: name.into(), default: true }, id),
            None => Self::commit(id),
        })
    }

    async fn look_up(repository: &Repository<'_>, name: &str) -> Result<Self, Error> {
        let candidates = match name.strip_prefix("refs/") {
            Some(_) => vec![name.to_owned()],
            None => ["heads/", "tags/", ""].map(|kind| format!("refs/{kind}{name}")).to_vec(),
        };
        let find = |listing: &[(String, String)]| {
            let (id, full) =
                candidates.iter().find_map(|it| listing.iter().find(|(_, full)| full == it))?;
            Some(Self::named(name, Kind::of(full), id))
        };
        // A busy repository has far more refs for pull requests than for branches and tags.
        let listing = repository.list_refs(&["--heads", "--tags"], &[]).await?;
        let mut found = find(&listing);
        if found.is_none() && name.contains('/') {
            found = find(&repository.list_refs(&[], &[name]).await?);
        }
        match (found, listing.first()) {
            (Some(target), _) => Ok(target),
            (None, Some((id, _))) if name.len() >= 7 && is_hex(name) => {
                Ok(Self::named(name, Kind::Abbreviation, id))
            }
            (None, _) => Err(repository.unknown(name)),
        }
    }

    fn named(label: &str, kind: Kind, any_id: &str) -> Self {
        Self { label: label.into(), kind, pinned: None, sha256: any_id.len() == 64 }
    }

    pub(crate) fn branch(&self) -> Option<&str> {
        if let Kind::Branch { name, .. } = &self.kind { Some(name) } else { None }
    }

    pub(crate) fn is_default_branch(&self) -> bool {
        matches!(self.kind, Kind::Branch { default: true, .. })
    }

    pub(crate) fn needs_all_history(&self) -> bool {
        matches!(self.kind, Kind::Abbreviation)
    }

    /// What names the commit once it has been fetched.
    pub(crate) fn revision(&self) -> String {
        let named = || self.kind.refs().map(|(_, ours)| ours);
        self.pinned.clone().or_else(named).unwrap_or_else(|| self.label.clone())
    }

    /// The refspecs for this target alone, or with every branch and tag.
    pub(crate) fn refspecs(&self, everything: bool) -> Vec<String> {
        let mut specs = if everything { EVERYTHING.map(String::from).to_vec() } else { Vec::new() };
        let covered = everything && matches!(self.kind, Kind::Branch { .. } | Kind::Tag(_));
        match (self.kind.refs().filter(|_| !covered), &self.pinned) {
            // A tag is fetched by name, or an annotated one would lose its annotation.
            (Some((_, ours)), Some(id)) if !matches!(self.kind, Kind::Tag(_)) => {
                specs.push(format!("+{id}:{ours}"));
            }
            (refs, id) => {
                specs.extend(refs.map(|(theirs, ours)| format!("+{theirs}:{ours}")));
                specs.extend(id.clone());
            }
        }
        specs
    }

    /// The refspecs for a server that hands out nothing by id.
    pub(crate) fn refspecs_by_name(&self) -> Vec<String> {
        let other = self.kind.refs().filter(|_| matches!(self.kind, Kind::Other(_)));
        let other = other.map(|(theirs, ours)| format!("+{theirs}:{ours}"));
        EVERYTHING.map(String::from).into_iter().chain(other).collect()
    }
}

impl Kind {
    fn of(full: &str) -> Self {
        let rest = full.strip_prefix("refs/").unwrap_or(full);
        match rest.split_once('/') {
            Some(("heads", name)) => Self::Branch { name: name.into(), default: false },
            Some(("tags", name)) => Self::Tag(name.into()),
            _ => Self::Other(rest.into()),
        }
    }

    /// The ref's name on the server, and here.
    fn refs(&self) -> Option<(String, String)> {
        match self {
            Self::Branch { name, .. } => {
                Some((format!("refs/heads/{name}"), format!("refs/remotes/origin/{name}")))
            }
            Self::Tag(name) => Some((format!("refs/tags/{name}"), format!("refs/tags/{name}"))),
            Self::Other(rest) => Some((format!("refs/{rest}"), format!("refs/remotes/{rest}"))),
            Self::Commit | Self::Abbreviation => None,
        }
    }
}

pub(crate) fn is_full_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && is_hex(text)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
