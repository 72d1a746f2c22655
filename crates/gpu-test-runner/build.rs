//! Copies the Python package's `.py` files to `OUT_DIR`, from where the crate embeds them.
//!
//! `include_dir!` has no filter, so it would embed any `__pycache__` in the source tree. It also
//! does not notice a new file.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use walkdir::WalkDir;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=python");
    let out_dir = env::var("OUT_DIR")?;
    // The copy of an earlier build may hold files that have since been deleted.
    let _ = fs::remove_dir_all(Path::new(&out_dir).join("python"));
    for entry in WalkDir::new("python") {
        let source = entry?.into_path();
        if let Some(folder) = source.parent()
            && source.extension() == Some("py".as_ref())
        {
            fs::create_dir_all(Path::new(&out_dir).join(folder))?;
            fs::copy(&source, Path::new(&out_dir).join(&source))?;
        }
    }
    Ok(())
}
