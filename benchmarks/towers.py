"""Do our SigLIP, ViT and DINOv2 give what Transformers' own give?

    pip install '.[benchmarks]'
    python benchmarks/towers.py --images office31/webcam

The checkpoints are the same files, so little but rounding should differ.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import torch
import transformers
from PIL import Image

from keras_uda import data
from keras_uda.backbones import siglip
from keras_uda.backbones.loading import load_preset
from keras_uda.settings.presets import PRETRAINED

TEXTS = ["a photo of a back pack.", "Rolled-in scale, on STEEL!", "ein Fahrrad über 7"]


def theirs(preset):
    name = PRETRAINED[preset].handle.removeprefix("hf://")
    return name, transformers.AutoModel.from_pretrained(name, use_kernels=False).eval()


def report(what, ours, reference):
    ours, reference = keras.ops.convert_to_numpy(ours), reference.numpy()
    error = np.linalg.norm(ours - reference, axis=1) / np.linalg.norm(reference, axis=1)
    print(f"{what}: largest relative error {error.max():.1e}", flush=True)


def both_inputs(backbone, files):
    images = [Image.open(file).convert("RGB") for file in files]
    size, resampling = (backbone.image_size,) * 2, Image.Resampling[backbone.filter.upper()]
    pixels = np.float32([image.resize(size, resampling) for image in images])
    normalised = np.float32(pixels * backbone.scale + backbone.offset)
    return pixels, torch.from_numpy(normalised).permute(0, 3, 1, 2)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--presets", nargs="+", default=["siglip_b16", "vit_b16", "dinov2_small"])
    options = parser.parse_args()
    files = data.load(options.images).paths[:400:100]
    for preset in options.presets:
        (siglip_towers if PRETRAINED[preset].has_text_tower else class_token)(preset, files)


def siglip_towers(preset, files):
    backbone, (name, model) = load_preset(preset), theirs(preset)
    pixels, tensor = both_inputs(backbone, files)
    report("SigLIP, images", backbone(pixels), model.vision_model(tensor).pooler_output)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(
        TEXTS, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
    ).input_ids
    ours = siglip.embed_texts(PRETRAINED[preset].handle, TEXTS)
    report("SigLIP, texts", ours, model.text_model(tokens).pooler_output)


def class_token(preset, files):
    backbone, (_, model) = load_preset(preset), theirs(preset)
    pixels, tensor = both_inputs(backbone, files)
    report(preset, backbone(pixels), model(tensor).last_hidden_state[:, 0])


if __name__ == "__main__":
    main()
