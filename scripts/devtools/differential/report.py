"""Describes the differences that were found, for a person who has to mend them."""

from __future__ import annotations

import shlex
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from devtools.differential import trial
from devtools.differential.record import printable
from devtools.differential.rig import log


@dataclass
class Finding:
    seed: int
    run: trial.Run


def grouped(findings: list[Finding]) -> dict[str, list[Finding]]:
    """Groups by the kinds of difference, with the largest group first."""
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        kinds = dict.fromkeys(difference.kind for difference in finding.run.differences)
        groups.setdefault("; ".join(kinds), []).append(finding)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def details(finding: Finding, programs: trial.Programs) -> str:
    run = finding.run
    repeat = ["scripts/differential", "--seed", str(finding.seed), "--mode", run.mode.name]
    repeat += ["--binary", programs.binary, "--python", programs.python]
    lines = [f"seed {finding.seed}, mode {run.mode.name}"]
    lines += [f"  {each.kind}: {each.subject}".removesuffix(": ") for each in run.differences]
    for name, text in run.files.items():
        lines += [f"  file {printable(name)}", indent(text.rstrip(), "    | ", lambda _: True)]
    lines += [f"  command {shlex.join(command)}" for command in run.commands]
    return "\n".join([*lines, f"  repeat  {shlex.join(repeat)}", ""])


def keep(finding: Finding, programs: trial.Programs, folder: Path) -> None:
    """Saves the project, with a `run.sh` that runs it as it was run here."""
    root = folder / f"{finding.seed}-{finding.run.mode.name}"
    shutil.rmtree(root, ignore_errors=True)
    script = ['cd "$(dirname "$0")"', f"rm -f {log.NAME} {log.STATE}/tried-*"]
    script += [f"export {name}={shlex.quote(value)}" for name, value in trial.VARIABLES.items()]
    script += map(shlex.join, finding.run.commands)
    extras = {"run.sh": "\n".join(script) + "\n", "DIFFERENCE": details(finding, programs)}
    trial.write(finding.run.files | extras, root)


def summary(runs: dict[int, list[trial.Run]], groups: dict[str, list[Finding]]) -> str:
    lines = []
    for kinds, findings in groups.items():
        lines.append(f"{len(findings)} with: {kinds}")
        for mode, count in Counter(finding.run.mode.name for finding in findings).items():
            seeds = [str(each.seed) for each in findings if each.run.mode.name == mode]
            more = f" and {count - 10} more" if count > 10 else ""
            lines.append(f"    {mode}: seed {', '.join(seeds[:10])}{more}")
    every = [run for each in runs.values() for run in each]
    green = sum(run.is_green for run in every)
    differing = sum(map(len, groups.values()))
    lines.append(f"runs: {len(every)} ({green} green), projects: {len(runs)}, differ: {differing}")
    return "\n".join(lines)
