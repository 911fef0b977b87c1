"""Turn a Hugging Face checkpoint into a BF16 GGUF file, without torch.

It handles only what SmolLM2, SmolLM3 and Granite 3 use: the Llama layout, bfloat16 safetensors
and a byte-level BPE vocabulary.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

FILES = ["*.safetensors", "config.json", "tokenizer*.json", "chat_template.jinja"]
# model_type: (llama.cpp's architecture, its name for the pre-tokenizer)
_FAMILIES = {
    "llama": (gguf.MODEL_ARCH.LLAMA, "smollm"),
    "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
    "granite": (gguf.MODEL_ARCH.GRANITE, "refact"),
}


def convert(folder: Path, target: Path, template: str | None = None) -> None:
    """The model keeps its own chat template unless another is given."""
    config = _read(folder / "config.json")
    architecture, pre_tokenizer = _FAMILIES[config["model_type"]]
    out = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    _add_shape(out, config)
    _add_vocabulary(out, config, _read(folder / "tokenizer.json"))
    out.add_tokenizer_pre(pre_tokenizer)
    out.add_chat_template(template or _own_template(folder))

    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, bits in _tensors(folder):
        if (part := name.split(".")[-2]) in heads:
            bits = _pair_rotary_rows(bits, heads[part])
        name = names.get_name(name, try_suffixes=[".weight"])
        if bits.ndim == 1:  # norms are kept as float32, whose upper half is the bfloat16
            out.add_tensor(name, (bits.astype(np.uint32) << 16).view(np.float32))
        else:
            out.add_tensor(name, bits.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file(progress=True)
    out.close()


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _own_template(folder: Path) -> str:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text("utf-8")
    return _read(folder / "tokenizer_config.json")["chat_template"]


def _add_shape(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    if config["model_type"] == "granite":
        out.add_attention_scale(config["attention_multiplier"])
        out.add_embedding_scale(config["embedding_multiplier"])
        out.add_residual_scale(config["residual_multiplier"])
        out.add_logit_scale(config["logits_scaling"])


def _add_vocabulary(out: gguf.GGUFWriter, config: dict[str, Any], tokenizer: Any) -> None:
    kind, added = gguf.TokenType, tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    kinds = {t["content"]: kind.CONTROL if t["special"] else kind.USER_DEFINED for t in added}
    vocabulary = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    out.add_tokenizer_model("gpt2")
    out.add_token_list(vocabulary)
    out.add_token_types([kinds.get(token, kind.NORMAL) for token in vocabulary])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)


def _tensors(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor's name and bfloat16 bits, from every shard."""
    for shard in sorted(folder.glob("*.safetensors")):
        raw = np.memmap(shard, dtype=np.uint8, mode="r")
        body = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        header = json.loads(raw[8:body].tobytes())
        header.pop("__metadata__", None)
        for name, info in header.items():
            if info["dtype"] != "BF16":
                raise SystemExit(f"{name}: expected BF16, found {info['dtype']}")
            start, end = info["data_offsets"]
            bits = np.asarray(raw[body + start : body + end]).view("<u2")
            yield name, bits.reshape(info["shape"])


def _pair_rotary_rows(weight: np.ndarray, heads: int) -> np.ndarray:
    """The checkpoint rotates row i with row i + half; llama.cpp rotates neighbours."""
    per_head = weight.shape[0] // heads
    within = np.arange(per_head).reshape(2, -1).T.ravel()
    return weight[(np.arange(heads)[:, None] * per_head + within).ravel()]
