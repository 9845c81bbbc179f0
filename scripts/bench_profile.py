"""How well `profile`'s parts sum to the step, how far each kind of operator is off, and how long it takes.

    python scripts/bench_profile.py [--device sim] [--models transformer,resnet,decode,held-out,wide] [--keep DIR]

The reference replays all of a step's calls in their order, on the step's own tensors, in one CUDA graph. A kind's
energy is that replay's, less that of the same replay without the kind. Pauses take the kind's place, and their energy
is measured and taken out: with nothing there, the rest can reach the power limit and run at another clock.
The error is the sum of the kinds' absolute differences, as a share of the replay: a share of the real step, which is
given too, flatters one that waits for the host. Sharing by time gets the step's energy and the profile's times.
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

import pandas as pd
import torch

import powerbench
from powerbench.profiler.operators import Operator
from powerbench.profiler.simulated import Cost, charge
from powerbench.profiler.watching import Call, watch

Step = Callable[[], object]
LEAST_SHARE, SMALL = 0.02, "small kinds"
"""Kinds with less of the operators' energy are left out together, since each reference takes seconds."""
WAITING_OPERATORS = ("aten._local_scalar_dense", "aten.nonzero", "aten.equal")
"""No CUDA graph can hold these, so the error by kind leaves them out on both sides."""
PAUSE_S, PAUSE_CYCLES, PAUSES_ALONE = 2.5e-4, 500_000, 40
WHOLE = ("whole", "whole again")
"""Its noise is in every kind's figure, so it gets two turns in a round."""
MOST_UNEXPLAINED, MOST_ERROR, MOST_S, AT_OPERATORS = 0.03, 0.04, 60.0, 2000


class Kept(NamedTuple):
    """One call of the step. Its cost is known only on `sim`."""

    kind: str
    call: Step
    cost: Cost | None


def llama(device: str, width: int = 1024, layers: int = 18) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    width, words = (width, 32000) if device == "cuda" else (64, 256)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": max(width // 128, 8)}
    config = LlamaConfig(**sizes, num_hidden_layers=layers, vocab_size=words)
    with torch.device(device):
        return LlamaForCausalLM(config).to(torch.bfloat16)


def training(model: Any, optimizer: Any, loss: Callable[[], Any]) -> tuple[Step, Any]:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step, model


def transformer(device: str, **sizes: int) -> tuple[Step, Any]:
    model = llama(device, **sizes)
    tokens = torch.randint(model.config.vocab_size, (8, 1024) if device == "cuda" else (2, 32), device=device)
    # A small rate keeps the gradients from vanishing as the one batch is learnt.
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, foreach=True)
    return training(model, optimizer, lambda: model(tokens, labels=tokens, use_cache=False).loss)


def classifying(model: Any, device: str) -> tuple[Step, Any]:
    batch, side = (128, 224) if device == "cuda" else (2, 32)
    model = model.to(device, memory_format=torch.channels_last)
    images = torch.randn(batch, 3, side, side, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device=device)

    def loss() -> Any:
        with torch.autocast(device, torch.bfloat16):
            return torch.nn.functional.cross_entropy(model(images), labels)

    return training(model, torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9, foreach=True), loss)


def resnet(device: str) -> tuple[Step, Any]:
    from torchvision.models import resnet50

    return classifying(resnet50(), device)


def held_out(device: str) -> tuple[Step, Any]:
    """Swin was never run while `profile` was built. On `sim`, another of timm's models stands for it."""
    import timm

    return classifying(timm.create_model("swin_tiny_patch4_window7_224" if device == "cuda" else "resnet10t"), device)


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


MODELS = {"transformer": transformer, "resnet": resnet, "decode": decode, "held-out": held_out}
AT_LIMIT = {"wide": partial(transformer, width=4096, layers=3)}
"""These have no reference: at the power limit, a kind that is left out moves the clock of all the others."""
MODELS |= AT_LIMIT


def kept_calls(step: Step, device: str) -> list[Kept]:
    """Every call that a CUDA graph can hold. Those that work in place write to new tensors, to keep their inputs."""
    kept = []

    def observe(call: Call) -> Callable[[Operator, object], None]:
        cost = charge(call.operator, call.args, call.kwargs) if device == "cpu" else lambda _: None

        def finish(operator: Operator, output: Any) -> None:
            tensors = [*call.inputs, *([output] if isinstance(output, torch.Tensor) else [])]
            is_moved = operator.kind == "copy" and len({each.device for each in tensors}) > 1
            waits = operator.name in WAITING_OPERATORS
            if any(x.device.type == device for x in tensors) and not (is_moved or waits or operator.not_replayed):
                function = operator.twin or operator.function
                kept.append(Kept(operator.kind, partial(function, *call.args, **call.kwargs), cost(output)))

        return finish

    watch(step, None, observe)
    return kept


def replay_of(kept: list[Kept]) -> Step:
    calls = [each.call for each in kept]

    def replay() -> None:
        with torch.no_grad():
            for call in calls:
                call()

    if kept[0].cost is not None:
        seconds, added_j = map(sum, zip(*(each.cost for each in kept), strict=True))
        replay.sim_cost = seconds, added_j / seconds
    return replay


