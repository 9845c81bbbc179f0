"""Loads the benchmarks of a Python file."""

import sys
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec, module_from_spec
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

    It stays imported, since compilers look its source up. It takes over `sys.argv`, so the caller enters a
    `ProcessState` first.
    """
    source = source_of(path)
    file = str(path.resolve())
    folder = str(Path(file).parent)
    if sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    sys.argv = [str(path)]
    module = _new_module(file)
    try:
        # Cached bytecode misses an edit that keeps the file's size within one second.
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise PowerbenchError(f"{printable(str(path))} did not load:\n{described(error)}") from error
    return module


def _new_module(file: str) -> ModuleType:
    """Add an empty module for a file to `sys.modules`, under a name by which worker processes can import it.

    That is the file's own name, if importing that leads to the file. Otherwise it takes the place of the main module,
    which `multiprocessing` runs in each worker under the name `__mp_main__`.
    """
    name = Path(file).stem
    spec = None if "." in name or name in sys.modules else find_spec(name)
    if spec is not None and spec.origin == file:
        module = sys.modules[name] = module_from_spec(spec)
    else:
        module = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__mp_main__")
        module.__file__ = file
    return module
