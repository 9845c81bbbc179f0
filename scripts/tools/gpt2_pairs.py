"""Writes twelve pairs of activations and weights from GPT-2, and the plans that measure them.

Usage:
    python scripts/tools/gpt2_pairs.py make DIR     # needs torch and transformers, and downloads the model
    python scripts/tools/gpt2_pairs.py plans DIR    # adds int8 pairs, the changed pairs, and a plan for each run

GPT-2 is OpenAI's (Radford and others, 2019). It reads two stretches of 1,024 tokens of Python's own documentation.
"""

import sys
from pathlib import Path

import numpy as np

LAYERS = (1, 6, 11)
MATRICES = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
PAIRS = [f"h{layer}-{name.replace('.c_', '-')}" for layer in LAYERS for name in MATRICES]


def make(folder: Path) -> None:
    from pydoc_data.topics import topics

    import torch
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = (kind.from_pretrained("openai-community/gpt2") for kind in (AutoModel, AutoTokenizer))
    tokens = torch.tensor(
        [tokenizer(" ".join(topics[name].split()))["input_ids"][:1024] for name in ("types", "execmodel")]
    )
    modules = (model.h[layer].get_submodule(name) for layer in LAYERS for name in MATRICES)
    for pair, module in zip(PAIRS, modules, strict=True):

        def save(module, inputs, pair=pair):
            np.savez(folder / pair, a=inputs[0].flatten(0, 1).half().numpy(), b=module.weight.detach().half().numpy())

        module.register_forward_pre_hook(save)
    with torch.no_grad():
        model.eval()(tokens)


def quantized(values: np.ndarray, axis: int) -> np.ndarray:
    """Symmetric, for each token or each output."""
    values = values.astype(np.float32)
    return np.rint(127 * values / np.abs(values).max(axis=axis, keepdims=True)).astype(np.int8)


def plans(folder: Path) -> None:
    from powerbench.workloads.gemm.model.what_if import CHANGES
    from powerbench.workloads.gemm.number_formats import FORMATS

    def plan(name: str, files: dict[str, str], keys: str) -> None:
        tables = (
            f'[[gemm]]\nexperiment = "{cell}"\na_file = "{file}.npz:a"\nb_file = "{file}.npz:b"\n{keys}\n'
            for cell, file in files.items()
        )
        (folder / f"{name}.toml").write_text(
            "\n".join(["rounds = 2\nshort_trials = true\nreference_every = 0\n", *tables])
        )

    changed = {}
    for pair in PAIRS:
        with np.load(folder / f"{pair}.npz") as stored:
            a, b = stored["a"], stored["b"]
        np.savez(folder / f"{pair}-int8", a=quantized(a, 1), b=quantized(b, 0))
        for name, change in CHANGES.items():
            found = change(a, np.ascontiguousarray(b.T), FORMATS["fp16"])
            np.savez(folder / f"{pair}-{name}", a=found.a, b=found.b.T)
            changed[f"{pair} {name}"] = f"{pair}-{name}"
    plain = {pair: pair for pair in PAIRS}
    plan("gpt2-fp16", plain | changed, 'sms = "quarter"')
    plan("gpt2-bf16", plain, 'sms = "quarter"\ndtype = "bf16"')
    plan("gpt2-int8", {pair: f"{pair}-int8" for pair in PAIRS}, 'sms = "quarter"')
    plan("gpt2-full", plain, 'regime = "full"')


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(exist_ok=True)
    {"make": make, "plans": plans}[sys.argv[1]](Path(sys.argv[2]))
