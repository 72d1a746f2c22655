//! Repositories that belong to another user, as a workspace mounted into a container does.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;

use crate::ownership::{is_foreign, safe_directory, symlink};
use crate::parameters::{self, Parameters};
use crate::{Error, Git};

/// Returns the environment variables that make git trust `workspace` and its submodules only.
///
/// `inherited` looks up a variable in the environment that these will be added to, whose git
/// settings are kept. Git before 2.38 reads `safe.directory` from files only. If such a git refuses
/// the workspace, a config file is written under `scratch`, which must then exist for as long as
/// the variables are in use.
pub async fn trust_variables(
    workspace: &Path,
    scratch: &Path,
    inherited: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<(String, OsString)>, Error> {
    let failed_in = |directory: &Path| {
        let directory = directory.to_owned();
        move |source| Error::Io { directory, source }
    };
    let workspace = dunce::canonicalize(workspace).map_err(failed_in(workspace))?;
    let repositories = with_submodules(&workspace).await;
    let mut parameters = Parameters::after(inherited(parameters::VARIABLE));
    for repository in &repositories {
        parameters.set("safe.directory", safe_directory(repository));
    }
    let parameters = parameters.into_value();
    let mut variables = vec![(parameters::VARIABLE.to_owned(), parameters.clone())];

    let Some(foreign) = repositories.iter().find(|root| is_foreign(root)) else {
        return Ok(variables);
    };
    let git = Git::new(foreign).env(parameters::VARIABLE, parameters);
    if accepts(&git).await {
        return Ok(variables);
    }
    fs::create_dir_all(scratch).map_err(failed_in(scratch))?;
    let file = scratch.join("gitconfig");
    let system = inherited("GIT_CONFIG_SYSTEM");
    let system = system.map_or_else(|| "/etc/gitconfig".into(), PathBuf::from);
    write_config(&file, &system, &repositories).map_err(failed_in(scratch))?;
    if accepts(&git.env("GIT_CONFIG_SYSTEM", &file)).await {
        variables.push(("GIT_CONFIG_SYSTEM".into(), file.into()));
        return Ok(variables);
    }

    // Git before 2.32 has no `GIT_CONFIG_SYSTEM`. The only way left to give it a config file is to
    // point `XDG_CONFIG_HOME` at a copy.
    let home = || Path::new(&inherited("HOME").unwrap_or_default()).join(".config");
    let original = inherited("XDG_CONFIG_HOME").map_or_else(home, PathBuf::from);
    let mirror = scratch.join("config");
    if mirror != original {
        mirror_config_home(&original, &mirror, &repositories).map_err(failed_in(scratch))?;
    }
    variables.push(("XDG_CONFIG_HOME".into(), mirror.into()));
    Ok(variables)
}

async fn accepts(git: &Git) -> bool {
    git.run(["rev-parse", "--git-dir"]).await.is_ok()
}

/// Lists `workspace` and its submodules, including those not yet fetched: a set-up step may do so.
async fn with_submodules(workspace: &Path) -> Vec<PathBuf> {
    let mut found = vec![workspace.to_owned()];
    let mut next = 0;
    while let Some(parent) = found.get(next).cloned() {
        next += 1;
        if !parent.join(".gitmodules").is_file() {
            continue;
        }
        let query =
            ["config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
        let listing = Git::new(&parent).text(query).await.unwrap_or_default();
        for (_, path) in listing.split('\0').filter_map(|entry| entry.split_once('\n')) {
            let path = parent.join(path);
            let path = dunce::canonicalize(&path).unwrap_or(path);
            // `.gitmodules` comes from the repository, so it must not extend trust outside it.
            let plain = path.iter().all(|part| part != ".." && part != "*");
            if plain && path.starts_with(&parent) && !found.contains(&path) {
                found.push(path);
            }
        }
    }
    found
}

/// Writes a git config file that includes `include` and trusts `repositories`.
fn write_config(file: &Path, include: &Path, repositories: &[PathBuf]) -> io::Result<()> {
    let entry = |key: &str, path: &Path| {
        let value = path.as_os_str().as_encoded_bytes();
        let value = value.replace("\\", r"\\").replace("\"", "\\\"").replace("\n", r"\n");
        [key.as_bytes(), b" = \"", &value, b"\"\n"].concat()
    };
    let mut text = if include == file { Vec::new() } else { entry("[include]\npath", include) };
    text.extend(repositories.iter().flat_map(|path| entry("[safe]\ndirectory", path)));
    fs::write(file, text)
}

/// Fills `mirror` with links to everything in `original`, except for a `git/config` of our own.
/// Other programs keep their settings in the same folder, and must still find them.
fn mirror_config_home(original: &Path, mirror: &Path, trusted: &[PathBuf]) -> io::Result<()> {
    for (folder, ours) in [("", "git"), ("git", "config")] {
        fs::create_dir_all(mirror.join(folder))?;
        for entry in fs::read_dir(original.join(folder)).into_iter().flatten().flatten() {
            let link = mirror.join(folder).join(entry.file_name());
            if entry.file_name() != ours && !link.is_symlink() {
                symlink(entry.path(), link)?;
            }
        }
    }
    write_config(&mirror.join("git/config"), &original.join("git/config"), trusted)
}
