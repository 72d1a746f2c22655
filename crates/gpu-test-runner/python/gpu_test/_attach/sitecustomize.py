"""Runs as each Python of a suite starts, to start coverage and to attach pytest or unittest.

Any interpreter may load this file, so it keeps to the syntax of Python 2 and imports very little.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PATCHED_MODULES = ("_pytest.config", "unittest.suite", "unittest.main", "coverage.inorout")


class _Finder:
    """An import hook that lets the other finders find a module, and patches it once loaded."""

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name == "usercustomize":
            # The `.pth` file that loaded this module ran before site-packages was on the path.
            _start_coverage()
        if name not in _PATCHED_MODULES or "GPU_TEST_ATTACH" not in os.environ:
            return None
        for finder in sys.meta_path:
            find = None if finder is self else getattr(finder, "find_spec", None)
            spec = find and find(name, path, target)
            if spec:
                spec.loader = _Loader(spec.loader)
                return spec
        return None


class _Loader:
    def __init__(self, loader):  # type: (object) -> None
        self._loader = loader

    def __getattr__(self, name):  # type: (str) -> object
        return getattr(self._loader, name)

    def exec_module(self, module):  # type: ignore[no-untyped-def]
        module.__spec__.loader = self._loader
        module.__loader__ = self._loader
        module.__loader__.exec_module(module)
        sys.path.insert(0, _HERE)
        try:
            from gpu_test import _attach

            _attach.patch(module)
        except Exception as error:
            sys.stderr.write("gpu-test cannot report on this Python's tests: " + repr(error) + "\n")
        finally:
            sys.path.remove(_HERE)


def _restore_user_base():  # type: () -> None
    """The supervisor set PYTHONUSERBASE only to load this file if a script replaces PYTHONPATH."""
    if os.environ.get("PYTHONUSERBASE") != os.path.join(_HERE, "user-base"):
        return
    site = sys.modules["site"]
    os.environ["PYTHONUSERBASE"] = os.environ.get("GPU_TEST_OWN_PYTHONUSERBASE", "")
    if not os.environ["PYTHONUSERBASE"]:
        del os.environ["PYTHONUSERBASE"]
    sys.path[:] = [entry for entry in sys.path if entry != site.USER_SITE]
    vars(site).update(USER_BASE=None, USER_SITE=None)
    site.addusersitepackages(None)


def _install():  # type: () -> None
    _restore_user_base()
    if sys.version_info < (3, 7) or hasattr(sys, "_gpu_test_finder"):
        return
    vars(sys)["_gpu_test_finder"] = _Finder()
    sys.meta_path.insert(0, vars(sys)["_gpu_test_finder"])
    entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if _HERE not in entries and "GPU_TEST_ATTACH" in os.environ:
        # This process may be a launcher, whose children must load this file too.
        entries.insert(0, _HERE)
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def _start_coverage():  # type: () -> None
    if sys.version_info < (3, 7) or "GPU_TEST_COVERAGE" not in os.environ:
        return
    sys.path.insert(0, _HERE)
    try:
        from gpu_test import _coverage
    finally:
        sys.path.remove(_HERE)
    _coverage.begin()


def _run_shadowed_sitecustomize():  # type: () -> None
    this_module = sys.modules.pop("sitecustomize")
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)
        sys.path.insert(0, _HERE)


_install()
if __name__ == "sitecustomize":
    _run_shadowed_sitecustomize()
    _start_coverage()
