"""Turns the user's callables, or a file of them, into a run that is ready to start."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from powerbench.backends.protocol import closed_on_failure
from powerbench.benchmarking.cell import BenchCell, BenchOptions
from powerbench.benchmarking.rigs import BenchRig, rig_of
from powerbench.benchmarking.rounds import Rounds
from powerbench.benchmarking.variants import Variants
from powerbench.campaign.footprint import Footprint
from powerbench.campaign.lengths import Lengths, default_lengths
from powerbench.campaign.prepare import Prepared, refuse_another_rig
from powerbench.campaign.rig import choice_of
from powerbench.campaign.runner import Chores
from powerbench.campaign.session import Progress, Session
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing, printable
from powerbench.core.plan import Plan
from powerbench.core.process_state import ProcessState
from powerbench.core.run import FORMAT_VERSION, Manifest
from powerbench.stats.stopping import LEAST_TRIALS
from powerbench.store.calibrations import model_for
from powerbench.store.cost_tables import costs_for
from powerbench.store.files import check_unused
from powerbench.store.reader import open_run
from powerbench.store.stored_run import StoredRun
from powerbench.usercode.benchmarks import Benchmark, checked_name, checked_ops
from powerbench.usercode.devices import named_device, order_seed
from powerbench.usercode.files import load_benchmarks, source_of
from powerbench.usercode.sources import changed_code, imported_code

_LONGEST_S = 86_400.0
MOST_ROUNDS = 1000
MOST_TRIALS = 100_000
Tell = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class _PreparedBench(Prepared):
    """A run of `bench`, whose plan has as many rounds as could fit in its time."""

    user_state: ProcessState
    """The working directory and the command line, as the user's set-ups left them."""

    def _measure(self, session: Session, progress: Progress, chores: Chores) -> None:
        """Have the user's ops take their turns, in rounds, on the session's device."""
        rig = session.keep_open(cast(BenchRig, self.rig))
        with self.user_state.entered():
            Rounds(session, rig.ops, progress).run()

    @property
    def footprint(self) -> Footprint:
        """The memory and time that the run is expected to take. Its time is no more than its limit."""
        planned = super().footprint
        first = cast(BenchCell, self.plan.cells[0])
        limit_s = first.options.time_limit_s(len(self.plan.cells))
        return dataclasses.replace(planned, expected_s=min(planned.expected_s, limit_s))


def checked_options(
    precision: Any, max_s: Any, check: Any, baseline: Any, graph: bool, rotate: bool, per: Any, isolate: bool
) -> BenchOptions:
    """Return the options of `bench` as a record. Raise PowerbenchError for one of the wrong type or out of range."""
    if not _is_positive_below(precision, 1):
        raise PowerbenchError("precision is a share between 0 and 1, such as 0.005")
    if max_s is not None and not _is_positive_below(max_s, _LONGEST_S):
        raise PowerbenchError(f"max_s is a number of seconds above 0 and below {_LONGEST_S:,.0f}")
    if not isinstance(check, bool) and check != 0 and not _is_positive_below(check, 1):
        raise PowerbenchError("the check's tolerance is 0, or a share below 1, such as 1e-3")
    return BenchOptions(
        precision=float(precision),
        max_s=max_s and float(max_s),
        check=check if isinstance(check, bool) else float(check),
        baseline=None if baseline is None else checked_name(baseline),
        per=None if per is None else checked_name(per),
        graph=bool(graph),
        rotate=bool(rotate),
        isolate=bool(isolate),
    )


def benchmarks_of(subject: object, counts: object, options: BenchOptions) -> list[Benchmark]:
    """Turn what a program gave to `bench` into benchmarks: an op, a dict of ops, a benchmark, or a list of them."""
    items: list[Any] = list(subject) if isinstance(subject, list | tuple) else [subject]
    if items and all(isinstance(item, Benchmark) for item in items):
        if counts is not None:
            raise PowerbenchError('a benchmark gives its own counts, as in `return op, {"flops": 2e9}`')
        return items
    if isinstance(subject, list | tuple | str | Path):
        raise PowerbenchError(
            'bench takes an op, a dict of them as in {"eager": f, "fused": g}, a benchmark, or a list of benchmarks. '
            "For a file, use the command `powerbench bench`."
        )
    if options.rotate:
        raise PowerbenchError(
            "to rotate inputs, bench must set them up again. Give it a @powerbench.benchmark function."
        )
    ops = checked_ops(subject if isinstance(subject, Mapping) else {"op": subject}, counts)
    unnamed = Benchmark(lambda: (ops.variants, ops.counts), {})
    unnamed.name = ""
    return [unnamed]


def prepare_file(
    path: Path, keywords: Sequence[str], options: BenchOptions, device: str | None, out: Path | None, tell: Tell
) -> Prepared:
    """Load the benchmarks in a file that match the keywords, and return a run of them that is ready to start."""
    options = replace(options, file=str(path.resolve()), sha256=_sha256_of(path), keywords=tuple(keywords))
    return prepare(printable(path.stem), lambda: load_benchmarks(path, keywords), options, device, out, tell)


