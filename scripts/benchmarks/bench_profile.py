"""Shows how well `profile`'s parts sum to the step, how far each kind of operator is off, and how long it takes.

Usage: python scripts/benchmarks/bench_profile.py [--device sim] [--models transformer,...] [--reference-s S]
        [--chained] [--pooled] [--keep DIR]

The reference replays all of a step's calls in their order, on the step's own tensors, in one CUDA graph. A kind's
energy is that replay's, less that of the same replay without the kind. Where the rest would reach the power limit and
run at another clock, just enough pauses take the kind's place, and their energy is measured and taken out. Pauses for
all of each kind's time would make the kinds sum to about 102% of the replay. They fall at random, since a pattern that
repeats with the layers can beat against the sensor.
The reference is taken several times, since two graphs of the same calls can differ by 1.6%.
No call finds its inputs in the cache there, which makes a kind look costlier than it is. With --chained, calls read
what earlier ones made, as in the step. Then only the calls after a missing one lose that, so its kind looks cheaper.
The error is the sum of the kinds' absolute differences, as a share of the replay: a share of the real step, which is
given too, flatters one that waits for the host. Sharing by time gets the step's energy and the profile's times.
The models `compiled` and `graphs` are the transformer under torch.compile, the second with mode="reduce-overhead".
A compiled model gets the sum of its parts, and no reference: its kernels share buffers, so none can be left out.
With --pooled, the step is profiled again with a replay for each shape, which takes about a second a shape. A pooled
row's interval covers if it holds that shape's power, give or take the second profile's own interval.
The models are built from configs. On `sim` they are tiny, and the figures say nothing about hardware.
"""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch.utils._pytree import tree_map_only

import powerbench
from powerbench.profiler.operators import is_plain, tensors_in
from powerbench.profiler.simulated import SimCost, charge
from powerbench.profiler.watching import Call, CallOutcome, watch
from powerbench.store.reader import open_run

Step = Callable[[], object]
LEAST_SHARE, SMALL = 0.02, "small kinds"
"""Kinds with less of the operators' energy are left out together, since each reference takes seconds."""
WAITING_OPERATORS = ("aten._local_scalar_dense", "aten.nonzero", "aten.equal")
"""No CUDA graph can hold these, so the error by kind leaves them out on both sides."""
PAUSE_S, PAUSE_CYCLES, PAUSES_ALONE = 2.5e-4, 500_000, 40
WHOLE, PAUSES, REFERENCES = "whole", "pauses", 4
NARROW = 0.2
WIDE = {"width": 4096, "layers": 3}
MOST_UNEXPLAINED, MOST_ERROR, MOST_S, AT_OPERATORS = 0.03, 0.04, 60.0, 2000


class Kept(NamedTuple):
    """One call of the step. Its cost is known only on `sim`."""

    kind: str
    call: partial[object]
    cost: SimCost | None
    output: object = None


def llama(device: str, width: int = 1024, layers: int = 18) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    width, words = (width, 32000) if device == "cuda" else (64, 256)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": max(width // 128, 8)}
    config = LlamaConfig(**sizes, num_hidden_layers=layers, vocab_size=words)
    with torch.device(device):
        return LlamaForCausalLM(config).to(torch.bfloat16)


def batch_for(model: Any, device: str) -> Any:
    return torch.randint(model.config.vocab_size, (8, 1024) if device == "cuda" else (2, 32), device=device)


def training(model: Any, optimizer: Any, loss: Callable[[], Any]) -> tuple[Step, Any]:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step, model


def transformer(device: str, mode: str | None = None, **sizes: int) -> tuple[Step, Any]:
    model = llama(device, **sizes)
    tokens = batch_for(model, device)
    # A small rate keeps the gradients from vanishing as the one batch is learnt.
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, foreach=True)
    forward = torch.compile(model, mode=mode) if mode else model
    return training(model, optimizer, lambda: forward(tokens, labels=tokens, use_cache=False).loss)


def classifying(model: Any, device: str, mode: str | None = None) -> tuple[Step, Any]:
    batch, side = (128, 224) if device == "cuda" else (2, 32)
    model = model.to(device, memory_format=torch.channels_last)
    images = torch.randn(batch, 3, side, side, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device=device)
    forward = torch.compile(model, mode=mode) if mode else model

    def loss() -> Any:
        with torch.autocast(device, torch.bfloat16):
            return torch.nn.functional.cross_entropy(forward(images), labels)

    return training(model, torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9, foreach=True), loss)


def resnet(device: str, mode: str | None = None) -> tuple[Step, Any]:
    from torchvision.models import resnet50

    return classifying(resnet50(), device, mode)


