"""Run a benchmark, and draw a t-SNE map of each model's features into its `features.png`.

    python applications/figures/features.py --flagfile=applications/figures/mci_features.flags \
        --data_dir=imageclef

It takes the flags of `keras-uda benchmark`. It also prints the error of a linear classifier that
is fitted to both domains' labels, which is how the JCL paper compares features.
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from keras_uda.cli.flags import values_of
from keras_uda.cli.main import main
from keras_uda.run.job import configure
from keras_uda.run.task import read_task

MAX_IMAGES = 1000
OF_THE_TASK = "dataset", "data_dir", "source", "target"


def draw(run: Path, axes) -> None:
    import keras

    from keras_uda import evaluation

    record = json.loads((run / "results.json").read_text())
    task = read_task(configure(**{name: record["settings"][name] for name in OF_THE_TASK}))
    model, rng = keras.saving.load_model(run / "model.keras"), np.random.default_rng(0)
    source, target = (
        each.subset(rng.permutation(len(each))[:MAX_IMAGES]) for each in (task.source, task.target)
    )
    features = model.features(source, "source"), model.features(target)
    error = evaluation.ideal_joint_error(features[0], source.labels, features[1], target.labels)
    print(f"{run.parent.name} | {run.name} | ideal joint error {error:.1%}")
    maps = np.split(evaluation.embed(np.concatenate(features)), [len(source)])
    colours = {"cmap": "turbo", "vmin": 0, "vmax": source.num_classes - 1}
    for points, domain, marker in zip(maps, (source, target), "o+", strict=True):
        axes.scatter(*points.T, c=domain.labels, marker=marker, s=10, linewidths=0.7, **colours)
    axes.set_title(f"{run.parent.name}, {run.name}: {record['target_accuracy']:.1%}")
    axes.set_axis_off()


if __name__ == "__main__":
    main(["benchmark", *sys.argv[1:], "--keep_models"])
    folder = Path(["runs/benchmark", *values_of(sys.argv[1:], "output_dir")][-1]).expanduser()
    runs = sorted(path.parent for path in folder.rglob("model.keras"))
    figure = Figure((4 * len(runs), 4.3), dpi=150, layout="constrained")
    for run, axes in zip(runs, figure.subplots(1, len(runs), squeeze=False)[0], strict=True):
        draw(run, axes)
    figure.supxlabel("A colour is a class. Circles are the source, and crosses the target.")
    figure.savefig(folder / "features.png")
