"""Converts SmolLM2-135M-Instruct (Hugging Face, Apache-2.0) to GGUF: python -m tests.support.smollm FILE

llama.cpp's own converter is not in its binary packages, and needs PyTorch. This one knows a single model.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def convert(destination):
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((source / "config.json").read_bytes())
    unfinished = destination.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_shape(writer, config)
    add_vocabulary(writer, source)
    add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(destination)


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    special = {token["content"] for token in tokenizer["added_tokens"]}
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if each in special else "NORMAL"] for each in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def add_weights(writer, source, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in safetensors.deserialize((source / "model.safetensors").read_bytes()):
        assert stored["dtype"] == "BF16"  # The upper half of a float32.
        bits = np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16
        weights = bits.view(np.float32).reshape(stored["shape"])
        if ".q_proj." in name or ".k_proj." in name:
            # The source rotates a head's two halves against each other, and llama.cpp its neighbouring rows.
            order = np.arange(len(weights)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
            weights = weights[order.ravel()]
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        new_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(new_name, gguf.quantize(weights, kind), raw_dtype=kind)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
