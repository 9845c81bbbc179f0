"""Loads the benchmarks of a Python file."""

import sys
from collections import Counter
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing, printable
from powerbench.usercode.benchmarks import Benchmark
from powerbench.usercode.errors import described

_MOST_BYTES = 16 << 20


def load_benchmarks(path: Path, keywords: Sequence[str] = ()) -> list[Benchmark]:
    """Runs a file, and gives its benchmarks in order. With `keywords`, those whose name holds one of them."""
    shown = printable(str(path))
    every = list(dict.fromkeys(each for each in vars(_imported(path)).values() if isinstance(each, Benchmark)))
    if not every:
        raise PowerbenchError(
            f"{shown} has no benchmark. Put @powerbench.benchmark above a function that sets up and returns an op."
        )
    names = Counter(each.name for each in every)
    if twice := [name for name, count in names.items() if count > 1]:
        raise PowerbenchError(f"{shown} has several benchmarks called {listing(twice)}. Give each its own name.")
    for keyword in keywords:
        if not any(keyword.lower() in name.lower() for name in names):
            raise PowerbenchError(
                f"no benchmark of {shown} has {keyword[:60]!r} in its name. It has: {listing(names)}."
            )
    return [each for each in every if not keywords or any(word.lower() in each.name.lower() for word in keywords)]


def source_of(path: Path) -> bytes:
    shown = printable(str(path))
    try:
        if path.exists() and not path.is_file():
            raise PowerbenchError(f"{shown} is not a file. Name a Python file that has benchmarks.")
        if path.stat().st_size > _MOST_BYTES:
            raise PowerbenchError(f"{shown} is over {_MOST_BYTES >> 20} MiB, which is the limit for a Python file")
        return path.read_bytes()
    except OSError as error:
        raise PowerbenchError(f"cannot read {shown}: {error.strerror}") from error


def _imported(path: Path) -> ModuleType:
    """As `python FILE` runs it, but not as `__main__`. It stays imported, since compilers look its source up."""
    source, file = source_of(path), str(path.resolve())
    name = f"powerbench_file_{path.stem.replace('.', '_')}"
    spec = spec_from_loader(name, SourceFileLoader(name, file))
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    if (folder := str(Path(file).parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        # Cached bytecode misses an edit that keeps the file's size within one second.
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise PowerbenchError(f"{printable(str(path))} did not load:\n{described(error)}") from error
    return module
