"""A tiny SigLIP checkpoint with random weights, laid out as Transformers lays one out."""

import io
import json

import numpy as np
import safetensors.numpy
import sentencepiece

WIDTH, SIDE, _INNER, _PATCH, _LENGTH, _PIECES = 8, 8, 12, 4, 16, 30


def write_siglip(folder, seed=0, blocks=1):
    sizes = {"hidden_size": WIDTH, "intermediate_size": _INNER}
    sizes |= {"num_hidden_layers": blocks, "num_attention_heads": 2}
    config = {
        "model_type": "siglip",
        "vision_config": sizes | {"patch_size": _PATCH, "image_size": SIDE},
        "text_config": sizes | {"vocab_size": _PIECES, "max_position_embeddings": _LENGTH},
    }
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    random = np.random.default_rng(seed)
    weights = {
        name: np.float32(random.normal(0, 0.5, shape)) for name, shape in _shapes(blocks).items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog"]),
        model_writer=pieces,
        model_type="char",
        vocab_size=_PIECES,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    return folder


def _shapes(blocks):
    square, vector = (WIDTH, WIDTH), (WIDTH,)
    mlp = {"mlp.fc1": (_INNER, WIDTH), "mlp.fc2": (WIDTH, _INNER)}
    block = {f"self_attn.{part}_proj": square for part in ("q", "k", "v", "out")}
    block |= {"layer_norm1": vector, "layer_norm2": vector, **mlp}
    head = {"attention.out_proj": square, "layernorm": vector, **mlp}
    with_bias = {
        "vision_model.embeddings.patch_embedding": (WIDTH, 3, _PATCH, _PATCH),
        "vision_model.post_layernorm": vector,
        "text_model.final_layer_norm": vector,
        "text_model.head": square,
        **{f"vision_model.head.{name}": shape for name, shape in head.items()},
        **{
            f"{side}_model.encoder.layers.{number}.{name}": shape
            for number in range(blocks)
            for side in ("vision", "text")
            for name, shape in block.items()
        },
    }
    return {
        **{f"{name}.weight": shape for name, shape in with_bias.items()},
        **{f"{name}.bias": shape[:1] for name, shape in with_bias.items()},
        "vision_model.embeddings.position_embedding.weight": ((SIDE // _PATCH) ** 2, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.token_embedding.weight": (_PIECES, WIDTH),
        "text_model.embeddings.position_embedding.weight": (_LENGTH, WIDTH),
    }
