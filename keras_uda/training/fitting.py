"""What `fit` does around the loop: inputs, callbacks and resuming."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_uda.backbones.identity import digest_of_weights
from keras_uda.common.console import open_console
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Domain, fingerprints, short_hash
from keras_uda.errors import InputError
from keras_uda.network.clones import follow_backbone
from keras_uda.network.runtime.hardware import warn_of_unused_gpu
from keras_uda.network.runtime.replicas import Replicas, replicas_of
from keras_uda.network.step import Step
from keras_uda.training.inputs import Inputs
from keras_uda.training.preparation import start
from keras_uda.training.progress import ProgressBar, Watcher
from keras_uda.training.resuming import Checkpoint, CheckpointManager
from keras_uda.training.schedule import Progress, Schedule
from keras_uda.training.validation import Validation
from keras_uda.training.warmup import WarmUpGuard

Callbacks: TypeAlias = Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None


def fit(
    model: Step,
    source: Any,
    target: Any,
    batch_size: int | None,
    callbacks: Callbacks,
    validation: Validation,
    class_weight: Mapping[int | str, float] | None,
    verbose: int,
    **length: Any,
) -> keras.callbacks.History:
    """See `Method.fit`. `length` holds `epochs`, `steps_per_epoch` and `initial_epoch`."""
    replicas = replicas_of(model)
    verbose = verbose if replicas.is_chief else 0
    warn_of_unused_gpu()
    inputs = Inputs(model, source, target, length.get("steps_per_epoch"), validation)
    source, target, own_batch_size = inputs.source, inputs.target, inputs.batch_size
    if batch_size is None:
        batch_size = max(own_batch_size or model.settings.batch_size, 2)
    if model.is_solved:
        if any(value not in (None, 0, 1) for value in length.values()):
            raise InputError(f"{type(model).__name__} takes no steps, so `epochs` has no meaning.")
        length = {"epochs": 1, "steps_per_epoch": 1}
    larger = max(len(source or ()), len(target))
    schedule = _plan(model.settings.min_steps, larger, batch_size, replicas, **length)
    model.settings.check_batch_size(schedule.batch_size)
    with replicas.scope(), contextlib.ExitStack() as stack:
        prepare(model, source, target, class_weight)
        validation.read(model)
        callback_list, history = _callback_list(model, callbacks, schedule, verbose)
        consoles = (
            each.console for each in callback_list.callbacks if isinstance(each, ProgressBar)
        )
        console = next(consoles, open_console(verbose))
        progress = Progress(
            replicas.broadcast_from_chief(lambda: model.seed), np.full(len(target), UNLABELLED)
        )
        manager = _checkpoint_manager(
            model, source, target, schedule, progress, callback_list.callbacks
        )
        if manager:
            stack.enter_context(manager.resumed())
        history.history = progress.history
        if not progress.finished:
            if progress.step:
                console.say(
                    f"Going on from the checkpoint at step {progress.step} of {schedule.steps}."
                )
            loop, scored = start(model, inputs, schedule, progress, console)
            for watcher in callback_list.callbacks:
                if isinstance(watcher, Watcher):
                    watcher.watch(source, scored, progress)
            validate = validation.scorer(model, callback_list)
            if loop.warmup_steps:
                guard = WarmUpGuard(callback_list.callbacks, loop.warmup_steps, progress)
                guard.set_model(model)
                guard.set_params(callback_list.params)
                callback_list.callbacks.append(guard)
            if manager:
                with manager.catching_signals():
                    loop.run(callback_list, validate, manager.pause)
                    manager.save()
            else:
                loop.run(callback_list, validate)
        else:
            console.say("This run had finished. Its last weights are loaded.")
    logged = len(history.history.get("loss", ()))
    history.epoch = list(range(progress.epoch - logged, progress.epoch))
    model.history = history
    return history


def _plan(
    min_steps: int, rows: int, batch_size: int, replicas: Replicas, **length: Any
) -> Schedule:
    Schedule(1, 1, batch_size)  # Checks it.
    if (divisible := replicas.rounded_up(batch_size)) != batch_size:
        warnings.warn(
            f"{replicas.count} replicas do not divide a batch of {batch_size}. Using {divisible}.",
            stacklevel=4,
        )
    return Schedule.plan(rows, divisible, min_steps, **length)


def prepare(
    model: Step,
    source: Domain | None,
    target: Domain,
    class_weight: Mapping[int | str, float] | None = None,
) -> None:
    """Build and compile the model, and note in it what the data says."""
    if not model.built:
        model.build((None, *(source or target).rows.shape))
    model.calibrate(None)
    follow_backbone(model)
    keeps_head = source is None or (model.is_solved and model.learnt.is_inherited)
    if model.predictor.trainable_part or not keeps_head:
        model.remembered.source = None
    if source and source.class_names and source.num_classes == model.num_classes:
        model.class_names = source.class_names
    model.learnt = model.learnt.of_domains(source, target, model.num_classes)
    model.class_weights = None if class_weight is None else _as_vector(class_weight, model)
    model.has_given_labels = target.given_labels is not None
    if not model.compiled:
        model.compile()
    model.prepare_optimizer()


def _as_vector(class_weight: Mapping[int | str, float], model: Step) -> np.ndarray:
    """As in Keras, a class that is not named has the weight 1."""
    places: dict[int | str, int] = {number: number for number in range(model.num_classes)}
    places |= {name: number for number, name in enumerate(model.class_names or ())}
    weights = np.ones(model.num_classes, np.float32)
    for key, weight in class_weight.items():
        if key not in places or not 0 <= weight < np.inf:
            raise InputError(
                "class_weight takes a class's number or name, and a weight of at least 0. "
                f"Received: {key!r}: {weight!r}."
            )
        weights[places[key]] = weight
    return weights


def _callback_list(
    model: Step, callbacks: Callbacks, schedule: Schedule, verbose: int
) -> tuple[keras.callbacks.CallbackList, keras.callbacks.History]:
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks
    history = keras.callbacks.History()
    callback_list = keras.callbacks.CallbackList(
        [*keras.tree.flatten(callbacks or []), history],
        add_progbar=verbose != 0,
        model=model,
        verbose=verbose,
        epochs=schedule.epochs,
        steps=schedule.steps_per_epoch,
    )
    return callback_list, history


def _checkpoint_manager(
    model: Step,
    source: Domain | None,
    target: Domain,
    schedule: Schedule,
    progress: Progress,
    callbacks: Sequence[keras.callbacks.Callback],
) -> CheckpointManager | None:
    checkpoint = next((c for c in callbacks if isinstance(c, Checkpoint)), None)
    if checkpoint is None or model.is_solved:  # Solving again is quicker than a checkpoint.
        return None
    identity = {
        **dataclasses.asdict(model.settings),
        **dataclasses.asdict(schedule),
        "method": type(model).__name__,
        "backbone_parameters": model.backbone.count_params(),
        "backend": keras.backend.backend(),
        **(fingerprints(source, SOURCE) if source else {SOURCE: None}),
        **fingerprints(target, TARGET),
        "the classes": model.class_names,
        "class_weight": None if model.class_weights is None else model.class_weights.tolist(),
        "the frozen weights": short_hash(np.array(model.held.frozen_by_flags))
        if model.predictor.trainable_part
        else None,
    }
    changing = set(map(id, model.changing_variables))
    fixed = [weight for weight in model.backbone.weights if id(weight) not in changing]
    identity["the frozen backbone"] = digest_of_weights(fixed).hex()[:16]
    if model.seed_is_drawn:
        identity["seed"] = None
    return CheckpointManager(checkpoint, model, identity, progress, callbacks)
