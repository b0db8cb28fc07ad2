"""Our frozen pass, from JPEG files, beside PyTorch and ONNX Runtime on ready pixels.

    pip install '.[benchmarks]'
    python benchmarks/frozen_pass.py --images office31/webcam

All take turns on the same batch. ONNX Runtime gets PyTorch's graph, and the rivals' weights are
random, which the time does not depend on. Its 8 bits are those of `quantize_dynamic`.
"""

import argparse
import copy
import io
import os
import tempfile
import time
from pathlib import Path

import numpy as np

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ |= {"KERAS_UDA_CACHE_GB": "0", "ORT_DISABLE_TELEMETRY": "1"}


def in_torch(preset):
    import transformers as tr

    if preset == "resnet50":
        return tr.ResNetModel(tr.ResNetConfig())
    if preset.startswith("siglip"):
        return tr.SiglipVisionModel(tr.SiglipVisionConfig())
    return tr.Dinov2Model(tr.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=224))


def rivals(preset, count):
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic

    from keras_uda.network.runtime.backends import backend

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = in_torch(preset)

        def forward(self, pixels):
            return self.inner(pixels).pooler_output

    model, pixels = Pooled().eval(), torch.randn(count, 3, 224, 224)
    file = io.BytesIO()
    torch.onnx.export(model, pixels, file, input_names=["pixels"], dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    with tempfile.TemporaryDirectory() as scratch:
        (whole := Path(scratch, "model.onnx")).write_bytes(file.getvalue())
        options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
        quantize_dynamic(whole, whole, **options)
        rounded = onnxruntime.InferenceSession(whole)
    rearranged = copy.deepcopy(model).to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def tuned():
        with torch.autocast("cpu", torch.bfloat16, enabled=backend().has_fast_bfloat16()):
            rearranged(pixels.to(memory_format=torch.channels_last))

    return {
        "plain PyTorch": torch.inference_mode()(lambda: model(pixels)),
        "tuned PyTorch": tuned,
        "ONNX Runtime": lambda: session.run(None, {"pixels": pixels.numpy()}),
        "ONNX Runtime in 8 bits": lambda: rounded.run(None, {"pixels": pixels.numpy()}),
    }


def ours(preset, folder, count):
    from keras_uda import data, models
    from keras_uda.settings.presets import DEFAULT_BACKBONE

    model = models.GaussianProcess.from_preset(preset, 2)
    rows = data.load(folder).rows.read_as(model.expected.read_shape).subset(np.arange(count))

    def passing(precision):
        compute = model.predictor.features_in(precision).computing(10_000)
        return lambda: list(compute(rows, np.arange(count)))

    if preset == DEFAULT_BACKBONE:
        return {"ours": passing("int8"), "ours in float32": passing("float32")}
    return {"ours": passing("float32")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument(
        "--presets", nargs="+", default=["resnet50", "dinov2_small", "siglip_b16_multilayer"]
    )
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for preset in options.presets:
        passes = ours(preset, options.images, options.count)
        passes |= rivals(preset, options.count)
        seconds = {name: [] for name in passes}
        for name in [*passes] * (1 + options.rounds):
            time.sleep(0.3)  # The previous library's threads spin for a while.
            started = time.perf_counter()
            passes[name]()
            seconds[name].append(time.perf_counter() - started)
        for name, own in seconds.items():
            low, middle, high = np.percentile(np.divide(own, seconds["ours"])[1:], [0, 50, 100])
            print(
                f"{preset}, {name}: {options.count / np.median(own[1:]):.1f} images a second; "
                f"ours is {middle:.2f} times that ({low:.2f} to {high:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