def from_timm(name: str, device: str) -> tuple[Step, Any]:
    """On `sim`, a small one of timm's models stands for it."""
    import timm

    return classifying(timm.create_model(name if device == "cuda" else "resnet10t"), device)


def decode(device: str) -> tuple[Step, Any]:
    model = llama(device).eval()
    prompt = torch.randint(model.config.vocab_size, (1, 512 if device == "cuda" else 16), device=device)
    with torch.no_grad():
        cache = model(prompt, use_cache=True).past_key_values

    @torch.no_grad()
    def step() -> None:
        model(prompt[:, -1:], past_key_values=cache, use_cache=True).logits.argmax(-1)
        cache.crop(-1)

    return step, model


def prefill(device: str) -> tuple[Step, Any]:
    model = llama(device, **WIDE).eval()
    tokens = batch_for(model, device)
    return torch.no_grad()(lambda: model(tokens, use_cache=False)), model


MODELS = {"transformer": transformer, "resnet": resnet, "decode": decode}
MODELS["swin"] = partial(from_timm, "swin_tiny_patch4_window7_224")
MODELS["held-out"] = partial(from_timm, "mixer_b16_224")
"""No run of MLP-Mixer has led to a change in the energies that `profile` gives. One widened pooled reductions."""
AT_LIMIT = {"prefill": prefill, "wide": partial(transformer, **WIDE)}
"""These have no reference: at the power limit, a kind that is left out moves the clock of all the others.
On an H100, `wide` is replayed in parts."""
COMPILED = {"compiled": partial(transformer, mode="default"), "graphs": partial(transformer, mode="reduce-overhead")}
COMPILED["compiled-wide"] = partial(transformer, mode="default", **WIDE)
"""The last is meant to run at the power limit."""
COMPILED["compiled-resnet"] = partial(resnet, mode="default")
"""No compiled convolutional model has led to a change in `profile`."""
MODELS |= AT_LIMIT | COMPILED


def kept_calls(step: Step, device: str) -> list[Kept]:
    """Every call that a CUDA graph can hold. Those that work in place write to new tensors, to keep their inputs."""
    kept = []

    def observe(call: Call) -> Callable[[CallOutcome], None]:
        cost = charge(call.operator, call.args, call.kwargs) if device == "cpu" else lambda _: None

        def finish(outcome: CallOutcome) -> None:
            operator, output, _ = outcome
            tensors = [*call.inputs, *([output] if isinstance(output, torch.Tensor) else [])]
            is_moved = operator.kind == "copy" and len({each.device for each in tensors}) > 1
            waits = operator.name in WAITING_OPERATORS
            if any(x.device.type == device for x in tensors) and not (is_moved or waits or operator.not_replayed):
                replayed = partial(operator.out_of_place or operator.function, *call.args, **call.kwargs)
                kept.append(Kept(operator.kind, replayed, cost(output), output))

        return finish

    watch(step, None, observe)
    return kept


def key_of(tensor: Any) -> int | None:
    return tensor.untyped_storage()._cdata if is_plain(tensor) else None


def layout_of(tensor: Any) -> object:
    return tensor.untyped_storage().nbytes(), tensor.storage_offset(), tensor.shape, tensor.stride()


def call_chained(kept: list[Kept]) -> None:
    """Each call reads the new outputs of earlier ones, which are freed after their last use."""
    made: dict[int | None, Any] = {}
    last = {key_of(x): at for at, each in enumerate(kept) for x in tensors_in((each.call.args, each.output))}

    def renewed(old: Any) -> Any:
        if (storage := made.get(key_of(old))) is None:
            return old
        return old.new_empty(0).set_(storage, old.storage_offset(), old.shape, old.stride())

    for at, each in enumerate(kept):
        args, kwargs = tree_map_only(torch.Tensor, renewed, (each.call.args, each.call.keywords))
        outputs = zip(tensors_in(each.output), tensors_in(each.call.func(*args, **kwargs)), strict=False)
        made |= {key_of(x): y.untyped_storage() for x, y in outputs if is_plain(x) and layout_of(x) == layout_of(y)}
        made = {key: storage for key, storage in made.items() if last[key] > at}


def replay_of(kept: list[Kept], chained: bool = False) -> Step:
    def replay() -> None:
        with torch.no_grad():
            if chained:
                call_chained(kept)
            else:
                for each in kept:
                    each.call()

    if kept[0].cost is not None:
        seconds, added_j = map(sum, zip(*(each.cost for each in kept), strict=True))
        replay.sim_cost = seconds, added_j / seconds
    return replay


