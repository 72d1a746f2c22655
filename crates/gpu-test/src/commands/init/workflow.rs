//! The GitHub workflow that suits a project.

use super::ProjectInfo;
use super::packaging::Installer;
use super::quoting::{branch_filter, unevaluated};

const ACTION: &str = "org/gpu-test-action@v1";

const ON_A_GPU: &str = "\
    # The labels of your GPU runner. In a public repository, have forks' runs wait for approval.
    runs-on: [self-hosted, linux]";

const VENV: &str = r#"      # It sees the runner's packages, such as its torch, and leaves them as they are.
      - name: Make a virtual environment
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
"#;

pub(super) fn text(project: &ProjectInfo) -> String {
    let repository = &project.repository;
    let subfolder = repository.subfolder();
    let name =
        subfolder.as_ref().map_or("GPU tests".into(), |folder| format!("GPU tests of {folder}"));
    let name = unevaluated(&name);
    let branch = branch_filter(&repository.default_branch);
    let runs_on = if project.gpu_sign().is_some() { ON_A_GPU } else { "runs-on: ubuntu-latest" };
    let checkout = with([
        ("submodules", if repository.has_submodules { Some("recursive".into()) } else { None }),
        ("lfs", if repository.has_lfs { Some("true".into()) } else { None }),
    ]);
    let (tools, script) = match &project.packaging.installer {
        Installer::Pip => (VENV, None),
        Installer::Uv => ("      - uses: astral-sh/setup-uv@v6\n", None),
        Installer::Conda(conda) => ("", Some(unevaluated(&conda.update()))),
    };
    let folder = subfolder.as_deref().map(unevaluated);
    let deadline = Some("--deadline 55m  # leaves time for the reports".into());
    let inputs =
        with([("working-directory", folder), ("setup-script", script), ("args", deadline)]);
    format!(
        "\
name: {name}

on:
  pull_request:
  push:
    branches:
      - {branch}

permissions:
  contents: read

concurrency:
  group: ${{{{ github.workflow }}}}-${{{{ github.ref }}}}
  cancel-in-progress: ${{{{ github.event_name == 'pull_request' }}}}

jobs:
  test:
    {runs_on}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
{checkout}{tools}      - uses: {ACTION}
{inputs}"
    )
}

/// A step's `with:` block for the inputs that have a value, or nothing if none has.
fn with<const N: usize>(inputs: [(&str, Option<String>); N]) -> String {
    let line = |(name, value): (_, Option<_>)| Some(format!("          {name}: {}\n", value?));
    let lines: String = inputs.into_iter().filter_map(line).collect();
    if lines.is_empty() { lines } else { format!("        with:\n{lines}") }
}
