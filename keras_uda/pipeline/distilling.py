"""A small model that learns the adapted one's answers."""

import dataclasses
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_uda import models
from keras_uda.backbones.loading import load_preset
from keras_uda.callbacks import Checkpoint
from keras_uda.console import Console
from keras_uda.data.domain import ArrayRows, Domain, short_hash
from keras_uda.data.inputs import read_unlabelled
from keras_uda.evaluation.probes import sample, sample_by_class
from keras_uda.network.calibration import UNKNOWN_ABOVE
from keras_uda.pipeline.bench import Bench, Trained
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.monitor import Monitor
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.viewing import taught_or_not, to_adapt_to
from keras_uda.records import CHECKPOINTS, Record
from keras_uda.roles import SOURCE, STUDENT, TARGET, UNLABELLED
from keras_uda.settings import Settings
from keras_uda.training.watching import ProgressBar

# Of the images that are looked at. They calibrate the student, so it must not train on them.
UNSEEN_SHARE = 0.1
MAX_LEARNT = 20_000
_MIN_OF_A_CLASS, _BATCH_SIZE = 10, 32
STEPS, STEPS_FROM_SCRATCH = 200, 600
_TIMED_IMAGES, _TIMINGS = 4, 3


class Student(NamedTuple):
    """`is_unseen` marks those of its `target_rows` that it has not trained on."""

    trained: Trained
    is_unseen: np.ndarray


def new_student(job: Job, task: Task, console: Console) -> models.Method:
    """Made before the teacher trains, so that a wrong name or input costs nothing."""
    shared, named = job.settings_for_any(), {own.augmentation for own in job.plan.values()}
    assert job.config.student is not None
    backbone = load_preset(
        job.config.student, None, shared["seed"], Settings.pooling_power, console
    )
    student = models.SourceOnly(
        backbone,
        len(task.class_names),
        class_names=task.class_names,
        finetune="last" if backbone.pretrained else "all",
        # A mirror may change a class.
        augmentation=named.pop() if named in ({"none"}, {"crop"}) else "auto",
        **shared,
        batch_size=_BATCH_SIZE,
        min_steps=STEPS if backbone.pretrained else STEPS_FROM_SCRATCH,
    )
    read_unlabelled(task.target, f"{TARGET}, for the `student`,", student.expected_in_training)
    return student


def distilled(
    model: models.Method,
    teacher: Trained,
    scored: np.ndarray,
    task: Task,
    bench: Bench,
    folder: Path | None,
) -> Student:
    """`scored` holds the teacher's probabilities and unknown scores for the target."""
    looked_at, given = teacher.target_rows, taught_or_not(task.target)
    labels = np.where(given >= 0, given, scored[:, :-1].argmax(axis=1))
    is_unknown = np.where(given == UNLABELLED, scored[:, -1] > UNKNOWN_ABOVE, given < 0)
    free = looked_at[given[looked_at] == UNLABELLED]
    unseen = free[sample(len(free), int(np.ceil(UNSEEN_SHARE * len(free))))]
    rows = np.setdiff1d(to_adapt_to(is_unknown), unseen)
    rows = rows[sample(len(rows), MAX_LEARNT)] if len(rows) else unseen
    lesson = Domain(task.target.rows.subset(rows), taught=labels[rows])
    monitor = Monitor("last", None, None)
    callbacks: list[keras.callbacks.Callback] = [monitor]
    if folder:  # A teacher that is made again may round otherwise, and so set another lesson.
        place = folder / CHECKPOINTS / f"{STUDENT}-{short_hash(rows, labels[rows])}"
        callbacks.append(Checkpoint(place))
    with ProgressBar(bench.console, "Teaching the student") as shown:
        model.fit(_beside(lesson, task, model), lesson, verbose=0, callbacks=[*callbacks, shown])
    trained = Trained(
        **vars(bench.examine(model, task)),
        method=teacher.method,
        monitor=monitor,
        is_unknown=is_unknown,
    )
    return Student(trained, np.isin(looked_at, unseen if len(unseen) else looked_at))


def _beside(lesson: Domain, task: Task, model: models.Method) -> Domain:
    """About as many source images, for the classes that are rare in the target."""
    if task.has_source:
        assert task.source.labels is not None
        rows = sample_by_class(task.source.labels, len(lesson), _MIN_OF_A_CLASS)
        source, expected = task.source.subset(rows), model.expected_in_training
        shapes = {read_unlabelled(each, SOURCE, expected).rows.shape for each in (source, lesson)}
        if len(shapes) == 1:
            return source
    return dataclasses.replace(task.source, rows=lesson.rows, labels=lesson.taught, paths=None)


def compared(student: Student, teacher: Trained, task: Task, record: Record) -> Record:
    """`record` is the teacher's."""
    trained, is_unseen = student
    own, taught = (each.target.probabilities.argmax(axis=1) for each in (trained, teacher))
    return {
        **_cost(trained.model, task),
        "unseen_rows": int(is_unseen.sum()),
        "agreement": float(np.mean((own == taught)[is_unseen])),
        "teacher": {**_cost(teacher.model, task), "target_accuracy": record["target_accuracy"]},
    }


def in_words(preset: str, found: Record) -> str:
    def cost(own: Record) -> str:
        return f"{own['megabytes']:.0f} MB and {own['milliseconds']:.0f} ms an image"

    return (
        f"Delivering a student on {preset}: {cost(found)}, against its teacher's "
        f"{cost(found['teacher'])}. They agree on {found['agreement']:.0%} of the "
        f"{found['unseen_rows']} target images that it has not trained on."
    )


def _cost(model: models.Method, task: Task) -> Record:
    """The size of the inference path's weights, and its median time here, without decoding."""
    images = read_unlabelled(task.target, TARGET, model.expected).rows
    pixels, times = ArrayRows(images.take(np.arange(_TIMED_IMAGES) % len(images))), []
    for _ in range(1 + _TIMINGS):
        started = time.perf_counter()
        model.predictor.all_scored(pixels)
        times.append(time.perf_counter() - started)
    return {
        "megabytes": sum(variable.numpy().nbytes for variable in model.predictor.variables) / 1e6,
        "milliseconds": 1000 * statistics.median(times[1:]) / _TIMED_IMAGES,
    }
