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
    """Run a Python file, and return its benchmarks in order. With `keywords`, only those whose name holds one."""
    shown = printable(str(path))
    module_values = vars(_import_file(path)).values()
    benchmarks = list(dict.fromkeys(value for value in module_values if isinstance(value, Benchmark)))
    if not benchmarks:
        raise PowerbenchError(
            f"{shown} has no benchmark. Put @powerbench.benchmark above a function that sets up and returns an op."
        )
    names = Counter(benchmark.name for benchmark in benchmarks)
    repeated = [name for name, count in names.items() if count > 1]
    if repeated:
        raise PowerbenchError(f"{shown} has several benchmarks called {listing(repeated)}. Give each its own name.")
    if not keywords:
        return benchmarks
    chosen_names = set()
    for keyword in keywords:
        matching = {name for name in names if keyword.lower() in name.lower()}
        if not matching:
            raise PowerbenchError(
                f"no benchmark of {shown} has {keyword[:60]!r} in its name. It has: {listing(names)}."
            )
        chosen_names |= matching
    return [benchmark for benchmark in benchmarks if benchmark.name in chosen_names]


def source_of(path: Path) -> bytes:
    """Return the bytes of a user's Python file. Raise PowerbenchError if it is no file, too large or unreadable."""
    shown = printable(str(path))
    try:
        if path.exists() and not path.is_file():
            raise PowerbenchError(f"{shown} is not a file. Name a Python file that has benchmarks.")
        if path.stat().st_size > _MOST_BYTES:
            raise PowerbenchError(f"{shown} is over {_MOST_BYTES >> 20} MiB, which is the limit for a Python file")
        return path.read_bytes()
    except OSError as error:
        raise PowerbenchError(f"cannot read {shown}: {error.strerror}") from error


def _import_file(path: Path) -> ModuleType:
    """Run a Python file as `python FILE` would, but not as `__main__`, and return it as a module.

    It stays imported, since compilers look its source up.
    """
    source = source_of(path)
    file = str(path.resolve())
    name = f"powerbench_file_{path.stem.replace('.', '_')}"
    spec = spec_from_loader(name, SourceFileLoader(name, file))
    assert spec is not None
    module = module_from_spec(spec)
    sys.modules[name] = module
    folder = str(Path(file).parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        # Cached bytecode misses an edit that keeps the file's size within one second.
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise PowerbenchError(f"{printable(str(path))} did not load:\n{described(error)}") from error
    return module
