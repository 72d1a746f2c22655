"""Runs as each Python of a hosted or measured suite starts, and waits for pytest or unittest.

Any interpreter may load this, so it keeps to the syntax of Python 2 and imports next to nothing.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_ADAPTERS = {"_pytest.config": "in_pytest", "unittest.suite": "in_unittest"}


class _Watch:
    """An import hook that leaves the finding to the others, and adapts what they load."""

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name == "usercustomize":
            # The `.pth` file that loaded us came before site-packages was on the path.
            _measure()
        if name not in _ADAPTERS or "GPU_TEST_ATTACH" not in os.environ:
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
        module.__loader__ = module.__spec__.loader = self._loader
        module.__loader__.exec_module(module)
        sys.path.insert(0, _HERE)
        try:
            from gpu_test._attach import session

            session.adapt(_ADAPTERS[module.__name__], module)
        except Exception as error:
            sys.stderr.write("gpu-test cannot report on this Python's tests: " + repr(error) + "\n")
        finally:
            sys.path.remove(_HERE)


def _give_back_user_base():  # type: () -> None
    """PYTHONUSERBASE was only a second way in, for when a script has replaced PYTHONPATH."""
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
    _give_back_user_base()
    if sys.version_info < (3, 7) or hasattr(sys, "_gpu_test_watch"):
        return
    vars(sys)["_gpu_test_watch"] = watch = _Watch()
    sys.meta_path.insert(0, watch)
    entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if _HERE not in entries and "GPU_TEST_ATTACH" in os.environ:
        # For the Pythons that this one starts, if it is a launcher.
        entries.insert(0, _HERE)
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def _measure():  # type: () -> None
    if sys.version_info < (3, 7) or "GPU_TEST_COVERAGE" not in os.environ:
        return
    sys.path.insert(0, _HERE)
    try:
        from gpu_test import _coverage
    finally:
        sys.path.remove(_HERE)
    _coverage.begin()


def _run_the_one_we_hide():  # type: () -> None
    ours, path = sys.modules.pop("sitecustomize"), sys.path[:]
    sys.path[:] = [entry for entry in path if entry != _HERE]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        sys.path.insert(0, _HERE)


_install()
if __name__ == "sitecustomize":
    _run_the_one_we_hide()
    _measure()