def prepare(
    name: str,
    benchmarks: Callable[[], Sequence[Benchmark]],
    options: BenchOptions,
    device: str | None,
    out: Path | None,
    tell: Tell = lambda _: None,
) -> Prepared:
    """Set up and warm the ops of some benchmarks, and return a run of them that is ready to start.

    All that can be refused is refused before `benchmarks` is called, and so before the user's code runs.
    """
    if out is not None:
        check_unused(out)
    named = None if device is None else named_device(device)
    user_state = ProcessState()
    with user_state.entered(), closed_on_failure(Variants(benchmarks(), options, tell)) as variants:
        variants.prepare()
        rig = rig_of(variants, named)
    model = model_for(rig.device)
    cells = tuple(variant.cell for variant in variants.ready)
    settle_s, count_s = default_lengths(rig.device, model, short=True)
    rounds = most_rounds(options, len(cells), Lengths(settle_s, count_s))
    seed = order_seed(rig.device)
    plan = Plan(name=name, seed=seed, rounds=rounds, settle_s=settle_s, count_s=count_s, cells=cells)
    manifest = Manifest(
        format=FORMAT_VERSION,
        kind="plan",
        devices=(rig.device,),
        models=(model,),
        plan=plan,
        backend=rig.backend,
        failures=tuple(variants.failures),
        code=imported_code() if options.file else (),
        costs=costs_for(rig.device) if any(cell.demand for cell in cells) else None,
    )
    return _PreparedBench(rig, plan, manifest, out, user_state)


def most_rounds(options: BenchOptions, cell_count: int, lengths: Lengths) -> int:
    """Return the rounds that a plan begins with: as many as could fit in its time, with turns of these lengths."""
    rounds_in_time = math.ceil(options.time_limit_s(cell_count) / cell_count / sum(lengths))
    return max(min(rounds_in_time, MOST_ROUNDS, MOST_TRIALS // cell_count), LEAST_TRIALS)


def prepare_again(subject: object, counts: object, device: str | None, out: Path | None) -> Prepared:
    """Return the stopped run in `out`, ready to go on with a program's callables and the options that it began with."""
    if out is None:
        raise PowerbenchError("name the run to resume, as `out`")
    stored = open_run(out)
    first = None if stored.manifest.plan is None else stored.manifest.plan.cells[0]
    if first is not None and first.tag == "command":
        raise PowerbenchError(f"{out} is a run of commands. Finish it with `powerbench run --resume`.")
    if not isinstance(first, BenchCell):
        raise PowerbenchError(f"{out} is not a run of `bench`")
    return prepare_resumed(stored, benchmarks_of(subject, counts, first.options), device)


def prepare_resumed(stored: StoredRun, benchmarks: Sequence[Benchmark] | None, device: str | None) -> Prepared:
    """Return a stopped run, ready to go on. Without `benchmarks`, they are loaded from the file that it began with."""
    manifest = stored.manifest
    assert manifest.plan is not None
    user_state = ProcessState()
    with user_state.entered():
        rig = _set_up_again(manifest, benchmarks, device or choice_of(manifest.devices[0]))
    with closed_on_failure(rig):
        refuse_another_rig(stored.path, manifest, rig)
    return _PreparedBench(rig, manifest.plan, manifest, stored.path, user_state)


def _set_up_again(manifest: Manifest, benchmarks: Sequence[Benchmark] | None, device: str | None) -> BenchRig:
    """Set a stored run's ops up again, and return their rig. Raise PowerbenchError if they are not the same ops."""
    assert manifest.plan is not None
    first = cast(BenchCell, manifest.plan.cells[0])
    options = first.options
    named = None if device is None else named_device(device)
    if benchmarks is None:
        if options.file is None:
            raise PowerbenchError("a program gave this run its ops. Call `powerbench.bench` again with resume=True.")
        if _sha256_of(Path(options.file)) != options.sha256:
            raise PowerbenchError(f"{printable(options.file)} has changed since the run began. Start a new run.")
        benchmarks = load_benchmarks(Path(options.file), options.keywords)
        if changed := changed_code(manifest.code):
            raise PowerbenchError(
                f"code that {printable(options.file)} imports has changed since the run began: "
                f"{printable(listing(changed))}. Start a new run."
            )
    failed = {failure.label for failure in manifest.failures}
    options = replace(options, check=False, isolate=first.isolation is not None)
    with closed_on_failure(Variants(benchmarks, options, tell=lambda _: None, left_out=failed)) as variants:
        variants.prepare()
        if variants.isolation and not first.isolation:
            raise PowerbenchError(
                "the run began with all cells set up together, which no longer works. Start a new run."
            )
        wanted = {cell.label() for cell in manifest.plan.cells} - failed
        mismatched = wanted ^ {variant.cell.label() for variant in variants.ready}
        if mismatched:
            names = listing(sorted(mismatched), most=3, between="; ")
            raise PowerbenchError(f"these are not the ops that the run began with: {names}")
        return rig_of(variants, named)


def _sha256_of(path: Path) -> str:
    """Return the SHA-256 checksum of a file of benchmarks, in hexadecimal."""
    return hashlib.sha256(source_of(path)).hexdigest()


def _is_positive_below(value: Any, limit: float) -> bool:
    """Whether a value is a real number, and no bool, that lies above 0 and below `limit`."""
    return not isinstance(value, bool) and isinstance(value, Real) and 0 < float(value) < limit
