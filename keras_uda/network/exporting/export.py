"""Export, check the result against the model, and only then put it in its place."""

import dataclasses
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_uda.backbones.side_by_side import SideBySide
from keras_uda.classifier.answers import answers_of
from keras_uda.classifier.extractor import origin_of
from keras_uda.common.files import replacing
from keras_uda.data.domain import Rows
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import InputError, check_choice
from keras_uda.evaluation.probes import sample
from keras_uda.layers.traversal import is_float32
from keras_uda.network.maps import check_takes_images
from keras_uda.network.network import Network
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.ops.precision import true_float32
from keras_uda.settings import Settings
from keras_uda.settings.fields import rules
from keras_uda.settings.formats import EXPORT_FORMATS, IN_8_BITS

CHECKED_IMAGES, TOLERANCE = 4, 2e-3
# The module that writes a format, in 8 bits or not.
_CONVERTERS = {"onnx": "tf2onnx", "litert": "ai_edge_litert"}
_ON_TENSORFLOW = (
    "import sys; from keras_uda.common.framework import import_keras; import_keras(); "
    "from keras_uda.network.exporting.export import export_saved; export_saved(*sys.argv[1:])"
)


def check_place(model: Network, path: Path, format: str) -> None:
    """Refuse an export that cannot work, or that would destroy something."""
    check_choice("format", format, EXPORT_FORMATS)
    if not model.built:
        raise InputError("The model has no weights yet. Call fit() before export().")
    converter = _CONVERTERS.get(format.removesuffix("_int8"))
    if converter and not importlib.util.find_spec(converter):
        package = converter.replace("_", "-")
        raise InputError(f"The {format} format needs more packages. Run: pip install {package}")
    if path.exists() and path.is_dir() != (format == "tf_saved_model"):
        kind = "folder" if path.is_dir() else "file"
        raise InputError(f"{path} is a {kind}, which {format} cannot replace. Choose another path.")
    if path.is_file() and path.suffix == ".keras":
        raise InputError(
            f"{path} is a Keras model, which an export would destroy. Choose another path."
        )


class Probe(NamedTuple):
    """Inputs, and what the model makes of them: rows of `Predictor.scored`."""

    inputs: np.ndarray
    scored: np.ndarray


def export(model: Network, path: Path, format: str, images: Any = None, maps: bool = False) -> None:
    """Write an export, and check it on made-up inputs and on some of `images`."""
    check_place(model, path, format)
    if maps:
        check_takes_images(model)
    replicas = replicas_of(model)
    if not replicas.is_chief:
        return
    with true_float32():
        probes = [_synthetic_probe(model), *([] if images is None else _real_probes(model, images))]
    is_converted = format != "tf_saved_model"
    needs_plain_variables = replicas.workers > 1 or (replicas.is_strategy and is_converted)
    if keras.backend.backend() == "tensorflow" and not needs_plain_variables:
        _write_and_check(model, path, format, probes, maps)
    else:
        _export_in_another_process(model, path, format, probes, maps)


def export_saved(scratch: str, path: str, format: str, maps: str) -> None:
    """In the other process, export the model that `_export_in_another_process` has saved."""
    model = keras.saving.load_model(Path(scratch, "model.keras"), compile=False)
    probes = [Probe(**np.load(file)) for file in sorted(Path(scratch).glob("probe-*.npz"))]
    _write_and_check(model, Path(path), format, probes, bool(maps))


def _write_and_check(
    model: Network, path: Path, format: str, probes: Sequence[Probe], maps: bool
) -> None:
    from keras_uda.network.exporting.writers import EXPORTERS

    # TensorFlow takes a path for a pattern, in which a user's brackets would match nothing.
    with tempfile.TemporaryDirectory() as scratch, true_float32():
        EXPORTERS[format].write(model, written := Path(scratch, EXPORT_FORMATS[format]), maps)
        if format not in IN_8_BITS:
            classify = EXPORTERS[format].load(written)
            for probe in probes:
                _compare(model, format, classify(probe.inputs), probe.scored)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            _copy(written, partial)


def _copy(written: Path, destination: Path) -> None:
    """Make every file and folder anew, so that none keeps a scratch folder's permissions."""
    if written.is_file():
        shutil.copyfile(written, destination)
        return
    destination.mkdir()
    for entry in written.iterdir():
        _copy(entry, destination / entry.name)


