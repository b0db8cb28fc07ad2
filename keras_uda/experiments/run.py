"""One run, from folders to a delivered model."""

import dataclasses
import time
from pathlib import Path

import numpy as np

from keras_uda import models
from keras_uda.backbones.catalog import SMALL_CNN
from keras_uda.data import Domain, digits, load
from keras_uda.data.domain import numbered_as
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import InputError
from keras_uda.experiments import outputs
from keras_uda.experiments.config import RunConfig
from keras_uda.roles import TARGET
from keras_uda.settings import METHODS, Settings
from keras_uda.training.features import FrozenFeatures, predictor


def run(config: RunConfig, settings: Settings) -> Path:
    """Train, score and export. Returns the output folder."""
    started = time.monotonic()
    config, source, target = _domains(config)
    assert source.class_names is not None
    folder = outputs.choose_folder(config.output_dir, config.method)
    model = getattr(models, METHODS[config.method][0]).from_preset(
        config.backbone,
        source.num_classes,
        image_size=config.image_size,
        **dataclasses.asdict(settings),
    )
    print(
        f"{config.method} ({settings.recipe} recipe) on {config.backbone}, "
        f"finetune={model.settings.finetune}: {len(source)} source images in "
        f"{source.num_classes} classes, {len(target)} target images."
    )
    unlabelled = read_unlabelled(target, TARGET, model.expected)
    history = model.fit(
        source, unlabelled, epochs=config.epochs, steps_per_epoch=config.steps_per_epoch
    )

    probabilities = predictor(model, unlabelled, FrozenFeatures(model, verbose=1))()
    accuracy, scored = _score(target, probabilities)
    config = dataclasses.replace(
        config,
        image_size=model.backbone.image_size,
        epochs=history.params["epochs"],
        steps_per_epoch=history.params["steps"],
        output_dir=str(folder),
    )
    results = {
        "settings": {**dataclasses.asdict(config), **dataclasses.asdict(model.settings)},
        "class_names": source.class_names,
        "source_rows": len(source),
        "target_rows": len(target),
        "scored_rows": scored,
        "target_accuracy": accuracy,
        "history": history.history,
    }
    model.save(folder / "model.keras")
    outputs.write_predictions(folder, target.paths, probabilities, source.class_names)
    model.export(folder / "saved_model")
    outputs.write_results(folder, {**results, "seconds": round(time.monotonic() - started, 1)})

    if accuracy is None:
        print("The target has no labels, so there is no accuracy to report.")
    else:
        print(f"Target accuracy: {accuracy:.1%} of {scored} images.")
    print(f"Wrote {', '.join(outputs.NAMES)} to {folder}")
    return folder


def _domains(config: RunConfig) -> tuple[RunConfig, Domain, Domain]:
    """The config with its backbone decided, the source, and the target in the source's classes."""
    if config.source is None or config.target is None:
        backbone = config.backbone or SMALL_CNN
        size = config.image_size or (digits.IMAGE_SIZE if backbone == SMALL_CNN else None)
        config = dataclasses.replace(config, backbone=backbone, image_size=size)
        return config, *digits.builtin_task()

    source, target = load(config.source), load(config.target)
    if source.num_classes < 2:
        raise InputError(
            f"The source {config.source} has {'one class' if source.num_classes else 'no labels'}. "
            "It needs a subfolder of images for each class, and at least two classes."
        )
    config = dataclasses.replace(config, backbone=config.backbone or "resnet50")
    return config, source, numbered_as(target, source.class_names)


def _score(target: Domain, probabilities: np.ndarray) -> tuple[float | None, int]:
    """The accuracy on the rows that have a label, and how many they are."""
    if target.labels is None:
        return None, 0
    labelled = target.labels >= 0
    correct = probabilities.argmax(axis=1) == target.labels
    return float(correct[labelled].mean()), int(labelled.sum())
