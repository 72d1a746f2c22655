//! Listing and downloading artifacts, from a server on a loopback port.

use std::fs;
use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::net::TcpListener;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use gpu_test_upload::Error;
use gpu_test_upload::artifact::{Artifact, Artifacts};
use serde_json::{Value, json};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// A run with these artifacts. Only the one of job `newest` can be downloaded, and it is `archive`.
fn service(listed: Value, archive: Vec<u8>) -> Fallible<Artifacts> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let signed = json!({"signed_url": format!("{url}/blob?sig=secret")});
    let serve = move || -> Fallible {
        loop {
            let mut stream = BufReader::new(listener.accept()?.0);
            let lines = stream.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = String::new();
            stream.by_ref().take(length.unwrap_or("0").parse()?).read_to_string(&mut body)?;
            let reply = match &head[0] {
                line if line.contains("/ListArtifacts") => {
                    json!({"artifacts": listed}).to_string().into()
                }
                line if line.starts_with("GET /blob") => archive.clone(),
                _ if body.contains("newest") => signed.to_string().into(),
                _ => b"{}".to_vec(),
            };
            let head = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", reply.len());
            stream.get_mut().write_all(&[head.into_bytes(), reply].concat())?;
        }
    };
    std::thread::spawn(move || drop(serve()));
    let claims = BASE64_URL_SAFE_NO_PAD.encode(r#"{"scp": "Actions.Results:run:merge"}"#);
    Ok(Artifacts::detect(|name| match name {
        "ACTIONS_RUNTIME_TOKEN" => Some(format!("header.{claims}.signature")),
        "ACTIONS_RESULTS_URL" => Some(url.clone()),
        _ => None,
    })?)
}

fn listed(name: &str, job: &str, id: &str) -> Value {
    json!({"name": name, "database_id": id, "workflow_run_backend_id": "run", "workflow_job_run_backend_id": job})
}

fn zip_of(names: &[&str]) -> Fallible<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for name in names {
        if let Some((name, original)) = name.split_once(" -> ") {
            zip.add_symlink(name, original, SimpleFileOptions::default())?;
        } else {
            zip.start_file(name, SimpleFileOptions::default())?;
            zip.write_all(b"content")?;
        }
    }
    Ok(zip.finish()?.into_inner())
}

async fn download(listed: Value, archive: Vec<u8>, folder: &Path) -> Fallible<Result<(), Error>> {
    let service = service(json!([listed]), archive)?;
    Ok(service.download(&service.list().await?[0], folder).await)
}

#[tokio::test]
async fn a_job_that_was_run_again_is_represented_by_its_newest_artifact() -> Fallible {
    let in_camel_case = json!({"name": "qa", "databaseId": 3, "workflowRunBackendId": "run", "workflowJobRunBackendId": "qa"});
    let mut old = listed("unit", "old", "10");
    old["created_at"] = "2026-01-01T10:00:00Z".into();
    let mut newest = listed("unit", "newest", "9");
    newest["createdAt"] = "2026-01-01T10:00:00.5Z".into();
    let all = json!([old, in_camel_case, newest]);
    let service = service(all, zip_of(&["logs/unit.log", ".coverage"])?)?;
    let folder = tempfile::tempdir()?;

    let artifacts = service.list().await?;
    service.download(&artifacts[1], &folder.path().join("new/unit")).await?;

    assert_eq!(artifacts.iter().map(Artifact::name).collect::<Vec<_>>(), ["qa", "unit"]);
    assert_eq!(fs::read(folder.path().join("new/unit/logs/unit.log"))?, b"content");
    assert!(folder.path().join("new/unit/.coverage").is_file());
    assert_eq!(service.list_all().await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn an_archive_that_reaches_outside_its_folder_leaves_nothing() -> Fallible {
    let folder = tempfile::tempdir()?;
    let outside = folder.path().display();
    let absolute = format!("{outside}/file");
    let link = format!("link -> {outside}");
    for names in [["first", "../../file"], ["first", &absolute], [&link, "link/file"]] {
        let target = folder.path().join("target");
        let outcome = download(listed("unit", "newest", "1"), zip_of(&names)?, &target).await?;
        assert!(matches!(outcome, Err(Error::Archive(_))), "{names:?}: {outcome:?}");
        assert_eq!(fs::read_dir(&folder)?.count(), 0, "{names:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_archive_is_checked_against_its_digest() -> Fallible {
    let folder = tempfile::tempdir()?;
    let empty_zip = zip_of(&[])?;
    let mut artifact = listed("unit", "newest", "1");
    artifact["digest"] =
        "sha256:8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85".into();

    download(artifact.clone(), empty_zip, folder.path()).await??;
    let outcome = download(artifact, zip_of(&["other"])?, folder.path()).await?;

    assert!(matches!(outcome, Err(Error::Archive(_))), "{outcome:?}");
    Ok(())
}
