"""What `fit` does around the loop: inputs, callbacks and resuming."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras.callbacks import Callback, CallbackList, History

from keras_uda.backbones.identity import digest_of_weights
from keras_uda.common.console import Console, open_console
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Domain, fingerprints, short_hash
from keras_uda.errors import InputError
from keras_uda.layers.traversal import without
from keras_uda.network.clones import apply_trainable_flags
from keras_uda.network.runtime.hardware import warn_of_unused_gpu
from keras_uda.network.runtime.replicas import Replicas, replicas_of
from keras_uda.network.step import Step
from keras_uda.training.inputs import Inputs
from keras_uda.training.preparation import make_loop
from keras_uda.training.progress import ProgressBar, WarmUpGuard, Watcher
from keras_uda.training.resuming import Checkpoint, CheckpointManager
from keras_uda.training.schedule import Progress, Schedule
from keras_uda.training.validation import Validation
from keras_uda.training.warm_start import warn_if_source_is_strange

Callbacks: TypeAlias = Sequence[Callback] | CallbackList | None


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
) -> History:
    """See `Method.fit`. `length` holds `epochs`, `steps_per_epoch` and `initial_epoch`."""
    replicas = replicas_of(model)
    verbose = verbose if replicas.is_chief else 0
    warn_of_unused_gpu()
    inputs = Inputs(model, source, target, length.get("steps_per_epoch"), validation)
    source, target = inputs.source, inputs.target
    schedule = _plan(model, inputs, batch_size, replicas, length)
    with replicas.scope():
        prepare(model, source, target, class_weight)
        validation.read(model)
        history = History()
        callback_list = _callback_list(model, callbacks, history, schedule, verbose)
        bars = [each for each in callback_list.callbacks if isinstance(each, ProgressBar)]
        console = bars[0].console if bars else open_console(verbose)
        seed = replicas.broadcast_from_chief(lambda: model.seed)
        progress = Progress(seed, np.full(len(target), UNLABELLED))
        manager = _checkpoint_manager(model, inputs, schedule, progress, callback_list.callbacks)
        with manager.resumed() if manager else contextlib.nullcontext():
            history.history = progress.history
            if progress.finished:
                console.say("This run had finished. Its last weights are loaded.")
            elif model.is_solved:
                _solve(model, inputs, progress, callback_list, console)
            else:
                _train(model, inputs, schedule, progress, callback_list, console, manager)

    logged = len(history.history.get("loss", ()))
    history.epoch = list(range(progress.epoch - logged, progress.epoch))
    model.history = history
    return history


def _plan(
    model: Step, inputs: Inputs, batch_size: int | None, replicas: Replicas, length: dict[str, Any]
) -> Schedule:
    if batch_size is None:
        batch_size = max(inputs.batch_size or model.settings.batch_size, 2)
    if model.is_solved:
        if any(value not in (None, 0, 1) for value in length.values()):
            raise InputError(f"{type(model).__name__} takes no steps, so `epochs` has no meaning.")
        length = {"epochs": 1, "steps_per_epoch": 1}
    Schedule(1, 1, batch_size)  # Checks it.
    if (divisible := replicas.rounded_up(batch_size)) != batch_size:
        warnings.warn(
            f"{replicas.count} replicas do not divide a batch of {batch_size}. Using {divisible}.",
            stacklevel=4,
        )
    model.settings.check_batch_size(divisible)
    larger = max(len(inputs.source or ()), len(inputs.target))
    return Schedule.plan(larger, divisible, model.settings.min_steps, **length)


def _train(
    model: Step,
    inputs: Inputs,
    schedule: Schedule,
    progress: Progress,
    callbacks: CallbackList,
    console: Console,
    manager: CheckpointManager | None,
) -> None:
    if progress.step:
        console.say(f"Going on from the checkpoint at step {progress.step} of {schedule.steps}.")
    _before_first_fit(model, inputs.source)
    loop, target = make_loop(model, inputs, schedule, progress, console)
    _show_to_watchers(callbacks, inputs.source, target, progress)
    validate = inputs.validation.scorer(model, callbacks)
    if loop.warmup_steps:
        guard = WarmUpGuard(callbacks.callbacks, loop.warmup_steps, progress)
        guard.set_model(model)
        guard.set_params(callbacks.params)
        callbacks.callbacks.append(guard)
    if manager:
        with manager.catching_signals():
            loop.run(callbacks, validate, manager.pause)
            manager.save()
    else:
        loop.run(callbacks, validate)


def _solve(
    model: Step, inputs: Inputs, progress: Progress, callbacks: CallbackList, console: Console
) -> None:
    """Callbacks see a method that takes no steps as one epoch of one batch."""
    _before_first_fit(model, inputs.source)
    _show_to_watchers(callbacks, inputs.source, inputs.target, progress)
    validate = inputs.validation.scorer(model, callbacks)
    model.stop_training = False
    callbacks.on_train_begin()
    callbacks.on_epoch_begin(0)
    callbacks.on_train_batch_begin(0)
    logs = model.solve(inputs.source, inputs.target, console)
    model.steps_trained.assign(model.steps_trained + 1)
    progress.epoch = progress.step = 1
    callbacks.on_train_batch_end(0, logs)
    logs |= validate(0)
    callbacks.on_epoch_end(0, logs)
    callbacks.on_train_end(logs)
    progress.finished = True


def _before_first_fit(model: Step, source: Domain | None) -> None:
    if not model.steps_trained.numpy():
        model.reset_copies()
        if source is not None and model.learnt.is_inherited:
            warn_if_source_is_strange(model, source)


def _show_to_watchers(
    callbacks: CallbackList, source: Domain | None, target: Domain, progress: Progress
) -> None:
    for callback in callbacks.callbacks:
        if isinstance(callback, Watcher):
            callback.watch(source, target, progress)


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
    apply_trainable_flags(model)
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
    model: Step, callbacks: Callbacks, history: History, schedule: Schedule, verbose: int
) -> CallbackList:
    if isinstance(callbacks, CallbackList):
        callbacks = callbacks.callbacks
    return CallbackList(
        [*keras.tree.flatten(callbacks or []), history],
        add_progbar=verbose != 0,
        model=model,
        verbose=verbose,
        epochs=schedule.epochs,
        steps=schedule.steps_per_epoch,
    )


def _checkpoint_manager(
    model: Step, inputs: Inputs, schedule: Schedule, progress: Progress, callbacks: list[Callback]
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
        **(fingerprints(inputs.source, SOURCE) if inputs.source else {SOURCE: None}),
        **fingerprints(inputs.target, TARGET),
        "the classes": model.class_names,
        "class_weight": None if model.class_weights is None else model.class_weights.tolist(),
        "the frozen weights": short_hash(np.array(model.frozen.by_flags))
        if model.predictor.trainable_part
        else None,
    }
    fixed = without(model.backbone.weights, model.changing_variables)
    identity["the frozen backbone"] = digest_of_weights(fixed).hex()[:16]
    if model.seed_is_drawn:
        identity["seed"] = None
    return CheckpointManager(checkpoint, model, identity, progress, callbacks)
