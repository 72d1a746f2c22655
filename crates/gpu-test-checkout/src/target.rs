//! The ref or commit to check out, and the refspecs that fetch it.

const EVERYTHING: [&str; 2] = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"];

/// What to fetch and check out.
pub(crate) struct Target {
    /// The name as the user wrote it, for messages.
    pub(crate) label: String,
    pub(crate) kind: Kind,
    /// The commit to check out, even if the ref now points elsewhere.
    pub(crate) pinned: Option<String>,
    pub(crate) sha256: bool,
}

pub(crate) enum Kind {
    Branch {
        name: String,
        default: bool,
    },
    Tag(String),
    /// Any other ref, without its `refs/`.
    Other(String),
    Commit,
    /// An abbreviated commit id. Servers do not resolve these, so all history must be fetched.
    Abbreviation,
}

impl Target {
    pub(crate) fn commit(id: &str) -> Self {
        let pinned = Some(id.to_ascii_lowercase());
        Self { label: id.into(), kind: Kind::Commit, pinned, sha256: id.len() == 64 }
    }

    /// Creates a target that follows a ref. `any_id` is any id from the server, whose length shows
    /// the repository's hash function.
    pub(crate) fn named(label: &str, kind: Kind, any_id: &str) -> Self {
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

    /// The revision that names the commit once it has been fetched.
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

    /// The refspecs for a server that refuses requests for a commit by its id.
    pub(crate) fn refspecs_by_name(&self) -> Vec<String> {
        let other = self.kind.refs().filter(|_| matches!(self.kind, Kind::Other(_)));
        let other = other.map(|(theirs, ours)| format!("+{theirs}:{ours}"));
        EVERYTHING.map(String::from).into_iter().chain(other).collect()
    }
}

impl Kind {
    pub(crate) fn of(full: &str) -> Self {
        let rest = full.strip_prefix("refs/").unwrap_or(full);
        match rest.split_once('/') {
            Some(("heads", name)) => Self::Branch { name: name.into(), default: false },
            Some(("tags", name)) => Self::Tag(name.into()),
            _ => Self::Other(rest.into()),
        }
    }

    /// The ref's name on the server, and its name in the clone.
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
