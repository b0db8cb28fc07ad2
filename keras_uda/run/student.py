"""A small model that learns the adapted one's answers."""

import dataclasses
import statistics
import time
from pathlib import Path

import keras
import numpy as np

from keras_uda import models
from keras_uda.backbones.loading import load_preset
from keras_uda.callbacks import Checkpoint
from keras_uda.classifier.calibration import UNKNOWN_ABOVE
from keras_uda.common.console import Console
from keras_uda.common.records import CHECKPOINTS, Record
from keras_uda.common.roles import SOURCE, STUDENT, TARGET, UNLABELLED
from keras_uda.data.domain import ArrayRows, Domain, short_hash
from keras_uda.data.inputs import read_unlabelled
from keras_uda.data.sampling import source_sample
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.run.candidate import Candidate, Classifier, examine
from keras_uda.run.job import Job
from keras_uda.run.monitor import Monitor
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import Settings
from keras_uda.training.progress import ProgressBar

# Of the images that are looked at. They calibrate the student, so it must not train on them.
UNSEEN_SHARE = 0.1
MAX_LEARNT = 20_000
_BATCH_SIZE = 32
STEPS = 600
_TIMED_IMAGES, _TIMINGS = 4, 3


def new_student(job: Job, task: Task, console: Console) -> models.Method:
    """A pretrained one stays frozen: the default method takes the teacher's answers as labels."""
    shared, named = job.settings_for_any(), {own.augmentation for own in job.plan.values()}
    assert job.config.student is not None
    if len(task.class_names) < 2:
        raise InputError("A `student` needs classes to learn. Add it in a round that has `labels`.")
    backbone = load_preset(
        job.config.student, None, shared["seed"], Settings.pooling_power, console
    )
    classes: Record = {"num_classes": len(task.class_names), "class_names": task.class_names}
    student: models.Method
    if backbone.pretrained:
        backbone.trainable = False
        student = models.GaussianProcess(backbone, **classes, **shared, names="no")
    else:
        # A mirror may change a class.
        augmentation = named.pop() if named in ({"none"}, {"crop"}) else "auto"
        length: Record = {"batch_size": _BATCH_SIZE, "min_steps": STEPS}
        student = models.SourceOnly(
            backbone, **classes, **shared, **length, augmentation=augmentation
        )
    read_unlabelled(task.target, f"{TARGET}, for the `student`,", student.expected_in_training)
    return student


def distilled(
    model: models.Method,
    teacher: Candidate,
    scored: np.ndarray,
    task: Task,
    trainer: Trainer,
    folder: Path | None,
) -> tuple[Candidate, np.ndarray]:
    """The student, and those of `task.sample` that it has not trained on.

    `scored` holds the teacher's probabilities and unknown scores for the target.
    """
    sampled, given = task.sample, task.given_labels
    # The student gets thresholds of its own, so it learns the answers that the teacher's precede.
    labels = np.where(given >= 0, given, teacher.probabilities.argmax(axis=1))
    is_unknown = np.where(given == UNLABELLED, scored[:, -1] > UNKNOWN_ABOVE, given < 0)
    free = sampled[given[sampled] == UNLABELLED]
    unseen = free[: int(np.ceil(UNSEEN_SHARE * len(free)))]  # The sample is in random order.
    rows = np.setdiff1d(np.flatnonzero(~is_unknown | is_unknown.all()), unseen)
    rows = rows[sample(len(rows), MAX_LEARNT)] if len(rows) else unseen
    labelled = Domain(task.target.rows.subset(rows), given_labels=labels[rows])
    monitor = Monitor("last", None, None)
    callbacks: list[keras.callbacks.Callback] = [monitor]
    if folder:  # A teacher that is made again may round otherwise, and so set other labels.
        place = folder / CHECKPOINTS / f"{STUDENT}-{short_hash(rows, labels[rows])}"
        callbacks.append(Checkpoint(place))
    with ProgressBar(trainer.console, "Teaching the student") as shown:
        model.fit(
            _beside(labelled, task, model), labelled, verbose=0, callbacks=[*callbacks, shown]
        )
    trained = examine(teacher.method, model, trainer.read(task, model), monitor.curves)
    return trained, np.isin(sampled, unseen if len(unseen) else sampled)


def _beside(labelled: Domain, task: Task, model: models.Method) -> Domain:
    """About as many source images, for the classes that are rare in the target."""
    if task.has_source:
        rows = source_sample(task.source, model.seed, len(labelled))
        source, expected = task.source.subset(rows), model.expected_in_training
        shapes = {read_unlabelled(each, SOURCE, expected).rows.shape for each in (source, labelled)}
        if len(shapes) == 1:
            return source
    return dataclasses.replace(
        task.source, rows=labelled.rows, labels=labelled.given_labels, paths=None
    )


def compared(
    trained: Candidate, is_unseen: np.ndarray, teacher: Candidate, task: Task, record: Record
) -> Record:
    """`record` is the teacher's."""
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


def _cost(model: Classifier, task: Task) -> Record:
    """The size of the inference path's weights, and its median time here, without decoding."""
    assert isinstance(model, models.Method)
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
