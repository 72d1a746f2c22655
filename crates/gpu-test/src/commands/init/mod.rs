//! `gpu-test init`: writes a first configuration and workflow, and never replaces a file.

mod config;
mod layout;
mod packaging;
mod quoting;
mod repository;
mod workflow;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use self::layout::Layout;
use self::packaging::{Installer, Packaging};
use self::repository::Repository;
use crate::base::error::{Fault, OrFail, Result};
use crate::config::FILE_NAMES;
use crate::console::Console;
use crate::context::Context;

/// What was found out about the project in the current folder.
struct ProjectInfo {
    packaging: Packaging,
    layout: Layout,
    repository: Repository,
}

impl ProjectInfo {
    /// The evidence that the tests need a GPU, if there is any.
    fn gpu_sign(&self) -> Option<&'static str> {
        self.packaging.framework.or(self.layout.gpu_sign)
    }

    fn findings(&self) -> Vec<String> {
        let gpu = self.gpu_sign().map(|sign| format!("{sign}, so the job asks for a GPU runner"));
        let gpu = gpu.unwrap_or("no sign of GPU code, so the job runs on GitHub's runners".into());
        [self.packaging.findings(), self.layout.findings(), vec![gpu], self.repository.findings()]
            .concat()
    }
}

pub(super) async fn main((): (), Context { console, .. }: &Context) -> Result<()> {
    let here = crate::repository::workspace()?;
    let project = ProjectInfo {
        packaging: Packaging::read(&here)?,
        layout: Layout::read(),
        repository: Repository::read(&here).await?,
    };
    list("Found", &project.findings(), console);

    let workflow = project.repository.workflow_file();
    let is_new_config =
        write_new(&FILE_NAMES.map(PathBuf::from), &config::text(&project), console)?;
    let spellings = ["yml", "yaml"].map(|extension| workflow.with_extension(extension));
    let is_new_workflow = write_new(&spellings, &workflow::text(&project), console)?;

    let mut next = Vec::new();
    if is_new_config {
        next.push("see what would run: gpu-test run --dry-run".into());
        next.push(match &project.packaging.installer {
            Installer::Pip => "activate the environment that pip may install into".into(),
            Installer::Uv => "have uv on PATH".into(),
            Installer::Conda(conda) => format!("create the environment: {}", conda.update()),
        });
        next.push("run the tests: gpu-test run".into());
    }
    if is_new_workflow && project.gpu_sign().is_some() {
        next.push("give `runs-on` in the workflow the labels of your GPU runner".into());
    }
    if is_new_config || is_new_workflow {
        next.push("add gpu-test-results/ to .gitignore, and commit".into());
        list("Next", &next, console);
    }
    Ok(())
}

fn list(heading: &str, items: &[String], console: &Console) {
    console.notice(&format!("{heading}:"));
    for item in items {
        console.notice(&format!("  - {}", gpu_test_report::one_line(item, 300)));
    }
}

/// Writes `text` to the first of the file's two names, unless either exists. Returns whether it did.
fn write_new(spellings: &[PathBuf; 2], text: &str, console: &Console) -> Result<bool> {
    if let Some(taken) = spellings.iter().find(|path| path.symlink_metadata().is_ok()) {
        console.notice(&format!("Kept {}, which is there already", taken.display()));
        return Ok(false);
    }
    let path = &spellings[0];
    create(path, text)
        .or_fail_with(Fault::Infrastructure, format!("cannot write {}", path.display()))?;
    console.notice(&format!("Wrote {}", path.display()));
    Ok(true)
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let written = File::create_new(path)?.write_all(text.as_bytes());
    // A file that is half written must not stay, since the next `init` would keep it.
    written.inspect_err(|_| drop(fs::remove_file(path)))
}

/// Reads the start of a file that is only searched for hints, so that errors do not matter. A file that
/// is missing reads as empty.
fn skim(path: impl AsRef<Path>) -> String {
    const ENOUGH: u64 = 1 << 20;
    let mut bytes = Vec::new();
    if path.as_ref().is_file() {
        let _ = File::open(path).and_then(|file| file.take(ENOUGH).read_to_end(&mut bytes));
    }
    encoding_rs::UTF_8.decode(&bytes).0.into_owned()
}
