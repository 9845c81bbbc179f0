"""Writes SmolLM2-135M-Instruct as a GGUF file, for the tests of `llm` against a real llama.cpp.

Usage: python scripts/tools/small_gguf.py MODEL.gguf

It needs the packages gguf, huggingface_hub, ml-dtypes and safetensors, and downloads 270 MB. llama.cpp's own converter
is not in its binary packages, and needs PyTorch.
"""

import json
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401 - it teaches NumPy the weights' type, bfloat16.
import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def interleaved(weights: np.ndarray, heads: int) -> np.ndarray:
    """Reorder a projection's rows from the halves that Transformers rotates to the pairs that llama.cpp does."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def main(out: str) -> None:
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    config, tokenizer, tokenizer_config = (
        json.loads(Path(hf_hub_download(MODEL, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weights = weights.astype(np.float32)
        if (projection := name.split(".")[-2]) in heads:
            weights = interleaved(weights, heads[projection])
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
