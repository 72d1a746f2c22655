"""Runs as each Python of a suite starts, to start coverage and to attach pytest or unittest.

It is loaded as `sitecustomize` from PYTHONPATH or, if a script has replaced that variable, as
`usercustomize` from PYTHONUSERBASE. Any interpreter may load it, so it keeps to the syntax of
Python 2 and imports very little.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

_FOLDER = os.path.dirname(os.path.abspath(__file__))
# The folder for PYTHONPATH, which holds the user base.
_SITE = _FOLDER.partition(os.sep + "user-base" + os.sep)[0]
_USER_BASE = os.path.join(_SITE, "user-base")
_ATTACH = "GPU_TEST_ATTACH"
# Set if only the user base may lead to this file.
_LEAVES_PYTHONPATH = "GPU_TEST_LEAVES_PYTHONPATH"
_PATCHED_MODULES = (
    "_pytest.config",
    "coverage.inorout",
    "subprocess",
    "unittest.main",
    "unittest.suite",
)


class _Finder:
    """An import hook that lets the other finders find a module, and patches it once loaded."""

    def find_spec(self, name, path=None, target=None):  # type: (str, Any, Any) -> Any
        if name not in _PATCHED_MODULES or _ATTACH not in os.environ:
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

    def exec_module(self, module):  # type: (Any) -> None
        module.__spec__.loader = self._loader
        module.__loader__ = self._loader
        module.__loader__.exec_module(module)
        _patch(module)


def _patch(module):  # type: (Any) -> None
    try:
        if module.__name__ == "subprocess":
            _patch_subprocess(module)
        else:
            _import("gpu_test._attach").patch(module)
    except Exception as error:
        sys.stderr.write("gpu-test cannot report on this Python's tests: " + repr(error) + "\n")


def _import(name):  # type: (str) -> Any
    sys.path.insert(0, _SITE)
    try:
        __import__(name)
    finally:
        sys.path.remove(_SITE)
    return sys.modules[name]


def _with_site(path):  # type: (str) -> str
    entries = path.split(os.pathsep) if path else []
    return path if _SITE in entries else os.pathsep.join([_SITE] + entries)  # noqa: RUF005


def _uses_pythonpath():  # type: () -> bool
    return _ATTACH in os.environ and _LEAVES_PYTHONPATH not in os.environ


def _reaching(given):  # type: (Any) -> Any
    """A Python program that starts pytest may give it an environment of its own."""
    if given is None or _ATTACH not in os.environ:
        return given
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    env.setdefault(_ATTACH, os.environ[_ATTACH])
    if _uses_pythonpath():
        env["PYTHONPATH"] = _with_site(env.get("PYTHONPATH", ""))
        env.setdefault("BASH_ENV", os.path.join(_SITE, "bash_env.sh"))
    else:
        env[_LEAVES_PYTHONPATH] = "1"
        env["GPU_TEST_OWN_PYTHONUSERBASE"] = env.get("PYTHONUSERBASE", "")
        env["PYTHONUSERBASE"] = _USER_BASE
    return env


def _patch_subprocess(module):  # type: (Any) -> None
    original = module.Popen.__init__

    def start(self, *args, **kwargs):  # type: (Any, *Any, **Any) -> None
        if "env" in kwargs:
            kwargs["env"] = _reaching(kwargs["env"])
        original(self, *args, **kwargs)

    module.Popen.__init__ = start
    vars(start)["__wrapped__"] = original


def _keep_site_for_children():  # type: () -> None
    """The program sees only its own PYTHONPATH, and its children get our folder before that."""
    original = dict(vars(os))

    def is_ours(name):  # type: (Any) -> bool
        return os.fsdecode(name) == "PYTHONPATH" and _uses_pythonpath()

    def putenv(name, value):  # type: (Any, Any) -> None
        original["putenv"](name, _with_site(os.fsdecode(value)) if is_ours(name) else value)

    def unsetenv(name):  # type: (Any) -> None
        original["putenv"](name, _SITE) if is_ours(name) else original["unsetenv"](name)

    def reaching(start):  # type: (Any) -> Any
        return lambda path, argv, env, **others: start(path, argv, _reaching(env), **others)

    starters = [name for name in ("execve", "posix_spawn", "posix_spawnp") if name in original]
    vars(os).update({name: reaching(original[name]) for name in starters}, putenv=putenv)
    if "unsetenv" in original:
        vars(os).update(unsetenv=unsetenv)
    if hasattr(os.environ, "putenv"):
        # Before Python 3.9 these mappings keep the functions that they were made with.
        for mapping in (os.environ, getattr(os, "environb", os.environ)):
            vars(mapping).update(putenv=putenv)
            if "unsetenv" in original:
                vars(mapping).update(unsetenv=unsetenv)
    entries = os.environ.get("PYTHONPATH", _SITE).split(os.pathsep)
    had_own = entries != [_SITE]
    os.environ["PYTHONPATH"] = os.pathsep.join(entry for entry in entries if entry != _SITE)
    if not had_own:
        del os.environ["PYTHONPATH"]
    if not _uses_pythonpath():
        original["putenv"]("PYTHONUSERBASE", _USER_BASE)


def _report_at_exit(first_folder):  # type: (str) -> None
    if _ATTACH in os.environ and os.path.isdir(_SITE):
        _import("gpu_test._attach.python_exit").report(first_folder)


def _restore_user_base():  # type: () -> None
    """The supervisor set PYTHONUSERBASE only to load this file if a script replaces PYTHONPATH."""
    if os.environ.get("PYTHONUSERBASE") != _USER_BASE:
        return
    site = sys.modules["site"]
    os.environ["PYTHONUSERBASE"] = os.environ.get("GPU_TEST_OWN_PYTHONUSERBASE", "")
    if not os.environ["PYTHONUSERBASE"]:
        del os.environ["PYTHONUSERBASE"]
    ours = site.USER_SITE
    vars(site).update(USER_BASE=None, USER_SITE=None)
    before = list(sys.path)
    site.addusersitepackages(None)
    if ours in before:
        # The user's own folders take the place of ours, which is ahead of the system's.
        added = [entry for entry in sys.path if entry not in before]
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        place = sys.path.index(ours)
        sys.path[place : place + 1] = added


def _install():  # type: () -> None
    _restore_user_base()
    if sys.version_info < (3, 7) or hasattr(sys, "_gpu_test_finder"):
        return
    vars(sys)["_gpu_test_finder"] = _Finder()
    sys.meta_path.insert(0, vars(sys)["_gpu_test_finder"])
    if _ATTACH not in os.environ:
        return
    _keep_site_for_children()
    if os.environ.pop("GPU_TEST_SCRIPT_SEED", "none") == os.environ.get("PYTHONHASHSEED"):
        del os.environ["PYTHONHASHSEED"]
    if "GPU_TEST_SCRIPT" in os.environ and os.environ.get("PYTHONUNBUFFERED") == "01":
        del os.environ["PYTHONUNBUFFERED"]
    if "subprocess" in sys.modules:
        _patch(sys.modules["subprocess"])
    try:
        __import__("atexit").register(_report_at_exit, os.getcwd())
    except OSError:
        return  # The current folder has been deleted.


def _run_shadowed():  # type: () -> None
    """Runs the user's own module of this name."""
    this_module = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    try:
        __import__(__name__)
    except ImportError as error:
        if __name__ not in str(error):
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)
        if _FOLDER == _SITE:
            sys.path.insert(0, _SITE)


_install()
_run_shadowed()
if sys.version_info >= (3, 7) and "GPU_TEST_COVERAGE" in os.environ:
    _import("gpu_test._coverage").begin()
