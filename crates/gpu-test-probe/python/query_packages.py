"""Answers questions about an interpreter's packages: `python query_packages.py FILE`.

FILE holds the questions, as JSON. Each answer is written to stdout at once, as a line with a NUL
and then JSON. If an import kills this process, the reader can therefore tell which question was
being answered. The NUL sets the answers apart from whatever the imported packages print.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import importlib.machinery
import importlib.util
import itertools
import json
import os
import re
import signal
import sys
import warnings
import zlib
from types import ModuleType
from typing import Any, Dict
from urllib.parse import unquote

Answer = Dict[str, Any]

MOST_FOLDERS = 2000
SIGNS_OF_A_CLONE = (".git", "setup.py", "setup.cfg", "pyproject.toml")

# Why each extension module failed to load, even if the package that loaded it hid the error.
loader_errors: dict[str, BaseException] = {}


def main_versions() -> Answer:
    """Finds the versions of Python, torch and CUDA without importing torch, which takes seconds."""
    found: dict[str, str | None] = {"python": sys.version.split()[0]}
    try:
        spec = importlib.util.find_spec("torch")
    except Exception:
        spec = None
    # Any folder named `torch` is found as a namespace package. Those have no location.
    if spec and spec.origin and spec.has_location:
        text = read_or_empty(os.path.join(os.path.dirname(spec.origin), "version.py"))
        found["torch"] = (
            assigned_string("__version__", text) or installed_version("torch")[0] or "unknown"
        )
        found["cuda"] = assigned_string("cuda", text)
    return {"versions": {name: version for name, version in found.items() if version}}


def installed(root: str) -> Answer:
    """Lists the distributions, each with a digest that tells two builds of one version apart.

    `root` is the project's folder, whose files the caller knows about.
    """
    packages: dict[str, str] = {}
    origins: dict[str, str] = {}
    for folder in sys.path:
        for path in listing(folder or "."):
            if not path.endswith((".dist-info", ".egg-info")):
                continue
            fields = dict(re.findall(r"(?m)^(Name|Version): *(\S+)", metadata_of(path))[::-1])
            name = re.sub(r"[-_.]+", "-", fields.get("Name", "")).lower()
            if name and name not in packages:
                packages[name] = fields.get("Version", "unknown")
                origins[name] = origin_of(path, root)
    prefixes = (root, sys.prefix, sys.base_prefix)
    loose = [it for it in sys.path if it and not is_within(it, prefixes)]
    package_folders = ("site-packages", "dist-packages")
    code = [digest_of_code(it) for it in loose if not it.endswith(package_folders)]
    return {"packages": packages, "origins": origins, "loose_code": digest("".join(code))}


def origin_of(metadata_folder: str, root: str) -> str:
    """Compiled files are left out, since no two builds of one source give the same."""
    source = read_or_empty(f"{metadata_folder}/direct_url.json")
    with contextlib.suppress(ValueError, TypeError, KeyError):
        fields = json.loads(source)
        if fields["url"].startswith("file:"):
            path = unquote(re.sub(r"^file://(/(?=\w:))?", "", fields["url"]))
            if "dir_info" not in fields:
                source = json.dumps(fields.get("archive_info"))
            elif fields["dir_info"].get("editable"):
                return digest("") if is_of_project(path, root) else digest_of_code(path)
            else:
                source = ""
    folder = os.path.dirname(metadata_folder)
    if os.path.exists(f"{metadata_folder}/SOURCES.txt") and not is_of_project(folder, root):
        # `setup.py install` keeps no hashes.
        names = read_or_empty(f"{metadata_folder}/top_level.txt").split()
        paths = [os.path.join(folder, name) for name in names]
        return digest("".join(digest_of_code(it) + read_or_empty(f"{it}.py") for it in paths))
    lines = read_or_empty(f"{metadata_folder}/RECORD").splitlines()
    return digest(source + "".join(sorted(it for it in lines if ".py," in it and it[0] != ".")))


def is_of_project(path: str, root: str) -> bool:
    """A virtual environment in the project is no part of it. `pip install -e URL` clones there."""
    is_in_own_venv = is_within(sys.prefix, (root,)) and is_within(path, (sys.prefix,))
    return is_within(path, (root,)) and (not is_in_own_venv or is_within(root, (sys.prefix,)))


def digest_of_code(folder: str) -> str:
    """A digest of the Python files that come first in a folder, up to a limit."""
    digests = []
    for parent, folders, files in itertools.islice(os.walk(folder), MOST_FOLDERS):
        folders[:] = sorted(it for it in folders if it.isidentifier() and it != "__pycache__")
        paths = (os.path.join(parent, it) for it in sorted(files) if it.endswith(".py"))
        digests += [digest(path[len(folder) :] + read_or_empty(path)) for path in paths]
    return digest("".join(digests)) if digests else ""


def digest(text: str) -> str:
    return format(zlib.crc32(text.encode(errors="replace")), "08x")


def is_within(path: str, folders: tuple[str, ...]) -> bool:
    real = os.path.join(os.path.realpath(path), "")
    return any(real.startswith(os.path.join(os.path.realpath(it), "")) for it in folders)


def check_module(name: str, symbols: list[str], loaded_by: str | None) -> Answer:
    """Imports a module, and lists the symbols that it lacks.

    `loaded_by` names a package that loads this module and may hide the error if that fails.
    """
    try:
        loaded = importlib.import_module(name)
    except BaseException as error:
        cause = hidden_error(name, loaded_by) if is_not_installed(error, name) else error
        return failure(cause) if cause else {"absent": True}
    file = vars(loaded).get("__file__") if hasattr(loaded, "__dict__") else None
    lacks = [symbol for symbol in symbols if not has_symbol(loaded, symbol)]
    # A package whose set-up failed may leave an empty placeholder.
    cause = hidden_error(name, loaded_by) if lacks and not file else None
    if not cause and is_mere_folder(loaded):
        cause = ImportError("Python finds only a folder of that name, which is not a package")
    answer = failure(cause) if cause else {}
    return {"file": file if isinstance(file, str) else None, "lacks": lacks, **answer}


def is_mere_folder(module: object) -> bool:
    """Python imports any folder, such as a project's clone, or sources that were never built."""
    names = vars(module) if type(module) is ModuleType else {}
    if names.get("__file__"):
        return False
    folders = list(filter(os.path.isdir, names.get("__path__", ())))
    return bool(folders) and not any(map(is_namespace_package, folders))


