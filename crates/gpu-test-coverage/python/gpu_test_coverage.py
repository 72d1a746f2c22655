"""Writes coverage.py's reports as the JSON file argv[1] asks, and answers in the file argv[2]."""

from __future__ import annotations

import importlib
import io
import json
import os
import sys
import warnings
from typing import Any


class Reporter:
    """Makes several reports from one analysis of the source, which is most of their cost."""

    def __init__(self, coverage: Any, request: dict[str, Any]) -> None:
        self._coverage = coverage
        self._request = request
        self._analyses: dict[str, Any] = {}

    def run(self) -> dict[str, Any]:
        session = self._load()
        table = io.StringIO()
        total = session.report(file=table)
        precision = session.get_option("report:precision")
        least = session.get_option("report:fail_under")
        summary = {
            "total": total,
            "display": _display(total, precision),
            "fail_under": least or None,
            "too_low": self._coverage.results.should_fail_under(total, least, precision),
            "table": table.getvalue(),
            "changed": self._touched(session),
        }
        for kind, path in self._request["reports"]:
            # Only some formats heed `contexts`, so with it they cannot share anything.
            if session.get_option("report:contexts"):
                self._analyses.clear()
                session = self._load()
            # These describe branches from a syntax tree, which is too large to keep for every file.
            if kind in ("lcov", "html") and session.get_data().has_arcs():
                self._analyses.clear()
            self._write(session, kind, path)
        return summary

    def _load(self) -> Any:
        request = self._request
        session = self._coverage.Coverage(
            data_file=request["data_file"], config_file=request["rcfile"] or True
        )
        for name in ("include", "omit", "ignore_errors"):
            if request[name]:
                session.set_option(f"report:{name}", request[name])
        if request["fail_under"] is not None:
            session.set_option("report:fail_under", request["fail_under"])
        session.load()

        # Every report goes through this method, for just the files that it includes.
        analyze = session._analyze

        def analyze_once(file: Any, *args: Any, **kwargs: Any) -> Any:
            name = getattr(file, "filename", file)
            if name not in self._analyses:
                self._analyses[name] = analyze(file, *args, **kwargs)
            return self._analyses[name]

        session._analyze = analyze_once
        return session

    def _touched(self, session: Any) -> dict[str, Any]:
        included = {os.path.realpath(name): name for name in self._analyses}
        touched = {}
        for path, lines in self._request["changed"].items():
            name = included.get(os.path.realpath(path))
            if name is not None and not os.path.islink(path):
                analysis = self._analyses[name]
                first_lines = set(session._get_file_reporter(name).translate_lines(lines))
                touched[path] = {
                    "statements": len(first_lines.intersection(analysis.statements)),
                    "missed": sorted(first_lines.intersection(analysis.missing)),
                }
        return touched

    def _write(self, session: Any, kind: str, path: str) -> None:
        report = getattr(session, f"{kind}_report", None)
        if report is None:
            version = self._coverage.__version__
            raise self._coverage.CoverageException(f"version {version} cannot write {kind}")
        if kind == "html":
            report(directory=path)
            return
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        draft = f"{path}.part"
        report(outfile=draft)
        os.replace(draft, path)


def _display(total: float, precision: int) -> str:
    """As in coverage.py's table, only nothing is 0 and only everything is 100."""
    step = 10.0**-precision
    return f"{min(max(total, step), 100 - step) if 0 < total < 100 else total:.{precision}f}"


def answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        coverage = importlib.import_module("coverage")
    except ModuleNotFoundError as error:
        if error.name != "coverage":
            raise
        return {"not_installed": None}
    # A folder named `coverage` on the path imports too.
    if getattr(coverage, "version_info", (0,)) < (5,):
        return {"not_installed": None}

    # For the project's own plugins. It comes last, so that it shadows nothing.
    sys.path.append(os.getcwd())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            summary = Reporter(coverage, request).run()
        except (coverage.CoverageException, OSError) as error:
            is_missing = type(error).__name__ == "NoSource"
            return {"no_source" if is_missing else "refused": str(error)}
    own = (str(each.message) for each in caught if each.category.__name__ == "CoverageWarning")
    return {"summary": {**summary, "warnings": list(dict.fromkeys(own))}}


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        result = answer(json.load(file))
    with open(sys.argv[2], "w", encoding="utf-8", errors="replace") as file:
        json.dump(result, file, ensure_ascii=False)


if __name__ == "__main__":
    main()
