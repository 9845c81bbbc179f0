"""The one source of the version, which the build, `powerbench --version` and each stored run read."""

__version__ = "0.3.0"
