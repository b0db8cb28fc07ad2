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
from keras_uda.classifier.evaluation import Evaluation, Evidence, Fit, evaluate
from keras_uda.common.console import Console
from keras_uda.common.records import CHECKPOINTS, Record
from keras_uda.common.roles import SOURCE, STUDENT, TARGET, UNLABELLED
from keras_uda.data.domain import ArrayRows, Domain, short_hash
from keras_uda.data.inputs import read_unlabelled
from keras_uda.data.sampling import source_sample
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.network.extractors import classifier_of
from keras_uda.run.candidate import Examined, examine
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.run.training import Monitor
from keras_uda.settings import Settings
from keras_uda.training.progress import ProgressBar

# Of the images that are looked at. They calibrate the student, so it must not train on them.
UNSEEN_SHARE = 0.1
MAX_LEARNT = 20_000
_BATCH_SIZE = 32
STEPS = 600
_TIMED_IMAGES, _TIMINGS = 4, 3
_OF_THE_TEACHER = "That is said of the teacher. The accuracy and the advice are the student's."


class Student:
    """Distils a run's model into a small one, with checkpoints below `place`."""

    def __init__(self, job: Job, task: Task, trainer: Trainer, place: Path | None) -> None:
        self.job, self.task, self.trainer, self.place = job, task, trainer, place
        self.model = _new_model(job, task, trainer.console)

    def evaluated(
        self, fit: Fit[Examined], teacher: Evaluation[Examined], evidence: Evidence, results: Record
    ) -> Evaluation[Examined]:
        """Learn the teacher's answers. `results` are the teacher's, and gain the comparison."""
        taught = teacher.delivered.candidate
        student = self._distilled(taught, teacher.delivered.scored).with_screening(fit.posterior)
        agrees = student.logits.argmax(axis=1) == taught.logits.argmax(axis=1)
        results[STUDENT] = {
            **_cost(student, self.task),
            "unseen_rows": len(agrees[student.is_unseen]),
            "agreement": float(np.mean(agrees[student.is_unseen])),
            "teacher": {**_cost(taught, self.task), "target_accuracy": results["target_accuracy"]},
        }
        results["reasons"].append(_in_words(str(self.job.config.student), results[STUDENT]))
        remarks = [*teacher.comparison["evidence"], _OF_THE_TEACHER]
        verdict = teacher.comparison | {"evidence": remarks}
        own = fit._replace(model=student, baseline=None, verdict=verdict)
        return evaluate(own, evidence, self.job.config)

    def _distilled(self, teacher: Examined, scored: np.ndarray) -> Examined:
        task, model, trainer = self.task, self.model, self.trainer
        sampled, given = task.sample, task.labels.taught
        # The student gets thresholds of its own, so it learns the answers before the teacher's.
        labels = np.where(given >= 0, given, teacher.probabilities.argmax(axis=1))
        is_unknown = np.where(given == UNLABELLED, scored[:, -1] > UNKNOWN_ABOVE, given < 0)
        labels = np.where(is_unknown & ~is_unknown.all(), UNLABELLED, labels)
        # Workers round differently, and must train on the same labels.
        labels = np.array(trainer.devices.workers.broadcast_from_chief(labels.tolist))
        free = sampled[given[sampled] == UNLABELLED]
        unseen = free[: int(np.ceil(UNSEEN_SHARE * len(free)))]  # The sample is in random order.
        rows = np.setdiff1d(np.flatnonzero(labels >= 0), unseen)
        rows = rows[sample(len(rows), MAX_LEARNT)] if len(rows) else unseen
        labelled = Domain(task.target.rows.subset(rows), given_labels=labels[rows])
        callbacks: list[keras.callbacks.Callback] = [monitor := Monitor("last", None, None)]
        if self.place:  # A teacher that is made again may round otherwise, and so set other labels.
            name = f"{STUDENT}-{short_hash(rows, labels[rows])}"
            callbacks.append(Checkpoint(self.place / CHECKPOINTS / name))
        with ProgressBar(trainer.console, "Teaching the student") as shown:
            source = _beside(labelled, task, model)
            model.fit(source, labelled, verbose=0, callbacks=[*callbacks, shown])
        read = trainer.read(task, classifier := classifier_of(model))
        student = examine(teacher.method, classifier, read, monitor.curves)
        is_unseen = np.isin(sampled, unseen if len(unseen) else sampled)
        return dataclasses.replace(student, is_unseen=is_unseen)


def _new_model(job: Job, task: Task, console: Console) -> models.Method:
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


def _in_words(preset: str, found: Record) -> str:
    def cost(own: Record) -> str:
        return f"{own['megabytes']:.0f} MB and {own['milliseconds']:.0f} ms an image"

    return (
        f"Delivering a student on {preset}: {cost(found)}, against its teacher's "
        f"{cost(found['teacher'])}. They agree on {found['agreement']:.0%} of the "
        f"{found['unseen_rows']} target images that it has not trained on."
    )


def _cost(candidate: Examined, task: Task) -> Record:
    """The size of the inference path's weights, and its median time here, without decoding."""
    model = candidate.classifier.extractor.network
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
