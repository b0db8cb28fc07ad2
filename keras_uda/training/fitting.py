"""What `fit` does around the loop: inputs, resuming, frozen features, the heads' start."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_uda.backbones.identity import digest_of_weights
from keras_uda.console import Console, open_console
from keras_uda.data.domain import Domain, fingerprints
from keras_uda.data.images import check_readable
from keras_uda.data.inputs import read_labelled, read_pair
from keras_uda.errors import InputError
from keras_uda.network.step import Step
from keras_uda.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.runtime.replicas import Replicas, replicas_of
from keras_uda.training.heads import train_heads
from keras_uda.training.loop import Loop
from keras_uda.training.resuming import Checkpoint, Keeper
from keras_uda.training.schedule import Progress, Schedule
from keras_uda.training.watching import Shown, Watcher

Callbacks: TypeAlias = Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None


def fit(
    model: Step,
    source: Any,
    target: Any,
    batch_size: int | None,
    callbacks: Callbacks,
    validation_data: Any,
    validation_freq: int | Collection[int],
    verbose: int,
    **length: Any,
) -> keras.callbacks.History:
    """See `Method.fit`. `length` holds `epochs`, `steps_per_epoch` and `initial_epoch`."""
    replicas = replicas_of(model)
    verbose = verbose if replicas.is_chief else 0
    source, target, own_batch_size = _read_domains(model, source, target)
    if batch_size is None:
        batch_size = max(own_batch_size or model.settings.batch_size, 2)
    larger = max(len(source), len(target))
    schedule = _plan(model.settings.min_steps, larger, batch_size, replicas, **length)
    model.settings.check_batch_size(schedule.batch_size)
    with replicas.scope(), contextlib.ExitStack() as stack:
        validation = _prepare(model, source, validation_data)
        check_readable(source.rows, target.rows, validation and validation.rows)
        callback_list, history = _callback_list(model, callbacks, schedule, verbose)
        consoles = (each.console for each in callback_list.callbacks if isinstance(each, Shown))
        console = next(consoles, open_console(verbose))
        progress = Progress(replicas.chief_s(lambda: model.seed), np.full(len(target), UNLABELLED))
        keeper = _keeper(model, source, target, schedule, progress, callback_list.callbacks)
        if keeper:
            stack.enter_context(keeper.resumed())
        history.history = progress.history
        if not progress.finished:
            if progress.step:
                console.say(
                    f"Going on from the checkpoint at step {progress.step} of {schedule.steps}."
                )
            loop = _start(model, source, target, schedule, progress, console)
            for watcher in callback_list.callbacks:
                if isinstance(watcher, Watcher):
                    watcher.watch(source, target, progress)
            validate = _validator(model, validation, validation_freq, callback_list)
            if keeper:
                with keeper.catching_signals():
                    loop.run(callback_list, validate, keeper.pause)
                    keeper.save()
            else:
                loop.run(callback_list, validate)
        else:
            console.say("This run had finished. Its last weights are loaded.")
    logged = len(history.history.get("loss", ()))
    history.epoch = list(range(progress.epoch - logged, progress.epoch))
    model.history = history
    return history


def _read_domains(model: Step, source: Any, target: Any) -> tuple[Domain, Domain, int | None]:
    if target is None and model.needs_target:
        raise InputError(
            f"{type(model).__name__} needs a target domain. Call fit(source, target), "
            "with a labelled source and an unlabelled target."
        )
    source, target, batch_size = read_pair(source, target, model.expected)
    model.augmentation.check(source.rows.shape)
    return source, target, batch_size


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


def _prepare(model: Step, source: Domain, validation_data: Any) -> Domain | None:
    """Build and compile the model, and read the validation data."""
    if not model.built:
        model.build((None, *source.rows.shape))
    if source.class_names and source.num_classes == model.num_classes:
        model.class_names = source.class_names
    if not model.compiled:
        model.compile()
    model.prepare_optimizer()
    if validation_data is None:
        return None
    return read_labelled(validation_data, "validation data", model.expected, partly=True)[0]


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


def _keeper(
    model: Step,
    source: Domain,
    target: Domain,
    schedule: Schedule,
    progress: Progress,
    callbacks: Sequence[keras.callbacks.Callback],
) -> Keeper | None:
    checkpoint = next((c for c in callbacks if isinstance(c, Checkpoint)), None)
    if checkpoint is None:
        return None
    identity = {
        **dataclasses.asdict(model.settings),
        **dataclasses.asdict(schedule),
        "method": type(model).__name__,
        "backbone_parameters": model.backbone.count_params(),
        "backend": keras.backend.backend(),
        **fingerprints(source, SOURCE),
        **fingerprints(target, TARGET),
        "the classes": model.class_names,
    }
    changing = set(map(id, model.changing_variables))
    fixed = [weight for weight in model.backbone.weights if id(weight) not in changing]
    identity["the frozen backbone"] = digest_of_weights(fixed).hex()[:16]
    if model.seed_is_drawn:
        identity["seed"] = None
    return Keeper(checkpoint, model, identity, progress, callbacks)


def _start(
    model: Step,
    source: Domain,
    target: Domain,
    schedule: Schedule,
    progress: Progress,
    console: Console,
) -> Loop:
    """The loop, after all that comes before a run's first step."""
    settings, predictor = model.settings, model.predictor
    is_new = model.steps_trained.numpy() == 0
    starts_with_heads = settings.pretrained and predictor.tail and settings.head_steps
    if is_new:
        model.reset_copies()

    def both(change: Callable[[Domain, Console, str], Domain]) -> tuple[Domain, Domain]:
        changed = change(source, console, SOURCE)
        return changed, change(target, console, TARGET) if model.needs_target else changed

    if is_new and starts_with_heads:
        train_heads(model, *both(predictor.backbone_features), progress.seed, console)
    warmup = 0.0 if starts_with_heads else getattr(settings, "warmup", 0.0)
    return Loop(model, *both(predictor.cached), schedule, warmup, progress)


def _validator(
    model: Step,
    validation: Domain | None,
    frequency: int | Collection[int],
    callbacks: keras.callbacks.CallbackList,
) -> Callable[[int], dict[str, float]]:
    if validation is None or validation.labels is None:
        return lambda epoch: {}
    rows = model.predictor.cached(validation).rows
    labelled = validation.labels >= 0
    labels = validation.labels[labelled]

    def validate(epoch: int) -> dict[str, float]:
        due = (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency
        if not due:
            return {}
        callbacks.on_test_begin()
        logs = model.score(labels, model.predictor.probabilities(rows)[labelled])
        callbacks.on_test_end(logs)
        return {f"val_{name}": value for name, value in logs.items()}

    return validate
