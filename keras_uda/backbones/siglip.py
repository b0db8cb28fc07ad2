"""SigLIP (Zhai, Mustafa, Kolesnikov and Beyer, 2023) from a Transformers checkpoint.

KerasHub has its two towers, but no converter for these weights.
"""

import json
import re
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda.backbones.hub import CONFIG, PIECES, WEIGHTS, fetch
from keras_uda.backbones.transformers import resized_positions
from keras_uda.data.domain import index_batches
from keras_uda.errors import InputError

# What a checkpoint's config leaves out.
_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "patch_size": 16,
    "image_size": 224,
    "vocab_size": 32_000,
    "max_position_embeddings": 64,
}
_POSITIONS = "embeddings.position_embedding.weight"
Read = Callable[[str], np.ndarray]


def is_checkpoint(handle: str) -> bool:
    config = Path(handle, CONFIG)
    if config.is_file():
        return bool(re.search(r'"model_type":\s*"siglip"', config.read_text(errors="replace")))
    return handle.startswith("hf://google/siglip-") and "i18n" not in handle


def image_tower(handle: str, image_size: int | None = None) -> keras.Model:
    """From pixels in -1..1 to a vector in the space that it shares with texts.

    At another size than its own, the positions are interpolated, as in Transformers.
    """
    import keras_hub

    config, read = _open_checkpoint(handle, "vision")
    side, patch = image_size or config["image_size"], config["patch_size"]
    if image_size and side % patch:
        raise InputError(f"This backbone's `image_size` must be a multiple of {patch}.")
    shape = side, side, 3
    tower = keras_hub.models.SigLIPVisionEncoder(patch, **_sizes(config), image_shape=shape)
    kernel, bias = (read(f"embeddings.patch_embedding.{name}") for name in ("weight", "bias"))
    tower.embedding.patch_embedding.set_weights([kernel.transpose(2, 3, 1, 0), bias])
    _fill_encoder(tower, read, resized_positions(read(_POSITIONS), side // patch), "post_layernorm")
    _fill_pooling_head(tower.head, read)
    return tower


def embed_texts(handle: str, texts: Sequence[str]) -> np.ndarray:
    """The text tower's vector for each text."""
    import keras_hub

    config, read = _open_checkpoint(handle, "text")
    length = config["max_position_embeddings"]
    tower = keras_hub.models.SigLIPTextEncoder(
        config["vocab_size"], config["hidden_size"], **_sizes(config), max_sequence_length=length
    )
    tower.embedding.token_embedding.embeddings.assign(read("embeddings.token_embedding.weight"))
    _fill_encoder(tower, read, read(_POSITIONS), "final_layer_norm")
    _fill(tower.head, read, "head")
    tokens = _tokens(handle, texts, length)
    batches = (tower({"token_ids": tokens[rows]}) for rows in index_batches(len(texts), 32))
    return np.concatenate([keras.ops.convert_to_numpy(batch) for batch in batches])


def _tokens(handle: str, texts: Sequence[str], length: int) -> np.ndarray:
    """As in its training: lower case, no punctuation, and filled up with the end token."""
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(model_file=str(fetch(handle, PIECES)))
    tokens = np.full((len(texts), length), pieces.eos_id(), np.int32)
    for row, text in zip(tokens, texts, strict=True):
        plain = text.lower().translate(str.maketrans("", "", string.punctuation))
        found = pieces.encode(" ".join(plain.split()))[: length - 1]
        row[: len(found)] = found
    return tokens


def _open_checkpoint(handle: str, side: str) -> tuple[dict[str, Any], Read]:
    import safetensors

    config = json.loads(fetch(handle, CONFIG).read_bytes())[f"{side}_config"]
    file = safetensors.safe_open(fetch(handle, WEIGHTS), "np")
    return _DEFAULTS | config, lambda name: file.get_tensor(f"{side}_model.{name}")


def _sizes(config: dict[str, Any]) -> dict[str, int]:
    return {
        "hidden_dim": config["hidden_size"],
        "num_layers": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "intermediate_dim": config["intermediate_size"],
    }


def _fill_encoder(tower: keras.Model, read: Read, positions: np.ndarray, last_norm: str) -> None:
    tower.embedding.position_embedding.embeddings.assign(positions)
    for number, block in enumerate(tower.encoder_layers):
        name, attention = f"encoder.layers.{number}", block.self_attn
        _fill(block.layer_norm1, read, f"{name}.layer_norm1")
        _fill(attention.query_dense, read, f"{name}.self_attn.q_proj")
        _fill(attention.key_dense, read, f"{name}.self_attn.k_proj")
        _fill(attention.value_dense, read, f"{name}.self_attn.v_proj")
        _fill(attention.output_dense, read, f"{name}.self_attn.out_proj")
        _fill(block.layer_norm2, read, f"{name}.layer_norm2")
        _fill(block.mlp.fc1, read, f"{name}.mlp.fc1")
        _fill(block.mlp.fc2, read, f"{name}.mlp.fc2")
    _fill(tower.post_layer_norm, read, last_norm)


def _fill_pooling_head(head: keras.Layer, read: Read) -> None:
    """The checkpoint stacks this attention's three input projections in one matrix."""
    head.probe.assign(read("head.probe"))
    projections = head.attention.query_dense, head.attention.key_dense, head.attention.value_dense
    weights = np.split(read("head.attention.in_proj_weight"), 3)
    biases = np.split(read("head.attention.in_proj_bias"), 3)
    for layer, weight, bias in zip(projections, weights, biases, strict=True):
        _assign(layer, weight, bias)
    _fill(head.attention.output_dense, read, "head.attention.out_proj")
    _fill(head.layer_norm, read, "head.layernorm")
    _fill(head.mlp.fc1, read, "head.mlp.fc1")
    _fill(head.mlp.fc2, read, "head.mlp.fc2")


def _fill(layer: keras.Layer, read: Read, name: str) -> None:
    _assign(layer, read(f"{name}.weight"), read(f"{name}.bias"))


def _assign(layer: keras.Layer, weight: np.ndarray, bias: np.ndarray) -> None:
    """torch stores a kernel transposed, and has no axis for the attention heads."""
    for variable, value in zip(layer.weights, (weight.T, bias), strict=True):
        variable.assign(value.reshape(variable.shape))
