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
from powerbench.campaign.lengths import default_lengths
from powerbench.campaign.prepare import Prepared, refuse_another_rig
from powerbench.campaign.rig import choice_of
from powerbench.campaign.runner import Chores
from powerbench.campaign.session import Progress, Session
from powerbench.core.errors import PowerbenchError
from powerbench.core.formats import listing, printable
from powerbench.core.plan import Plan
from powerbench.core.run import FORMAT_VERSION, Manifest
from powerbench.stats.stopping import LEAST_TRIALS
from powerbench.store.calibrations import model_for
from powerbench.store.files import check_unused
from powerbench.store.reader import open_run
from powerbench.store.stored_run import StoredRun
from powerbench.usercode.benchmarks import Benchmark, checked_name, checked_ops
from powerbench.usercode.devices import named_device, order_seed
from powerbench.usercode.files import load_benchmarks, source_of

_LONGEST_S = 86_400.0
_MOST_ROUNDS = 1000
_MOST_TRIALS = 100_000
Tell = Callable[[str], None]


class _PreparedBench(Prepared):
    """A run of `bench`, whose plan has as many rounds as could fit in its time."""

    def _measure(self, session: Session, progress: Progress, chores: Chores) -> None:
        rig = session.keep_open(cast(BenchRig, self.rig))
        Rounds(session, rig.ops, progress).run()

    @property
    def footprint(self) -> Footprint:
        planned, first = super().footprint, cast(BenchCell, self.plan.cells[0])
        limit_s = first.options.seconds_for(len(self.plan.cells))
        return dataclasses.replace(planned, expected_s=min(planned.expected_s, limit_s))


def checked_options(
    precision: Any, max_s: Any, check: Any, baseline: Any, graph: bool, rotate: bool, per: Any
) -> BenchOptions:
    if not _is_between(precision, 1):
        raise PowerbenchError("precision is a share between 0 and 1, such as 0.005")
    if max_s is not None and not _is_between(max_s, _LONGEST_S):
        raise PowerbenchError(f"max_s is a number of seconds above 0 and below {_LONGEST_S:,.0f}")
    if not isinstance(check, bool) and check != 0 and not _is_between(check, 1):
        raise PowerbenchError("the check's tolerance is 0, or a share below 1, such as 1e-3")
    return BenchOptions(
        precision=float(precision),
        max_s=max_s and float(max_s),
        check=check if isinstance(check, bool) else float(check),
        baseline=None if baseline is None else checked_name(baseline),
        per=None if per is None else checked_name(per),
        graph=bool(graph),
        rotate=bool(rotate),
    )


def benchmarks_of(given: object, counts: object, options: BenchOptions) -> list[Benchmark]:
    """What a program gave: an op, a dict of them, a benchmark, or a list of benchmarks."""
    several: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if several and all(isinstance(each, Benchmark) for each in several):
        if counts is not None:
            raise PowerbenchError('a benchmark gives its own counts, as in `return op, {"flops": 2e9}`')
        return several
    if isinstance(given, list | tuple | str | Path):
        raise PowerbenchError(
            'bench takes an op, a dict of them as in {"eager": f, "fused": g}, a benchmark, or a list of benchmarks. '
            "For a file, use the command `powerbench bench`."
        )
    if options.rotate:
        raise PowerbenchError(
            "to rotate inputs, bench must set them up again. Give it a @powerbench.benchmark function."
        )
    ops = checked_ops(given if isinstance(given, Mapping) else {"op": given}, counts)
    unnamed = Benchmark(lambda: (ops.variants, ops.counts), {})
    unnamed.name = ""
    return [unnamed]


def prepare_file(
    path: Path, keywords: Sequence[str], options: BenchOptions, device: str | None, out: Path | None, tell: Tell
) -> Prepared:
    options = replace(options, file=str(path.resolve()), sha256=_digest(path), keywords=tuple(keywords))
    return prepare(printable(path.stem), lambda: load_benchmarks(path, keywords), options, device, out, tell)


