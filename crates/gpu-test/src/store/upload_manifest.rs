//! `required-uploads.json`, in which a part of a run names the required uploads that it leaves to
//! `merge`. That job may lack the configuration, and would not know of them otherwise.

use std::path::Path;
use std::{fs, io};

use gpu_test_report::Results;
use serde::{Deserialize, Serialize};

use super::ResultsFolder;
use crate::base::error::{Fault, OrFail, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct UploadManifest {
    /// When the part began. A file that an earlier run left in the folder has another time.
    started: Option<f64>,
    services: Vec<String>,
}

impl UploadManifest {
    pub(crate) const FILE_NAME: &str = "required-uploads.json";

    pub(crate) fn write(services: Vec<String>, part: &Results, out: &ResultsFolder) -> Result<()> {
        let manifest = Self { started: part.started, services };
        out.claim([Self::FILE_NAME])?;
        let path = out.path().join(Self::FILE_NAME);
        gpu_test_files::write(&path, |file| Ok(serde_json::to_writer(file, &manifest)?))
            .or_fail_with(Fault::Infrastructure, format!("cannot write {}", path.display()))
    }

    /// The services that the part in `folder` names, if it is one of the parts of `merged`.
    pub(crate) fn read(folder: &Path, merged: &Results) -> Result<Vec<String>> {
        let path = folder.join(Self::FILE_NAME);
        let cannot_read = format!("cannot read {}", path.display());
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            outcome => outcome.or_fail_with(Fault::Infrastructure, &cannot_read)?,
        };
        let Self { started, services } =
            serde_json::from_slice(&bytes).or_fail_with(Fault::Infrastructure, &cannot_read)?;
        let mut starts = merged.parts.iter().filter_map(|part| part.started.zip(started));
        let is_current = starts.any(|(of_part, own)| (of_part - own).abs() < 0.002);
        Ok(if is_current { services } else { Vec::new() })
    }
}