def is_namespace_package(folder: str) -> bool:
    signs = (os.path.join(folder, below, it) for below in ("", "python") for it in SIGNS_OF_A_CLONE)
    if any(map(os.path.exists, signs)):
        return False
    listings = (files for parent, _, files in os.walk(folder) if "__pycache__" not in parent)
    # A wheel may install a package of headers or libraries. Within a package, those may be unbuilt.
    is_in_package = os.path.exists(os.path.join(folder, "..", "__init__.py"))
    is_installed = {"site-packages", "dist-packages"} & set(folder.split(os.sep))
    if is_installed and not is_in_package:
        return any(listings)
    endings = tuple(importlib.machinery.all_suffixes())
    has_module = any(it.endswith(endings) for it in os.listdir(folder))
    return has_module or any("__init__.py" in files for files in listings)


def package_version(name: str) -> Answer:
    """Prefers a package's metadata to importing it. Only an import gives torch's CUDA version."""
    listed, folder = (None, "") if name == "torch" else installed_version(name)
    if listed and not is_hidden(name, folder):
        return {"versions": {name: listed}}
    answer = imported_version(name)
    # The copy that comes first may be the sources that were installed, which need not know it.
    is_known = re.match(r"(0\.)*[1-9]", answer.get("versions", {}).get(name, ""))
    return {"versions": {name: listed}} if listed and not is_known else answer


def imported_version(name: str) -> Answer:
    module_name = name.replace("-", "_")
    answer = check_module(module_name, [], None)
    if "absent" in answer or "error" in answer:
        return answer
    loaded = sys.modules[module_name]
    found = {name: getattr(loaded, "__version__", None)}
    if name == "torch":
        build = getattr(loaded, "version", None)
        found.update(cuda=getattr(build, "cuda", None), hip=getattr(build, "hip", None))
    return {"versions": {key: str(value) for key, value in found.items() if value}}


