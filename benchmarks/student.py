"""A student beside its teacher, on a half of the target that neither saw, and in 8 bits.

python benchmarks/student.py --data_dir suite
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import keras_uda
from keras_uda.exporting.quantized import export_int8

TASKS = (
    "office31/amazon:office31/webcam",
    "office31/webcam:office31/amazon",
    "steel/neu:steel/xsdd",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for task in options.tasks:
        source, target = (keras_uda.data.load(options.data_dir / name) for name in task.split(":"))
        order = np.random.default_rng(options.seed).permutation(len(target))
        seen, unseen = (target.subset(np.sort(half)) for half in np.array_split(order, 2))
        result = keras_uda.adapt(
            source, keras_uda.data.Domain(seen.rows), student="resnet18", seed=options.seed
        )
        for name, model in (("teacher", result.teacher), ("student", result.model)):
            answers = model.answers(unseen, verbose=0)
            is_right = answers["label"] == np.array(unseen.class_names)[unseen.labels]
            is_sure = answers["status"] == "sure"
            print(
                f"{task}, {name}: {is_right.mean():.1%} right, at a mean confidence of "
                f"{answers['confidence'].mean():.1%}; {is_right[is_sure].sum()} right of "
                f"{is_sure.sum()} sure, among {len(unseen)}",
                flush=True,
            )
        with tempfile.TemporaryDirectory() as folder:
            try:
                checked = export_int8(result.model, path := Path(folder, "small.tflite"), unseen)
                print(f"{task}, 8 bits: {path.stat().st_size / 1e6:.1f} MB, {checked}")
            except keras_uda.errors.InputError as refusal:
                print(f"{task}: {refusal}")


if __name__ == "__main__":
    main()
