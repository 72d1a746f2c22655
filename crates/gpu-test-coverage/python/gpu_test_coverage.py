"""Writes coverage.py's reports: `python gpu_test_coverage.py REQUEST_FILE ANSWER_FILE`.

Both files hold JSON, whose form `src/report.rs` defines.
"""

from __future__ import annotations

import importlib
import io
import json
import os
import re
import sys
import warnings
from typing import Any

_MAX_FILES_NAMED = 10


class UnreadableSource(Exception):
    """Some files that belong in the total are missing or cannot be parsed."""

    def __init__(self, errors: list[Exception]) -> None:
        lines = [str(error).strip() for error in errors[:_MAX_FILES_NAMED]]
        if len(errors) > len(lines):
            lines.append(f"and {len(errors) - len(lines)} more")
        super().__init__("\n".join(lines))
        self.is_missing = any(map(_is_missing, errors))


class Reporter:
    """Makes several reports from one analysis of the source, which is most of their cost."""

    def __init__(self, coverage: Any, request: dict[str, Any]) -> None:
        self._coverage = coverage
        self._request = request
        self._analyses: dict[str, Any] = {}
        self._errors: list[Exception] = []
        self._may_be_absent = set(map(os.path.realpath, request["may_be_absent"] or ()))

    def run(self) -> dict[str, Any]:
        """Writes each requested report, and returns a summary with the total."""
        session = self._load()
        table = io.StringIO()
        try:
            total = session.report(file=table)
        finally:
            # With no file left, coverage.py says only that there is no data.
            if self._errors:
                raise UnreadableSource(self._errors)
        precision = session.get_option("report:precision")
        threshold = session.get_option("report:fail_under")
        summary = {
            "total": total,
            "display": _format_percent(total, precision),
            "fail_under": threshold or None,
            "too_low": self._coverage.results.should_fail_under(total, threshold, precision),
            "table": table.getvalue(),
            "changed": self._changed_lines(session),
            "unmeasured": self._unmeasured_changes(session),
        }
        for kind, path in self._request["reports"]:
            # Only some formats honour `contexts`, so with that option no analysis can be shared.
            if session.get_option("report:contexts"):
                self._analyses.clear()
                session = self._load()
            # These formats describe branches from each file's syntax tree. A cached analysis would
            # keep that tree, and the trees of all files together take too much memory.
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
        for name in ("fail_under", "precision"):
            if request[name] is not None:
                session.set_option(f"report:{name}", request[name])
        # coverage.py would stop at the first error, even in a file that may be absent.
        ignores_errors = session.get_option("report:ignore_errors")
        session.set_option("report:ignore_errors", True)
        session.load()

        # Every report calls this private method once for each file that the report includes.
        analyze = session._analyze

        def analyze_once(file: Any, *args: Any, **kwargs: Any) -> Any:
            name = getattr(file, "filename", file)
            if name not in self._analyses:
                try:
                    self._analyses[name] = analyze(file, *args, **kwargs)
                except Exception as error:
                    if not self._may_leave_out(session, name, error, ignores_errors):
                        self._errors.append(error)
                    raise
            return self._analyses[name]

        session._analyze = analyze_once
        return session

    def _is_too_old(self) -> bool:
        """Whether the measured code may have syntax that this Python does not know."""
        versions = (map(int, re.findall(r"\d+", it)[:2]) for it in self._request["measured_by"])
        return any(sys.version_info[:2] < tuple(version) for version in versions)

    def _may_leave_out(
        self, session: Any, name: str, error: Exception, ignores_errors: bool
    ) -> bool:
        if _is_missing(error) and self._request["may_be_absent"] is not None:
            return os.path.realpath(name) in self._may_be_absent
        if type(error).__name__ == "NotPython":
            # A template engine compiles its templates to code that has their file names.
            is_python = session._get_file_reporter(name).should_be_python()
            return not is_python or (ignores_errors and not self._is_too_old())
        return ignores_errors

    def _changed_lines(self, session: Any) -> dict[str, Any]:
        """For each changed file, counts the changed statements and lists those that never ran."""
        included = {os.path.realpath(name): name for name in self._analyses}
        changed = {}
        for path, lines in self._request["changed"].items():
            name = included.get(os.path.realpath(path))
            if name is not None and not os.path.islink(path):
                analysis = self._analyses[name]
                first_lines = set(session._get_file_reporter(name).translate_lines(lines))
                changed[path] = {
                    "statements": len(first_lines.intersection(analysis.statements)),
                    "missed": sorted(first_lines.intersection(analysis.missing)),
                }
        return changed

    def _unmeasured_changes(self, session: Any) -> list[str]:
        """The files with changed statements that the data does not know, and no `omit` names."""
        files = self._coverage.files
        matcher = getattr(files, "GlobMatcher", None) or files.FnmatchMatcher
        omit = [*(session.config.run_omit or ()), *(session.config.report_omit or ())]
        omitted = matcher(files.prep_patterns(omit))
        measured = set(map(os.path.realpath, session.get_data().measured_files()))
        return [
            path
            for path, lines in self._request["changed"].items()
            if os.path.realpath(path) not in measured
            and not (omit and omitted.match(os.path.realpath(path)))
            and self._has_statements(session, path, lines)
        ]

    def _has_statements(self, session: Any, path: str, lines: list[int]) -> bool:
        try:
            reporter = session._get_file_reporter(path)
            return not reporter.lines().isdisjoint(reporter.translate_lines(lines))
        except Exception:
            return True

    def _write(self, session: Any, kind: str, path: str) -> None:
        report = getattr(session, f"{kind}_report", None)
        if report is None:
            version = self._coverage.__version__
            raise self._coverage.CoverageException(f"version {version} cannot write {kind}")
        if kind == "html":
            report(directory=path)
        else:
            report(outfile=path)


def _is_missing(error: Exception) -> bool:
    return type(error).__name__ == "NoSource"


def _format_percent(total: float, precision: int) -> str:
    """Formats a percentage as coverage.py does: rounding never turns it into 0 or 100."""
    step = 10.0**-precision
    return f"{min(max(total, step), 100 - step) if 0 < total < 100 else total:.{precision}f}"


def answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        coverage = importlib.import_module("coverage")
    except ModuleNotFoundError as error:
        if error.name != "coverage":
            raise
        return {"not_installed": None}
    # Any folder named `coverage` on the path can be imported, and has no `version_info`.
    if getattr(coverage, "version_info", (0,)) < (5,):
        return {"not_installed": None}

    # The project may have coverage plugins of its own. Its folder goes last, to shadow nothing.
    sys.path.append(os.getcwd())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            summary = Reporter(coverage, request).run()
        except UnreadableSource as error:
            return {"no_source" if error.is_missing else "refused": str(error)}
        except OSError as error:
            return {"io_error": [str(error.filename2 or error.filename or "."), str(error)]}
        except coverage.CoverageException as error:
            return {"refused": str(error)}
    own = (str(each.message) for each in caught if each.category.__name__ == "CoverageWarning")
    return {"summary": {**summary, "warnings": list(dict.fromkeys(own))}}


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        result = answer(json.load(file))
    with open(sys.argv[2], "w", encoding="utf-8", errors="replace") as file:
        json.dump(result, file, ensure_ascii=False)


if __name__ == "__main__":
    main()
