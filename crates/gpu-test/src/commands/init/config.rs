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
        Installer::Uv => lines.push("python: .venv".into()),
        Installer::Conda(conda) => lines.push(format!("conda: {}", unexpanded(&conda.name))),
    }
    if layout.has_src && packaging.manifest.is_none() {
        lines.push("prepend:\n  PYTHONPATH: $WORKSPACE/src".into());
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
        lines.push("# require: {gpus: 1}".into());
    }
    lines.push("\n# For one test. One that hangs is stopped, and the others go on.".into());
    lines.push("timeout: 10m\n\nsuites:\n  tests:".into());
    lines.push(match &layout.tests {
        Tests::Configured(file) => format!("    pytest:  # runs the `testpaths` of {file}"),
        Tests::Paths(paths) => {
            let words = shell_words::join(paths.iter().map(|path| operand(path)));
            format!("    pytest: {}", unexpanded(&words))
        }
        Tests::Missing => "    pytest:  # its arguments".into(),
    });
    lines.join("\n") + "\n"
}

fn with_uv(packaging: &Packaging) -> Vec<String> {
    let extra = packaging.extra.map(|name| format!(" --extra {name}")).unwrap_or_default();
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

    let package = packaging.extra.map_or(".".into(), |name| format!(".[{name}]"));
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
