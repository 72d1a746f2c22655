//! The gpu-test.yml that suits a project.

use super::ProjectInfo;
use super::layout::Tests;
use super::packaging::{Installer, Packaging};
use super::quoting::{operand, unexpanded, yaml};

const PIP: &str = "python -m pip install";

pub(super) fn text(project: &ProjectInfo) -> String {
    let ProjectInfo { packaging, layout, .. } = project;
    let mut lines = vec!["# `gpu-test run --dry-run` shows what this runs.".to_owned()];
    match &packaging.installer {
        Installer::Pip => {}
        Installer::Uv => lines.push("python: .venv\nenv:\n  VIRTUAL_ENV: $WORKSPACE/.venv".into()),
        Installer::Conda(conda) => lines.push(format!("conda: {}", unexpanded(&conda.name))),
    }
    let mut prepended = String::new();
    if matches!(packaging.installer, Installer::Uv) {
        prepended += "\n  PATH: $WORKSPACE/.venv/bin";
    }
    if layout.has_src && packaging.manifest.is_none() {
        prepended += "\n  PYTHONPATH: $WORKSPACE/src";
    }
    if !prepended.is_empty() {
        lines.push(format!("prepend:{prepended}"));
    }
    let steps = match packaging.installer {
        Installer::Uv => with_uv(packaging),
        _ => with_pip(packaging),
    };
    lines.push("setup:".into());
    lines.extend(steps.iter().map(|step| format!("  - {}", yaml(step))));
    if project.gpu_sign().is_some() {
        lines
            .push("\n# Refuses a machine with no GPU, where GPU tests would skip and pass.".into());
        lines.push("require:\n  gpus: 1".into());
        if packaging.framework.is_some_and(|name| !name.ends_with("torch") && name != "triton") {
            lines.push("  torch-sees-gpus: false  # a CPU build of torch is fine here".into());
        }
    }
    lines.push("\n# \"Re-run failed jobs\" runs only the tests that have not passed.".into());
    lines.push("resume: true".into());
    lines.push(
        "\n# Keeps the reports and logs of each CI job, for `gpu-test run --only-failed DIR`."
            .into(),
    );
    lines.push("upload:\n  artifact:".into());
    lines.push("\n# For one test. One that hangs is stopped, and the others go on.".into());
    lines.push("timeout: 10m\n\nsuites:\n  tests:".into());
    lines.push(match &layout.tests {
        Tests::Configured { key, file } => format!("    pytest:  # goes by the `{key}` of {file}"),
        Tests::Paths(paths) => {
            let words = shell_words::join(paths.iter().map(|path| operand(path)));
            format!("    pytest: {}", unexpanded(&words))
        }
        Tests::Missing => "    pytest:  # its arguments".into(),
    });
    lines.join("\n") + "\n"
}

fn with_uv(packaging: &Packaging) -> Vec<String> {
    let extra: String = packaging.extras().flat_map(|name| [" --extra ", name]).collect();
    let group = packaging.group.map(|name| format!(" --group {name}")).unwrap_or_default();
    // Without `--inexact`, uv removes what the user has installed by hand. The second step changes nothing
    // if uv.lock has pytest already.
    vec![
        format!("uv sync --frozen --inexact{extra}{group}"),
        "uv pip install --python .venv pytest".into(),
    ]
}

fn with_pip(packaging: &Packaging) -> Vec<String> {
    let mut steps = Vec::new();
    let mut words: Vec<_> = packaging.requirements.iter().flat_map(|file| ["-r", file]).collect();
    if let Some(group) = packaging.group {
        // pip 25.1 is the first that has `--group`.
        steps.push(format!("{PIP} 'pip>=25.1'"));
        words.extend(["--group", group]);
    }
    words.extend(packaging.loose.iter().map(String::as_str));
    words.push("pytest");

    let extras = packaging.extras().collect::<Vec<_>>().join(",");
    let package = if extras.is_empty() { ".".into() } else { format!(".[{extras}]") };
    if packaging.builds_with_torch {
        words.extend(["setuptools", "wheel", "torch"]);
        steps.push(format!("{PIP} {}", shell_words::join(words)));
        words = vec!["--no-build-isolation"];
    }
    if packaging.manifest.is_some() {
        words.extend(["-e", &package]);
    }
    steps.push(format!("{PIP} {}", shell_words::join(words)));
    steps
}