def count_gpus() -> Answer:
    """Counts the GPUs that torch can use. If there are none, torch's warning may say why."""
    if "torch" not in main_versions()["versions"]:
        return {"absent": True}
    answer = package_version("torch")
    if "versions" not in answer:
        return answer
    torch = sys.modules["torch"]
    backends = [getattr(torch, name) for name in ("cuda", "accelerator") if hasattr(torch, name)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = max([api.device_count() for api in backends if api.is_available()], default=0)
    return {**answer, "gpus": count, "remark": str(caught[0].message) if caught else None}


def has_symbol(loaded: object, symbol: str) -> bool:
    try:
        for part in symbol.split("."):
            loaded = getattr(loaded, part)
    except Exception:
        return False
    # `None` is what a package usually puts in place of an extension that it could not import.
    return loaded is not None and not is_mere_folder(loaded)


def is_not_installed(error: BaseException, name: str) -> bool:
    """Whether the module itself is missing, rather than something that it needs."""
    return isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")


def hidden_error(name: str, loaded_by: str | None) -> BaseException | None:
    """Returns why the module `name` failed to load, importing `loaded_by` to find out."""
    if loaded_by and name not in loader_errors:
        try:
            importlib.import_module(loaded_by)
        except BaseException as error:
            if not is_not_installed(error, loaded_by) and not is_not_installed(error, name):
                return loader_errors.get(name, error)
    return loader_errors.get(name)


def failure(error: BaseException) -> Answer:
    """Describes an error with its chain of causes, and names the file that failed to load."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link and link not in chain:
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    files = [link.path for link in chain if isinstance(link, ImportError) and link.path]
    text = "\ncaused by ".join(f"{type(link).__name__}: {link}"[:1000] for link in chain[:4])
    return {"error": text, "file": files[0] if files else None}


def installed_version(name: str) -> tuple[str | None, str]:
    """A distribution's version and folder. Python 3.7 has no `importlib.metadata`."""
    spelled = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", name)))
    metadata = re.compile(spelled + r"(-\d.*)?\.(dist|egg)-info", re.IGNORECASE)
    for folder in sys.path:
        paths = (it for it in listing(folder or ".") if metadata.fullmatch(os.path.basename(it)))
        versions = set(re.findall(r"(?m)^Version: *(\S+)", "\n".join(map(metadata_of, paths))))
        if versions:
            # A copy over an older install leaves both. Only the package can tell which it is.
            return (versions.pop() if len(versions) == 1 else None), folder
    return None, ""


def is_hidden(name: str, folder: str) -> bool:
    """Whether Python would import another copy of a package than the one in `folder`."""
    find = importlib.machinery.PathFinder.find_spec
    own, first = (find(name.replace("-", "_"), path) for path in ([folder], sys.path))
    return bool(own and first and own.has_location and own.origin != first.origin)


def listing(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, entry) for entry in sorted(os.listdir(folder))]
    except OSError:
        return []


def metadata_of(path: str) -> str:
    """The header of a `.dist-info` or an `.egg-info`, without the description that follows it."""
    texts = map(read_or_empty, (f"{path}/METADATA", f"{path}/PKG-INFO", path))
    return next(filter(None, texts), "").partition("\n\n")[0]


def assigned_string(name: str, source: str) -> str | None:
    """Returns the string that Python source code assigns to the variable `name`."""
    match = re.search(rf"""^{name}\b[^=\n]*= *['"]([^'"]+)""", source, re.MULTILINE)
    return match.group(1) if match else None


def read_or_empty(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def record_loader_errors() -> None:
    create = importlib.machinery.ExtensionFileLoader.create_module

    def create_module(loader: Any, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        try:
            return create(loader, spec)
        except Exception as error:
            loader_errors[spec.name] = error
            raise

    importlib.machinery.ExtensionFileLoader.create_module = create_module  # type: ignore[assignment,method-assign]


class ImportBlocker:
    """An import hook that refuses the modules whose import crashed or hung an earlier process."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def find_spec(self, name: str, *_: object) -> None:
        if name in self.names:
            raise ImportError(f"it needs `{name}`, whose import did not finish")


def main(questions_file: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    faulthandler.enable()
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, chain=True)
    with open(questions_file, encoding="utf-8") as file:
        asked = json.load(file)

    # From here on, imports see the path that `python -m pytest` would give them.
    if os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.getcwd()
    del sys.argv[1:]
    sys.meta_path.insert(0, ImportBlocker(asked["fatal"]))
    record_loader_errors()

    kinds: dict[str, Any] = {
        "main_versions": main_versions,
        "installed": installed,
        "module": check_module,
        "version": package_version,
        "gpus": count_gpus,
    }
    for question in asked["questions"]:
        try:
            answer = kinds[question.pop("kind")](**question)
        except Exception as error:
            answer = failure(error)
        line = json.dumps(answer, ensure_ascii=False).encode(errors="replace")
        answers.write(b"\n\0" + line + b"\n")
        answers.flush()
    # Skip the usual shutdown: an imported package may have started threads, or crash as it unloads.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
