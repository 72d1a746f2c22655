//! Activation on Windows.
//!
//! The activation code that clients print for `cmd` differs between versions, and is not always a
//! script. So a client is asked only where the environment is, and we run its scripts.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gpu_test_process::Excerpt;

use super::{Answer, DEADLINE, before_scripts};
use crate::environment::Environment;
use crate::output::output_of;

/// The folders of an environment that go on `PATH`, in order.
pub(super) const PROGRAM_FOLDERS: &[&str] =
    &["", r"Library\mingw-w64\bin", r"Library\usr\bin", r"Library\bin", "Scripts", "bin"];

/// Lists the variables into the file that follows. `/U` writes UTF-16, whatever the code page.
const LIST: &str = r#""%GPU_TEST_CMD%" /D /U /C set >"#;

pub(super) fn shared_folders(environment: &Environment) -> impl Iterator<Item = &Path> {
    ["LOCALAPPDATA", "ProgramData"].into_iter().filter_map(|name| environment.path(name))
}

pub(super) async fn ask(
    client: &Path,
    target: &Path,
    environment: &Environment,
) -> Result<Answer, String> {
    if target.is_absolute() {
        return Ok(Answer::Unknown(String::new()));
    }
    let mut command = environment.command(client);
    command.args(["env", "list", "--json"]);
    let output = output_of(command, DEADLINE).await?;
    let Some(known) = prefixes(&output) else {
        return Ok(Answer::Unknown(output.to_str_lossy().into()));
    };
    let is_wanted = |prefix: &PathBuf| {
        let is_named = prefix.file_name().is_some_and(|name| name.eq_ignore_ascii_case(target));
        prefix.join("conda-meta").is_dir()
            && if target == "base" { prefix.join("condabin").is_dir() } else { is_named }
    };
    let Some(prefix) = known.into_iter().find(is_wanted) else {
        return Ok(Answer::Unknown(String::new()));
    };
    let mut active = before_scripts(&prefix, environment);
    active.set("CONDA_DEFAULT_ENV", target);
    run_scripts(&active).await.map(|(active, printed)| Answer::Active(active, printed))
}

/// Finds the list of prefixes in the output of `env list --json`, which may have warnings around
/// it.
fn prefixes(output: &[u8]) -> Option<Vec<PathBuf>> {
    #[derive(serde::Deserialize)]
    struct Listing {
        envs: Vec<PathBuf>,
    }
    output.find_iter("{").find_map(|start| {
        let mut values = serde_json::Deserializer::from_slice(&output[start..]).into_iter();
        values.next()?.ok().map(|listing: Listing| listing.envs)
    })
}

/// Returns the variables that the scripts of `$CONDA_PREFIX` leave, and what they printed.
pub(super) async fn run_scripts(
    environment: &Environment,
) -> Result<(Environment, String), String> {
    let unwritable = |error| format!("cannot write a temporary file: {error}");
    let folder = tempfile::TempDir::with_prefix("gpu-test-conda-").map_err(unwritable)?;
    let wrapper = folder.path().join("activate.cmd");
    let cmd = environment.path("ComSpec").unwrap_or(Path::new("cmd.exe"));
    let mut command = environment.command(cmd);
    let mut lines = vec!["@echo off".into(), format!(r#"{LIST} "%~dp0before""#)];
    // Pass paths in variables, since `cmd` reads a script in the machine's code page, not UTF-8.
    for (index, script) in scripts(environment).into_iter().enumerate() {
        command.env(format!("GPU_TEST_SCRIPT_{index}"), script);
        lines.push(format!(r#"call "%GPU_TEST_SCRIPT_{index}%""#));
    }
    lines.push(format!(r#"{LIST} "%~dp0after""#));
    fs::write(&wrapper, lines.join("\r\n") + "\r\n").map_err(unwritable)?;
    command.args(["/D", "/C", "call"]).arg(wrapper).env("GPU_TEST_CMD", cmd);
    let printed = Excerpt::of(output_of(command, DEADLINE).await?.to_str_lossy().trim(), 4000);

    let [Some(before), Some(after)] =
        ["before", "after"].map(|name| variables(&folder.path().join(name)))
    else {
        return Err(if printed.is_empty() { "a script ended its shell".into() } else { printed });
    };
    Ok((environment.with_changes(after.changes_since(&before)), printed))
}

fn scripts(environment: &Environment) -> Vec<PathBuf> {
    let folder = environment.path("CONDA_PREFIX").map(|dir| dir.join(r"etc\conda\activate.d"));
    let entries = folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    let mut scripts: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    scripts.retain(|script| script.extension().is_some_and(|ext| ext.eq_ignore_ascii_case("bat")));
    scripts.sort();
    scripts
}

fn variables(file: &Path) -> Option<Environment> {
    let bytes = fs::read(file).ok()?;
    let (text, _) = encoding_rs::UTF_16LE.decode_without_bom_handling(&bytes);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Some(pairs.filter(|(name, _)| !name.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conda::Conda;

    #[tokio::test]
    async fn an_environment_is_found_by_name_and_its_scripts_run() {
        let root = tempfile::TempDir::with_prefix("with space").unwrap();
        let prefix = root.path().join("torch");
        let client = root.path().join("conda.bat");
        let scripts = prefix.join(r"etc\conda\activate.d");
        fs::create_dir_all(&scripts).unwrap();
        fs::create_dir(prefix.join("conda-meta")).unwrap();
        fs::write(scripts.join("a.bat"), "set SEEN=%OLD%\r\nset OLD=\r\necho hello\r\n").unwrap();
        let listing = serde_json::json!({"envs": [prefix]});
        fs::write(&client, format!("@echo a warning\r\n@echo {listing}\r\n")).unwrap();

        let mut environment = Environment::inherited();
        environment.set("CONDA_EXE", client);
        environment.set("OLD", "größe 数");
        let printed = Conda::new("torch", &environment).activate(&mut environment).await.unwrap();
        assert_eq!(printed, "hello");
        assert_eq!(environment.get("SEEN").unwrap(), "größe 数");
        assert_eq!(environment.get("OLD"), None);
        assert!(environment.get("Path").unwrap().starts_with(&format!("{};", prefix.display())));
    }
}
