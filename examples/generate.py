"""Generates text with GPT-2, and gives the joules for each token in prefill and in decoding.

    python examples/generate.py --out runs/generate
    python examples/generate.py --out runs/tiny --device sim --batches 2 --batch 1 --prompt 32 --new 8    # with no GPU

It needs PyTorch and transformers, and downloads the model. The prompts are from Python's own documentation.
"""

import argparse
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import powerbench

WHERE, DTYPE = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--out", help="where to store the run")
parser.add_argument("--device", default="current", help="what to measure")
parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hugging Face Hub, or a folder")
for name, default in {"batches": 10, "batch": 128, "prompt": 896, "new": 64}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(args.model, dtype=DTYPE).to(WHERE)
tokenizer = AutoTokenizer.from_pretrained(args.model)
text = torch.tensor(tokenizer(" ".join(" ".join(topics.values()).split()), verbose=False).input_ids, device=WHERE)
prompts = text.unfold(0, args.prompt, 1)
torch.manual_seed(0)


@torch.inference_mode()
def next_tokens(tokens: torch.Tensor, cache: object = None) -> tuple[torch.Tensor, object]:
    """One more token for each sequence, and the keys and values of all before it."""
    output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
    return torch.multinomial(output.logits[:, -1].float().softmax(-1), 1), output.past_key_values


def generate() -> torch.Tensor:
    batch = prompts[torch.randint(len(prompts), (args.batch,), device=WHERE)]
    with powerbench.measure("prefill", device=args.device) as prefill:
        tokens, cache = next_tokens(batch)
        prefill.count(tokens=batch.numel())
    answer = [tokens]
    with powerbench.measure("decode", device=args.device) as decode:
        for _ in range(args.new):
            tokens, cache = next_tokens(tokens, cache)
            answer.append(tokens)
            decode.count(tokens=len(tokens))
    return torch.cat(answer, dim=1)


generate()  # The first batch loads the kernels.
with powerbench.recording(args.out, device=args.device) as path:
    answers = [generate() for _ in range(args.batches)]

print(repr(tokenizer.decode(answers[-1][0])))
print(powerbench.load(path).window_totals.filter(["name", "count_tokens", "j_per_tokens", "flags"]))
print(f"powerbench show {path}")