def without(kept: list[Kept], left_out: list[bool], pauses: int, pause: Kept, seed: int) -> list[Kept]:
    """The calls, with so many pauses in place of some."""
    places = np.random.default_rng(seed).choice(np.flatnonzero(left_out), pauses)
    counts = np.bincount(places, minlength=len(kept))
    calls = []
    for call, is_left_out, count in zip(kept, left_out, counts, strict=True):
        calls += [pause] * count + [call] * (not is_left_out)
    return calls


def reference(kept: list[Kept], pauses: Any, options: argparse.Namespace, out: Path, seed: int) -> Any:
    """One row for each kind in `pauses`, and one for the whole replay."""
    pause = Kept("", partial(torch.cuda._sleep, PAUSE_CYCLES), None)
    if options.device:
        pause = Kept("", partial(int), SimCost(PAUSE_S, 0.0))
    variants = {WHOLE: replay_of(kept, options.chained)}
    for name, count in pauses.items():
        left_out = [(each.kind if each.kind in pauses else SMALL) == name for each in kept]
        variants[name] = replay_of(without(kept, left_out, count, pause, seed), options.chained)
    # A tensor shows `bench` the device.
    anchor = torch.zeros(1, device="cpu" if options.device else "cuda")
    variants[PAUSES] = replay_of(
        [*[pause] * PAUSES_ALONE, Kept("", partial(torch.add, anchor, 1), pause.cost and SimCost(0.0, 0.0))]
    )
    max_s = options.reference_s / REFERENCES
    run = powerbench.bench(variants, device=options.device, out=out, graph=True, precision=1e-4, max_s=max_s)
    if run.failures:
        raise SystemExit(f"the reference failed:\n{next(iter(run.failures.values()))}")
    cells = run.cells.set_index("name")
    joules, seconds = cells.energy_per_op_j, cells.time_per_op_s
    paused = (pauses / PAUSES_ALONE).reindex(cells.index)
    taken = cells[["sm_mhz"]].assign(
        energy_j=(joules[WHOLE] - joules + paused * joules[PAUSES]).fillna(joules),
        time_s=(seconds[WHOLE] - seconds + paused * seconds[PAUSES]).fillna(seconds),
    )
    return taken.drop(PAUSES)


def pauses_needed(profile: Any, kinds: Any) -> Any:
    """For each kind, how many keep the others at the power of all the kinds, or else a tenth under the limit."""
    total, idle_w = kinds.sum(), profile.cells.set_index("kernel").power_w["idle"]
    most_w = max(total.energy_j / total.time_s, 0.9 * open_run(profile.path).manifest.devices[0].power_limit_w)
    rest = total - kinds
    return np.ceil(((rest.energy_j - most_w * rest.time_s) / (most_w - idle_w)).clip(lower=0) / PAUSE_S).astype(int)


def errors(profile: Any, kept: list[Kept], options: argparse.Namespace, out: Path) -> str:
    """How far the profile and sharing by time are off. It prints each kind's figures."""
    rows = profile.operators.dropna(subset=["kind", "energy_j"]).query("name not in @WAITING_OPERATORS")
    shares = rows.groupby("kind").energy_j.sum() / rows.energy_j.sum()
    names = {kind: kind if share >= LEAST_SHARE else SMALL for kind, share in shares.items()}
    ours = rows.groupby(rows.kind.map(names))[["energy_j", "time_s"]].sum()
    pauses, taken = pauses_needed(profile, ours), []
    for seed in range(REFERENCES):
        taken.append(reference(kept, pauses, options, out / str(seed), seed))
        release()
    each_kind = pd.concat(taken).groupby("name")
    means = each_kind.mean()
    whole = means.loc[WHOLE]
    table = ours.assign(
        reference_j=means.energy_j,
        standard_error_j=each_kind.energy_j.sem(),
        reference_s=means.time_s,
        reference_mhz=means.sm_mhz,
        pauses=pauses,
        by_time_j=profile.step_energy_j * ours.time_s / profile.cells.time_per_op_s[0],
    )
    print(table.to_string(float_format="{:.4g}".format))
    noise_j = (2 / np.pi) ** 0.5 * table.standard_error_j.sum()
    print(
        f"The whole replay takes {whole.energy_j:.4g} J and {whole.time_s:.4g} s at {whole.sm_mhz:.0f} MHz, "
        f"and its kinds sum to {table.reference_j.sum() / whole.energy_j:.1%} of that. "
        f"Its noise alone would give an exact profile an error of {noise_j / whole.energy_j:.1%}."
    )
    off_j, by_time_j = ((table[name] - table.reference_j).abs().sum() for name in ("energy_j", "by_time_j"))
    in_shares = (table.energy_j / table.energy_j.sum() - table.reference_j / table.reference_j.sum()).abs().sum()
    error = off_j / whole.energy_j
    return (
        f"error by kind {error:.1%}{verdict(error <= MOST_ERROR)}, or {off_j / profile.step_energy_j:.1%} of the real "
        f"step, or {in_shares:.1%} in the kinds' shares; by time {by_time_j / whole.energy_j:.1%}"
    )