def without(kept: list[Kept], left_out: list[bool], seconds: float, pause: Kept) -> tuple[Step, int]:
    """The replay with pauses that last `seconds` in place of some calls, and the number of pauses."""
    calls, due, each = [], 0.0, seconds / PAUSE_S / max(sum(left_out), 1)
    for call, is_left_out in zip(kept, left_out, strict=True):
        before, due = int(due), due + each * is_left_out
        calls += [pause] * (int(due) - before) if is_left_out else [call]
    return replay_of(calls), int(due)


def errors(profile: Any, kept: list[Kept], options: argparse.Namespace, out: Path) -> tuple[float, float, float]:
    """The joules by which the profile and sharing by time are off, and the replay's. It prints each kind's figures."""
    rows = profile.operators.dropna(subset=["kind", "energy_j"]).query("name not in @WAITING_OPERATORS")
    shares = rows.groupby("kind").energy_j.sum() / rows.energy_j.sum()
    names = {kind: kind if share >= LEAST_SHARE else SMALL for kind, share in shares.items()}
    ours = rows.groupby(rows.kind.map(names))[["energy_j", "time_s"]].sum()
    pause = Kept("", partial(torch.cuda._sleep, PAUSE_CYCLES), None)
    if options.device:
        pause = Kept("", lambda: None, Cost(PAUSE_S, 0.0))
    variants, pauses = {name: replay_of(kept) for name in WHOLE}, {}
    for name, seconds in ours.time_s.items():
        variants[name], pauses[name] = without(kept, [names.get(x.kind, SMALL) == name for x in kept], seconds, pause)
    # A tensor shows `bench` the device.
    anchor = torch.zeros(1, device="cpu" if options.device else "cuda")
    variants["pauses"] = replay_of(
        [*[pause] * PAUSES_ALONE, Kept("", partial(torch.add, anchor, 1), pause.cost and Cost(0.0, 0.0))]
    )
    run = powerbench.bench(
        variants, device=options.device, out=out, graph=True, precision=1e-4, max_s=options.reference_s
    )
    if run.failures:
        raise SystemExit(f"the reference failed: {run.failures}")
    cells = run.cells.set_index("name")
    joules = cells.energy_per_op_j
    whole_j = joules[list(WHOLE)].mean()
    table = ours.assign(
        reference_j=whole_j - joules + pd.Series(pauses) * joules["pauses"] / PAUSES_ALONE,
        reference_half_j=cells.effect_ci.dropna().map(lambda ends: whole_j * (ends[1] - ends[0]) / 2),
        by_time_j=profile.step_energy_j * ours.time_s / profile.cells.time_per_op_s[0],
        reference_mhz=cells.sm_mhz,
    )
    print(table.to_string(float_format="{:.4g}".format))
    print(
        f"The whole replay takes {whole_j:.4g} J and {cells.time_per_op_s['whole']:.4g} s at "
        f"{cells.sm_mhz['whole']:.0f} MHz, and its kinds sum to {table.reference_j.sum() / whole_j:.1%} of that."
    )
    ours_j, by_time_j = ((table[name] - table.reference_j).abs().sum() for name in ("energy_j", "by_time_j"))
    return ours_j, by_time_j, whole_j


def judged(name: str, options: argparse.Namespace, folder: Path) -> str:
    device = "cpu" if options.device == "sim" else "cuda"
    torch.manual_seed(0)
    step, model = MODELS[name](device)
    began_s = time.perf_counter()
    profile = powerbench.profile(step, model=model, device=options.device, out=folder / name)
    seconds, operators = time.perf_counter() - began_s, int(profile.operators.calls.sum())
    print(f"\n== {name}\n{profile}\n", flush=True)
    left = profile.unexplained_j / profile.step_energy_j
    said = f"{name}: {operators:,} operators in {seconds:.0f} s"
    said += verdict(seconds <= MOST_S) if operators >= AT_OPERATORS else ""
    said += f"; {left:+.1%} of {profile.step_energy_j:.4g} J unexplained{verdict(abs(left) <= MOST_UNEXPLAINED)}"
    if options.reference_s and name not in AT_LIMIT:
        off_j, by_time_j, replay_j = errors(profile, kept_calls(step, device), options, folder / f"{name}-reference")
        error, of_step = off_j / replay_j, off_j / profile.step_energy_j
        said += f"; error by kind {error:.1%}{verdict(error <= MOST_ERROR)}, or {of_step:.1%} of the real step"
        said += f"; by time {by_time_j / replay_j:.1%}"
    print(said, flush=True)
    return said


def verdict(is_met: bool) -> str:
    return " (met)" if is_met else " (MISSED)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["sim"], help="default: the GPU")
    parser.add_argument("--models", default=",".join(MODELS), type=lambda text: text.split(","))
    parser.add_argument("--reference-s", type=float, default=50.0, help="for each model's reference; 0 skips it")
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
            gc.collect()
            torch.cuda.empty_cache()
    print("\nSIMULATED: these figures say nothing about hardware." if options.device else "", *lines, sep="\n")


if __name__ == "__main__":
    main()
