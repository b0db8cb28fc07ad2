"""What `fit` does around the loop: inputs, callbacks and resuming."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras.callbacks import Callback, CallbackList, History

from keras_uda.common.console import Console, open_console
from keras_uda.common.roles import UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.errors import InputError
from keras_uda.network.clones import apply_trainable_flags
from keras_uda.network.runtime.hardware import warn_of_unused_gpu
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.network.step import Step
from keras_uda.training.inputs import Inputs
from keras_uda.training.preparation import make_loop
from keras_uda.training.progress import ProgressBar, WarmUpGuard, Watcher, callbacks_of
from keras_uda.training.resuming import Checkpoint, CheckpointManager
from keras_uda.training.schedule import Progress, Schedule, check_count
from keras_uda.training.validation import Scorer
from keras_uda.training.warm_start import try_on_source


def plan(
    inputs: Inputs, batch_size: int | None, epochs: int | None, steps: int | None, initial: int
) -> Schedule:
    """The length of the run, from `fit`'s arguments. `steps` are those of an epoch."""
    model = inputs.model
    if batch_size is None:
        batch_size = max(inputs.batch_size or model.settings.batch_size, 2)
    if model.is_solved:
        if not {epochs, steps, initial} <= {None, 0, 1}:
            raise InputError(f"{type(model).__name__} takes no steps, so `epochs` has no meaning.")
        epochs, steps, initial = 1, 1, 0
    check_count("batch_size", batch_size, least=2)
    replicas = replicas_of(model)
    if (divisible := replicas.rounded_up(batch_size)) != batch_size:
        warnings.warn(
            f"{replicas.count} replicas do not divide a batch of {batch_size}. Using {divisible}.",
            stacklevel=3,
        )
    model.settings.check_batch_size(divisible)
    larger = max(len(inputs.source or ()), len(inputs.target))
    return Schedule.plan(larger, divisible, model.settings.min_steps, epochs, steps, initial)


def fit(
    inputs: Inputs,
    schedule: Schedule,
    class_weight: Mapping[int | str, float] | None,
    given_callbacks: Sequence[Callback] | CallbackList | None,
    verbose: int | str,
) -> History:
    """See `Method.fit`."""
    model, replicas, history = inputs.model, replicas_of(inputs.model), History()
    verbose = int(1 if verbose == "auto" else verbose) if replicas.is_chief else 0
    if isinstance(given_callbacks, CallbackList):
        given_callbacks = given_callbacks.callbacks
    warn_of_unused_gpu()
    with replicas.scope():
        _prepare(model, inputs.source, inputs.target, class_weight)
        inputs.validation.read(model)
        callbacks = CallbackList(
            [*keras.tree.flatten(given_callbacks or []), history],
            add_progbar=verbose != 0,
            model=model,
            verbose=verbose,
            epochs=schedule.epochs,
            steps=schedule.steps_per_epoch,
        )
        bars = callbacks_of(callbacks, ProgressBar)
        console = bars[0].console if bars else open_console(verbose)
        seed = replicas.broadcast_from_chief(lambda: model.seed)
        progress = Progress(seed, np.full(len(inputs.target), UNLABELLED))
        manager = None
        # Solving again is quicker than a checkpoint.
        if callbacks_of(callbacks, Checkpoint) and not model.is_solved:
            manager = CheckpointManager(inputs, schedule, progress, callbacks)
        with manager.resumed() if manager else contextlib.nullcontext():
            history.history = progress.history
            if progress.finished:
                console.say("This run had finished. Its last weights are loaded.")
            else:
                _train(inputs, schedule, progress, callbacks, console, manager)

    logged = len(history.history.get("loss", ()))
    history.epoch = list(range(progress.epoch - logged, progress.epoch))
    model.history = history
    return history


def _train(
    inputs: Inputs,
    schedule: Schedule,
    progress: Progress,
    callbacks: CallbackList,
    console: Console,
    manager: CheckpointManager | None,
) -> None:
    model, source, target = inputs.model, inputs.source, inputs.target
    if progress.step:
        console.say(f"Going on from the checkpoint at step {progress.step} of {schedule.steps}.")
    if not model.steps_trained.numpy():
        model.reset_copies()
        # Taught images join the source, and were chosen for being the model's mistakes.
        if source is not None and model.learnt.is_inherited and not model.has_given_labels:
            try_on_source(model, source)
    loop = None
    if not model.is_solved:
        loop, target = make_loop(inputs, schedule, progress, console)
        if loop.warmup_steps:
            callbacks.callbacks.append(WarmUpGuard(callbacks, loop.warmup_steps, progress))
    for watcher in callbacks_of(callbacks, Watcher):
        watcher.watch(source, target, progress)
    validate = inputs.validation.scorer(model, callbacks)
    if loop is None:
        _solve(inputs, progress, callbacks, validate, console)
    elif manager is None:
        loop.run(callbacks, validate)
    else:
        callbacks.callbacks.append(manager.memory)
        with manager.catching_signals():
            loop.run(callbacks, validate, manager.pause)
            manager.save()


def _solve(
    inputs: Inputs, progress: Progress, callbacks: CallbackList, validate: Scorer, console: Console
) -> None:
    """Callbacks see a method that takes no steps as one epoch of one batch."""
    model = inputs.model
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


def _prepare(
    model: Step, source: Domain | None, target: Domain, weights: Mapping[int | str, float] | None
) -> None:
    """Build and compile the model, and note in it what the data says."""
    if not model.built:
        model.build((None, *(source or target).rows.shape))
    model.calibrate(None)
    if model.patch_head is not None and not model.is_solved:  # No training step reads patches.
        model.patch_head.clear()
    apply_trainable_flags(model)
    keeps_head = source is None or (model.is_solved and model.learnt.is_inherited)
    if not (model.is_frozen and keeps_head):
        model.remembered.source = None
    if source and source.class_names and source.num_classes == model.num_classes:
        model.class_names = source.class_names
    model.learnt = model.learnt.of_domains(source, target, model.num_classes)
    model.class_weights = None if weights is None else _as_vector(weights, model)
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
