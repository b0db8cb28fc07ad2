"""Do the exports label a folder as `predict` does? Also with each image cut to another shape.

python benchmarks/agreement.py --run runs/field --input office31/webcam
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf
from PIL import Image

from keras_uda.cli.main import main as command

CUT_IMAGES = 100


def compare(run, images, session, scratch):
    command(["predict", f"--model={run}", f"--input={images}", f"--output={scratch}/labels.csv"])
    with Path(scratch, "labels.csv").open(encoding="utf-8-sig") as file:
        predicted = {Path(row["path"]): row["label"] for row in csv.DictReader(file)}
    served = tf.saved_model.load(run / "saved_model")
    names = [name.decode() for name in served.class_names().numpy()]

    def pixels(path):
        return np.float32(Image.open(path).convert("RGB"))[None]

    exports = {
        "serve": lambda path: served.serve(pixels(path)),
        "serve_bytes": lambda path: served.serve_bytes([path.read_bytes()]),
        "ONNX": lambda path: session.run(None, {"inputs": pixels(path)})[0],
    }
    for name, call in exports.items():
        same = sum(names[np.argmax(call(path))] == label for path, label in predicted.items())
        print(f"{name} agrees with predict on {same} of {len(predicted)} images", flush=True)
    return list(predicted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--input", type=Path, required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        onnx, cut = f"{scratch}/model.onnx", Path(scratch, "cut")
        command(["export", f"--model={options.run}", "--format=onnx", f"--output={onnx}"])
        session = onnxruntime.InferenceSession(onnx)
        paths = compare(options.run, options.input, session, scratch)
        cut.mkdir()
        for number, path in enumerate(paths[:: -(-len(paths) // CUT_IMAGES)]):
            image = Image.open(path)
            across, down = (0.6, 1) if number % 2 else (1, 0.6)
            image.crop((0, 0, image.width * across, image.height * down)).save(
                f"{cut}/{number}.jpg"
            )
        print("Cut wide or tall:")
        compare(options.run, cut, session, scratch)


if __name__ == "__main__":
    main()
