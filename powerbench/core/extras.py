"""The command that installs powerbench's optional dependencies."""

import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

_PROJECT = Path(__file__).parents[2] / "pyproject.toml"


def pip_install() -> str:
    """Return the start of a `pip install` command for the running Python, which may have no pip of its own."""
    python = subprocess.list2cmdline([sys.executable]) if sys.platform == "win32" else shlex.quote(sys.executable)
    if find_spec("pip"):
        return f"{python} -m pip install"
    return f"uv pip install --python {python}" if shutil.which("uv") else f"pip --python {python} install"


def pip_command(*extras: str) -> str:
    """Return a shell command that installs these extras' packages into the running Python.

    It names the packages, and not powerbench: that is not on PyPI, and its wheel or checkout may be gone.
    """
    quoted = [f'"{requirement}"' for extra in extras for requirement in _requirements(extra)]
    return " ".join([pip_install(), *quoted])


def _requirements(extra: str) -> list[str]:
    """Return the packages that an extra requires, from a checkout's pyproject.toml or else the installed metadata."""
    if _PROJECT.exists():
        project = tomllib.loads(_PROJECT.read_text(encoding="utf-8")).get("project", {})
        if project.get("name") == "powerbench":
            return list(project["optional-dependencies"][extra])
    from importlib.metadata import requires

    lines = requires("powerbench") or ()
    return [line.partition(";")[0] for line in lines if line.endswith(f"extra == '{extra}'")]
