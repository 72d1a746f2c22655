//! The document that is put into Codecov's storage.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::{Value, json};

use crate::service::ServiceError;

pub(super) async fn of_coverage(
    reports: &[PathBuf],
    tracked: &[String],
) -> Result<String, ServiceError> {
    let document = json!({
        "report_fixes": {"format": "legacy", "value": {}},
        "network_files": tracked,
        "coverage_files": entries(reports).await?,
        "metadata": {},
    });
    Ok(document.to_string())
}

pub(super) async fn of_test_results(reports: &[PathBuf]) -> Result<String, ServiceError> {
    Ok(json!({"test_results_files": entries(reports).await?}).to_string())
}

async fn entries(reports: &[PathBuf]) -> Result<Vec<Value>, ServiceError> {
    let mut entries = Vec::new();
    for report in reports {
        // Compressing a large report takes seconds, and must not block other uploads or signals.
        let path = report.clone();
        let packed = tokio::task::spawn_blocking(move || pack(&path)).await;
        let packed = packed.unwrap_or_else(|panic| Err(io::Error::other(panic)));
        entries.push(json!({
            "filename": report.to_string_lossy(),
            "format": "base64+compressed",
            "data": packed.map_err(ServiceError::reading(report))?,
            "labels": "",
        }));
    }
    Ok(entries)
}

fn pack(path: &Path) -> io::Result<String> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    io::copy(&mut File::open(path)?, &mut encoder)?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?))
}