def coverage(profile: Any, step: Step, model: Any, options: argparse.Namespace, out: Path) -> str:
    """How many pooled rows' intervals hold what each shape takes when it is measured alone. It prints those rows."""
    with mock.patch.multiple("powerbench.profiler.pools", _LEAST_SHARE=0.0, _MOST_POOLS=10**6):
        alone = powerbench.profile(step, model=model, device=options.device, out=out)
    pooled, truths = (run.shapes.dropna(subset="energy_j") for run in (profile, alone))
    rows = pooled.query("pooled > 0").merge(truths, on=["name", "phase", "kind", "shape"], suffixes=("", "_alone"))
    if rows.empty:
        return "no row is pooled"
    width_j, noise_j = (
        rows[name].map(lambda ends: (ends[1] - ends[0]) / 2) for name in ("energy_ci_j", "energy_ci_j_alone")
    )
    # The two profiles time a shape apart, so its power is compared.
    off = rows.power_w_alone / rows.power_w - 1
    rows = rows.assign(width=width_j / rows.energy_j, off=off, noise=noise_j / rows.energy_j_alone)
    rows = rows.assign(covers=rows.off.abs() <= rows.width + rows.noise, shape=rows["shape"].str[:40])
    columns = ["name", "phase", "shape", "calls", "time_s", "power_w", "width", "off", "noise", "covers"]
    print(rows[columns].to_string(float_format="{:.3g}".format, max_colwidth=40))
    narrow = rows[rows.width <= NARROW]
    return (
        f"{rows.covers.sum()} of {len(rows)} pooled rows' intervals cover{verdict(rows.covers.mean() >= 0.95)}, and "
        f"{narrow.covers.sum()} of the {len(narrow)} within ±{NARROW:.0%}; the median is ±{rows.width.median():.0%}"
    )


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def judged(name: str, options: argparse.Namespace, folder: Path) -> str:
    device = "cpu" if options.device == "sim" else "cuda"
    torch.manual_seed(0)
    step, model = MODELS[name](device)
    if name in COMPILED:
        # Compiling is no part of the profile's time.
        torch.compiler.reset()
        step()
    began_s = time.perf_counter()
    profile = powerbench.profile(step, model=model, device=options.device, out=folder / name)
    seconds, operators = time.perf_counter() - began_s, int(profile.operators.calls.sum())
    print(f"\n== {name}\n{profile}\n", flush=True)
    left = profile.unexplained_j / profile.step_energy_j
    said = f"{name}: {operators:,} operators in {seconds:.0f} s"
    said += verdict(seconds <= MOST_S) if operators >= AT_OPERATORS else ""
    said += f"; {left:+.1%} of {profile.step_energy_j:.4g} J unexplained{verdict(abs(left) <= MOST_UNEXPLAINED)}"
    if options.reference_s and name not in AT_LIMIT | COMPILED:
        said += "; " + errors(profile, kept_calls(step, device), options, folder / f"{name}-reference")
    if options.pooled:
        said += "; " + coverage(profile, step, model, options, folder / f"{name}-alone")
    print(said, flush=True)
    return said


def verdict(is_met: bool) -> str:
    return " (met)" if is_met else " (MISSED)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["sim"], help="default: the GPU")
    parser.add_argument("--models", default=",".join(MODELS), type=lambda text: text.split(","))
    parser.add_argument("--reference-s", type=float, default=150.0, help="for each model's reference; 0 skips it")
    parser.add_argument("--chained", action="store_true", help="each graph then needs the step's memory")
    parser.add_argument("--pooled", action="store_true", help="check the intervals of pooled rows")
    parser.add_argument("--keep", type=Path, help="a folder to store the runs in")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no model is called {', '.join(unknown)}")
    if options.device is None and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. For a dry run, give --device sim")
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            lines.append(judged(name, options, options.keep or Path(scratch)))
            release()
    print("\nSIMULATED: these figures say nothing about hardware." if options.device else "", *lines, sep="\n")


if __name__ == "__main__":
    main()
