"""Writes and reads coverage data with the coverage.py of the interpreter under test."""

import json
import subprocess

WRITE = """
import coverage, json, sys
for name, fragment in json.load(sys.stdin).items():
    data = coverage.CoverageData(name)
    for context, files in fragment["contexts"].items():
        data.set_context(context)
        if fragment.get("branch"):
            data.add_arcs({path: [tuple(arc) for arc in arcs] for path, arcs in files.items()})
        else:
            data.add_lines(files)
    data.add_file_tracers(fragment.get("tracers", {}))
    for path in fragment.get("never_run", []):
        data.touch_file(path)
"""

READ = """
import coverage, json, re, sys
def read(name):
    data = coverage.CoverageData(name)
    data.read()
    files = {path: {"tracer": data.file_tracer(path), "ran": {}} for path in data.measured_files()}
    contexts = sorted(data.measured_contexts())
    for context in contexts:
        data.set_query_context(context)
        for path, file in files.items():
            ran = data.arcs(path) if data.has_arcs() else data.lines(path)
            if ran:
                file["ran"][context] = sorted(ran)
    return {"branch": data.has_arcs(), "contexts": contexts, "files": files}
json.dump([read(name) for name in sys.argv[1:]], sys.stdout)
"""


def python(project, *args, stdin=None, check=True):
    options = {"cwd": project.root, "env": project.env, "input": stdin, "text": True}
    return subprocess.run([project.python, *args], stdout=subprocess.PIPE, check=check, **options)


def coverage(project, *args, check=True):
    return python(project, "-m", "coverage", *args, check=check)


def write(project, fragments):
    """Writes data files. Each fragment has `contexts`, and may have `branch`, `tracers` and `never_run`."""
    python(project, "-c", WRITE, stdin=json.dumps(fragments))


def lines(path, *numbers):
    """A fragment in which these lines of one file ran."""
    return {"contexts": {"": {str(path): numbers}}}


def read(project, *names):
    return json.loads(python(project, "-c", READ, *names).stdout)


def ran(project, name=".coverage"):
    """What ran in the default context, by path from the project's root."""
    files = read(project, name)[0]["files"].items()
    return {path.removeprefix(f"{project.root}/"): file["ran"].get("") for path, file in files}


def data_files(project):
    return sorted(path.name for path in project.root.glob(".coverage.*"))
