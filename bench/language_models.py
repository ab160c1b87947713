"""Language models for `llama-server`, and that engine itself."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from bench.peers import install

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_CPP = "9222"


def llama_server() -> Path:
    def build(folder: Path) -> None:
        remedy = "llama-server comes from conda-forge, so install micromamba"
        install.conda_forge(folder, remedy, f"llama.cpp={LLAMA_CPP}")

    return install.cached(f"llama.cpp-{LLAMA_CPP}", build) / "bin/llama-server"


def smollm_folder() -> Path:
    return Path(
        snapshot_download(
            SMOLLM, allow_patterns=["*.json", "*.safetensors", "*.txt"], ignore_patterns=["*/*"]
        )
    )


def smollm_gguf() -> Path:
    """In 16-bit floats, so that it answers as the folder does."""

    def build(folder: Path) -> None:
        from safetensors.torch import load_file

        source = smollm_folder()
        config, tokenizer, options = (
            json.loads((source / f"{name}.json").read_text())
            for name in ("config", "tokenizer", "tokenizer_config")
        )
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
        tensors = {}
        for name, tensor in load_file(source / "model.safetensors").items():
            values = tensor.float().numpy()
            # llama.cpp rotates neighbouring values, where transformers rotates a head's two halves.
            if count := heads.get(name.split(".")[-2]):
                values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            tensors[str(names.get_name(name, try_suffixes=[".weight"]))] = values
        vocabulary = tokenizer["model"]["vocab"]
        merges = [it if isinstance(it, str) else " ".join(it) for it in tokenizer["model"]["merges"]]
        tokens = sorted(vocabulary, key=vocabulary.get)
        _write(folder / "smollm.gguf", config, tensors, tokens, merges, options["chat_template"])

    return install.cached("smollm2-135m-gguf-1", build) / "smollm.gguf"


def tiny_gguf(folder: Path, width: int = 64, layers: int = 1) -> Path:
    """Random weights, whose tokens are printable letters. By default it takes microseconds a token."""
    random = np.random.default_rng(0)
    tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *map(chr, range(33, 127)), "Ġ", "Ċ", "ab"]
    config = {
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
    }
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    blocks = [f"blk.{layer}" for layer in range(layers)]
    shapes = {f"{block}.{name}": (width, width) for block in blocks for name in matrices}
    shapes |= dict.fromkeys(("token_embd", "output"), (len(tokens), width))
    tensors = {f"{name}.weight": random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    norms = ["output_norm", *(f"{block}.{name}" for block in blocks for name in ("attn_norm", "ffn_norm"))]
    tensors |= {f"{name}.weight": np.ones(width) for name in norms}
    # It never chooses a special token, and so never stops by itself.
    tensors["output.weight"][:3] = 0
    template = "{% for it in messages %}{{ it.role }}: {{ it.content }}\n{% endfor %}assistant: "
    return _write(folder / "tiny.gguf", config, tensors, tokens, ["a b"], template)


def _write(
    path: Path,
    config: Mapping[str, Any],
    tensors: Mapping[str, Any],
    tokens: list[str],
    merges: list[str],
    template: str,
) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if it.startswith("<|") else gguf.TokenType.NORMAL for it in tokens]
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(tokens.index("<|im_start|>"))
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float32 if values.ndim == 1 else np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