def prepare(
    name: str,
    benchmarks: Callable[[], Sequence[Benchmark]],
    options: BenchOptions,
    device: str | None,
    out: Path | None,
    tell: Tell = lambda _: None,
) -> Prepared:
    """All that can be refused is, before the user's code runs."""
    if out is not None:
        check_unused(out)
    named = None if device is None else named_device(device)
    with closed_on_failure(Variants(benchmarks(), options, tell)) as variants:
        variants.prepare()
        rig = rig_of(variants, named)
    model, cells = model_for(rig.device), tuple(each.cell for each in variants.ready)
    settle_s, count_s = default_lengths(rig.device, model, short=True)
    fitting = math.ceil(options.seconds_for(len(cells)) / len(cells) / (settle_s + count_s))
    rounds = max(min(fitting, _MOST_ROUNDS, _MOST_TRIALS // len(cells)), LEAST_TRIALS)
    seed = order_seed(rig.device)
    plan = Plan(name=name, seed=seed, rounds=rounds, settle_s=settle_s, count_s=count_s, cells=cells)
    failures = tuple(variants.failures)
    manifest = Manifest(FORMAT_VERSION, "plan", (rig.device,), (model,), (), plan, rig.backend, failures=failures)
    return _PreparedBench(rig, plan, manifest, out)


def prepare_again(given: object, counts: object, device: str | None, out: Path | None) -> Prepared:
    """Resumes a run of a program's callables, with the options that it began with."""
    if out is None:
        raise PowerbenchError("name the run to resume, as `out`")
    stored = open_run(out)
    if stored.manifest.plan is None or not isinstance(first := stored.manifest.plan.cells[0], BenchCell):
        raise PowerbenchError(f"{out} is not a run of `bench`")
    return prepare_resumed(stored, benchmarks_of(given, counts, first.options), device)


def prepare_resumed(stored: StoredRun, benchmarks: Sequence[Benchmark] | None, device: str | None) -> Prepared:
    """Return a stopped run, ready to go on. Without `benchmarks`, they are loaded from the file that it began with."""
    manifest = stored.manifest
    assert manifest.plan is not None
    rig = _reopened(manifest, benchmarks, device or choice_of(manifest.devices[0]))
    with closed_on_failure(rig):
        refuse_another_rig(stored.path, manifest, rig)
    return _PreparedBench(rig, manifest.plan, manifest, stored.path)


def _reopened(manifest: Manifest, benchmarks: Sequence[Benchmark] | None, device: str | None) -> BenchRig:
    """Set a stored run's ops up again, and return their rig."""
    assert manifest.plan is not None
    options = next(cell.options for cell in manifest.plan.cells if isinstance(cell, BenchCell))
    named = None if device is None else named_device(device)
    if benchmarks is None:
        if options.file is None:
            raise PowerbenchError("a program gave this run its ops. Call `powerbench.bench` again with resume=True.")
        if _digest(Path(options.file)) != options.sha256:
            raise PowerbenchError(f"{printable(options.file)} has changed since the run began. Start a new run.")
        benchmarks = load_benchmarks(Path(options.file), options.keywords)
    failed = {each.label for each in manifest.failures}
    with closed_on_failure(Variants(benchmarks, replace(options, check=False), lambda _: None, failed)) as variants:
        variants.prepare()
        wanted = {cell.label() for cell in manifest.plan.cells} - failed
        if other := wanted ^ {each.cell.label() for each in variants.ready}:
            raise PowerbenchError(f"these are not the ops that the run began with: {listing(sorted(other), 3, '; ')}")
        return rig_of(variants, named)


def _digest(path: Path) -> str:
    return hashlib.sha256(source_of(path)).hexdigest()


def _is_between(value: Any, top: float) -> bool:
    return not isinstance(value, bool) and isinstance(value, Real) and 0 < float(value) < top
