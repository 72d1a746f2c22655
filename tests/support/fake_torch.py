"""A package named torch that has only a version, for the tests of requirements."""


def install_torch(project, version="2.1.0+cu121", cuda="12.1", code=""):
    """`code` is added to the package's `__init__.py`."""
    init = f"from . import version\nfrom .version import __version__\n{code}"
    versions = f"__version__ = {version!r}\ncuda: 'Optional[str]' = {cuda!r}\n"
    project.install({"torch/__init__.py": init, "torch/version.py": versions})
