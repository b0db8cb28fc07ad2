"""Does each float export give `predict`'s probabilities and statuses, on files as they are?

python benchmarks/agreement.py --run runs/field --input photos
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_uda import Result, data
from keras_uda.network.exporting.writers import EXPORTERS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--formats", nargs="*", default=["onnx", "litert"])
    options = parser.parse_args()
    model, images = Result.load(options.run).model, data.load(options.input)
    expected, answers = model.predict(images, verbose=0), model.answers(images, verbose=0)
    served = tf.saved_model.load(options.run / "saved_model")

    def pixels(row):
        return np.float32(images.rows.subset(np.array([row])).take(np.arange(1)))

    calls = {"serve_bytes": lambda row: served.classify_bytes([images.rows.content(row)])}
    with tempfile.TemporaryDirectory() as scratch:
        for format in options.formats:
            path = Path(scratch, format)
            command = ["export", str(options.run), f"--format={format}", f"--output={path}"]
            subprocess.run([sys.executable, "-m", "keras_uda", *command], check=True)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
            print(f"The exports so far took at most {peak:.1f} GB.", flush=True)
            classify = EXPORTERS[format].load(path)
            calls[format] = lambda row, classify=classify: classify(pixels(row))
    for name, call in calls.items():
        found = [call(row) for row in range(len(images))]
        rows = [row for row, each in enumerate(found) if np.all(each.get("readable", True))]
        errors = [np.abs(found[row]["probabilities"] - expected[row]).max() for row in rows]
        same = sum(
            np.asarray(found[row]["status"])[0].decode() == answers["status"][row] for row in rows
        )
        print(
            f"{name} reads {len(rows)} of {len(images)} images. {same} have predict's status, and "
            f"the probabilities differ by at most {max(errors):.1e}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
