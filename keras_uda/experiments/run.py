"""One run, from folders to a delivered model."""

import contextlib
import dataclasses
import shutil
import time
from pathlib import Path

import keras
import numpy as np

from keras_uda import models
from keras_uda.backbones.catalog import SMALL_CNN
from keras_uda.callbacks import Checkpoint
from keras_uda.data import Domain, digits, load
from keras_uda.data.domain import brief_fingerprint, numbered_as
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import InputError
from keras_uda.experiments import outputs
from keras_uda.experiments.config import NOT_PART_OF_A_RUN, RunConfig
from keras_uda.experiments.devices import open_strategy
from keras_uda.experiments.folder import (
    CHECKPOINTS,
    MODEL,
    PREDICTIONS,
    RESULTS,
    SAVED_MODEL,
    default_folder,
    occupied,
    read_json,
)
from keras_uda.files import replacing
from keras_uda.roles import SOURCE, TARGET
from keras_uda.settings import METHODS, Settings
from keras_uda.training.features import FrozenFeatures, predictor
from keras_uda.training.replicas import Replicas, replicas_of


def run(config: RunConfig, settings: Settings) -> Path:
    """Train, score and export, or go on with that. Returns the output folder."""
    strategy, scope = open_strategy(config.strategy, config.cpu_devices)
    config, source, target = _domains(config)
    config = dataclasses.replace(config, strategy=strategy, backend=keras.backend.backend())
    asked = {**dataclasses.asdict(config), **dataclasses.asdict(settings)}
    identity = {name: value for name, value in asked.items() if name not in NOT_PART_OF_A_RUN}
    identity |= {SOURCE: brief_fingerprint(source), TARGET: brief_fingerprint(target)}
    folder = Path(config.output_dir or default_folder(config.method, identity)).expanduser()
    config = dataclasses.replace(config, output_dir=str(folder))
    with scope, contextlib.ExitStack() as stack:
        replicas = replicas_of(keras.Model())

        def has_finished() -> bool:
            stack.enter_context(occupied(folder, identity))
            return (folder / RESULTS).exists()

        if not replicas.chief_s(has_finished):
            _train(config, settings, source, target, folder, replicas)
        elif replicas.is_chief:
            print("This run has already finished.")
        if replicas.is_chief:
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
            _summarise(folder)
    return folder


def _train(
    config: RunConfig,
    settings: Settings,
    source: Domain,
    target: Domain,
    folder: Path,
    replicas: Replicas,
) -> None:
    started = time.monotonic()
    assert source.class_names is not None
    model = getattr(models, METHODS[config.method][0]).from_preset(
        config.backbone,
        source.num_classes,
        image_size=config.image_size,
        **dataclasses.asdict(settings),
    )
    print(
        f"{config.method} ({settings.recipe} recipe) on {config.backbone}, "
        f"finetune={model.settings.finetune}, {replicas.count} device(s): {len(source)} source "
        f"images in {source.num_classes} classes, {len(target)} target images."
    )
    unlabelled = read_unlabelled(target, TARGET, model.expected)
    history = model.fit(
        source,
        unlabelled,
        epochs=config.epochs,
        steps_per_epoch=config.steps_per_epoch,
        callbacks=[Checkpoint(folder / CHECKPOINTS, config.checkpoint_seconds)],
    )
    probabilities = predictor(model, unlabelled, FrozenFeatures(model, verbose=1))()
    if not replicas.is_chief:
        return
    accuracy, scored = _score(target, probabilities)
    config = dataclasses.replace(
        config,
        image_size=model.backbone.image_size,
        epochs=history.params["epochs"],
        steps_per_epoch=history.params["steps"],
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
    with replacing(folder / MODEL) as partial:
        model.save(partial)
    outputs.write_predictions(folder / PREDICTIONS, target.paths, probabilities, source.class_names)
    with replacing(folder / SAVED_MODEL) as partial:
        model.export(partial)
    outputs.write_results(folder, {**results, "seconds": round(time.monotonic() - started, 1)})


def _summarise(folder: Path) -> None:
    results = read_json(folder / RESULTS)
    if results["target_accuracy"] is None:
        print("The target has no labels, so there is no accuracy to report.")
    else:
        print(
            f"Target accuracy: {results['target_accuracy']:.1%} of {results['scored_rows']} images."
        )
    print(f"The model and the results are in {folder}")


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
