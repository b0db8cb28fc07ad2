"""Where KerasHub's conversion of a Transformers checkpoint departs from the original."""

import json
from pathlib import Path
from typing import Any

import keras
import numpy as np

# Of torch's bicubic interpolation, which DINOv2 was published with.
_TORCH_SLOPE = -0.75


def vit_options(folder: str) -> dict[str, Any]:
    """KerasHub leaves out the checkpoint's epsilon of layer norm."""
    path = Path(folder, "config.json")
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    is_vit = config.get("model_type") == "vit"
    return {"layer_norm_epsilon": config.get("layer_norm_eps", 1e-12)} if is_vit else {}


def with_fixed_positions(dinov2: Any) -> keras.Model:
    """A DINOv2 whose position table has its own size.

    KerasHub would resize the table at each loading, with a bicubic that differs by backend.
    """
    table, side = dinov2.embeddings.position_embeddings.numpy(), dinov2.image_shape[0]
    old, new = round((table.shape[1] - 1) ** 0.5), side // dinov2.patch_size
    if old == new or dinov2.embeddings.antialias_in_interpolation:
        return dinov2
    table = np.concatenate([table[:, :1], resized_positions(table[0, 1:], new)[None]], axis=1)
    config = dinov2.get_config() | {"position_embedding_shape": (side, side)}
    fixed = type(dinov2).from_config(config)
    for ours, theirs in zip(fixed.weights, dinov2.weights, strict=True):
        ours.assign(table if ours.name.endswith("position_embeddings") else theirs)
    return fixed


def resized_positions(table: np.ndarray, side: int) -> np.ndarray:
    """Interpolate a square grid's position table `(patches, width)` to `side` patches a side."""
    old = round(len(table) ** 0.5)
    if old == side:
        return table
    weights, grid = _torch_bicubic(old, side), table.reshape(old, old, -1)
    resized = np.einsum("ia,jb,abd->ijd", weights, weights, grid, optimize=True)
    return np.asarray(resized.reshape(side * side, -1), np.float32)


def _torch_bicubic(old: int, new: int) -> np.ndarray:
    """`(new, old)`, by the kernel of Keys (1981). It has no antialiasing, and repeats the edge."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    places = np.floor(centres)[:, None] + np.arange(-1, 3)
    distances = np.abs(places - centres[:, None]).astype(np.float32)
    inner = ((_TORCH_SLOPE + 2) * distances - (_TORCH_SLOPE + 3)) * distances * distances + 1
    outer = _TORCH_SLOPE * (distances - 1) * (distances - 2) * (distances - 2)
    members = np.eye(old)[places.clip(0, old - 1).astype(int)]
    return np.asarray(np.einsum("nt,nto->no", np.where(distances < 1, inner, outer), members))