def _compare(model: Network, format: str, found: Mapping[str, Any], scored: np.ndarray) -> None:
    ours = np.column_stack([found["probabilities"], found["unknown_score"]])
    difference = np.abs(ours - scored).max()
    # Next to a threshold, a difference within the tolerance may rightly change a status.
    statuses = [each.decode() for each in np.asarray(found["status"])]
    is_either = [answers_of(model, each)["status"] == statuses for each in (scored, ours)]
    is_close = difference <= (TOLERANCE if is_float32(model.backbone) else 5e-2)
    if not (is_close and np.any(is_either, axis=0).all()):
        what = "in status" if is_close else f"by up to {difference:.2g} in probability"
        raise InputError(
            f"The {format} export differs from the model {what}, so it was not kept. "
            "A layer of the backbone may not suit this format; try another."
        )


def _synthetic_probe(model: Network) -> Probe:
    """One row in 0..1, and for images one in 0..255. Where the size is free, it is not square."""
    shape = model.expected.shape
    assert shape is not None
    shape = tuple(size or (48, 80)[axis % 2] for axis, size in enumerate(shape))
    rows = np.random.default_rng(0).random((2, *shape), np.float32)
    if len(shape) == 3:
        rows[1] *= 255
    return Probe(rows, _scored(model, rows))


def sampled_rows(model: Network, images: Any, count: int) -> Rows:
    """At most `count` of the images, as the model reads them."""
    rows = read_unlabelled(images, "images", model.expected).rows
    return origin_of(rows.subset(sample(len(rows), count)))


def _real_probes(model: Network, images: Any) -> list[Probe]:
    """The export gets each file at its own size, and so has to resize it as `predict` does."""
    views = grid.views if (grid := model.predictor.grid) else 1
    rows = sampled_rows(model, images, max(CHECKED_IMAGES // views, 1))
    probes = []
    for one in (rows.subset(np.array([row])) for row in range(len(rows))):
        inputs = read = one.take(np.arange(1))
        if isinstance(one, ImageRows):
            inputs = dataclasses.replace(one, size=None).take(np.arange(1))
            # Presets side by side each resize the original.
            read = inputs if isinstance(model.backbone, SideBySide) else read
        probes.append(Probe(np.float32(inputs), _scored(model, np.float32(read))))  # type: ignore[arg-type]
    return probes


def _scored(model: Network, rows: np.ndarray) -> np.ndarray:
    filled = rows.repeat(backend().least_batch() if len(rows) == 1 else 1, axis=0)
    scored = backend().infer(model.predictor.scored, keras.ops.convert_to_tensor(filled))
    return np.asarray(keras.ops.convert_to_numpy(scored)[: len(rows)])


def _inference_network(model: Network) -> Network:
    """The other process knows no method of the user's, and needs only the inference path."""
    if type(model).__module__.startswith("keras_uda."):
        return model
    settings = {name: getattr(model.settings, name) for name in rules(Settings)}
    settings |= {"class_names": model.class_names, "neck": model.given_neck}
    settings["reads_patches"] = model.patch_head is not None
    plain = Network(model.backbone, model.num_classes, **settings)
    plain.learnt, plain.calibration = model.learnt, model.calibration
    if not plain.built:
        plain.build((None, *(model.row_shape or ())))
    for name in ("neck", "classifier", "patch_head"):
        if (layer := getattr(model, name)) is not None:
            getattr(plain, name).set_weights(layer.get_weights())
    return plain


def _export_in_another_process(
    model: Network, path: Path, format: str, probes: Sequence[Probe], maps: bool
) -> None:
    """A process cannot change its backend or leave its cluster, but a saved model loads on any."""
    with tempfile.TemporaryDirectory() as scratch:
        replicas_of(model).alone(
            lambda: _inference_network(model).save(Path(scratch, "model.keras"))
        )
        for number, probe in enumerate(probes):
            np.savez(Path(scratch, f"probe-{number}.npz"), **probe._asdict())
        package_parent = str(Path(__file__).parents[3])
        search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_parent]))
        # This process may hold all of a GPU's memory.
        own = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": search_path, "CUDA_VISIBLE_DEVICES": ""}
        # Without -P, Python would import a user's files from the working folder.
        done = subprocess.run(
            [sys.executable, "-P", "-c", _ON_TENSORFLOW, scratch, path, format, "maps" * maps],
            env={**os.environ, **own},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2][:500]
        raise InputError(
            "The export runs on TensorFlow in another process, which failed. If the backbone has "
            "layers of your own, save the model, and load and export it in a script that defines "
            f"them, with KERAS_BACKEND=tensorflow. The process ended with: {last_line}"
        )
