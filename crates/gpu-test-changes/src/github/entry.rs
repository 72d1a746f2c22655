//! A changed file, as GitHub's API lists it.

use serde::Deserialize;

use crate::answer::{File, Status};

#[derive(Deserialize)]
pub(super) struct Entry {
    filename: String,
    status: String,
    previous_filename: Option<String>,
    /// Absent for a binary file, a pure rename and the later files of a large diff.
    patch: Option<String>,
    /// `null` for a submodule. If the field is absent, this is an empty text.
    #[serde(default = "empty_url")]
    blob_url: Option<String>,
}

#[allow(clippy::unnecessary_wraps, reason = "serde needs the field's type")]
fn empty_url() -> Option<String> {
    Some(String::new())
}

impl Entry {
    /// GitHub gives no file's mode. Without a patch to go by, a name with no extension is taken for
    /// a submodule's: that mistake can only make a filter match more.
    fn is_submodule(&self) -> bool {
        let names_commit = |line: &str| {
            line.strip_prefix(['+', '-']).is_some_and(|text| text.starts_with("Subproject commit "))
        };
        let name = self.filename.rsplit('/').next().unwrap_or_default();
        match &self.patch {
            Some(patch) => patch.lines().any(names_commit),
            None => self.blob_url.is_none() || !name.contains('.'),
        }
    }
}

impl From<Entry> for File {
    fn from(entry: Entry) -> Self {
        let is_submodule = entry.is_submodule();
        let status = match (entry.status.as_str(), entry.previous_filename) {
            ("added" | "copied", _) => Status::Added,
            ("removed" | "deleted", _) => Status::Deleted,
            ("renamed", Some(from)) => Status::Renamed(from),
            _ => Status::Modified,
        };
        Self { path: entry.filename, status, is_submodule, is_link: false }
    }
}
