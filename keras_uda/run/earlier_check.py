"""Measure a run's model on the check images of the run that it started from."""

import os
from pathlib import Path

import numpy as np
from scipy.special import bdtr

from keras_uda.classifier.answers import class_names_of, decisions
from keras_uda.classifier.classifier import Classifier
from keras_uda.common.console import Console
from keras_uda.common.records import MODEL, POOL, Record
from keras_uda.common.roles import CHECK, NONE_OF_THESE, UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.labelling.importing import read_given_labels
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.pool import read_pool
from keras_uda.labelling.store import LabelStore
from keras_uda.run.job import Job
from keras_uda.run.round import read_probabilities
from keras_uda.run.task import Task

_LEVEL = 0.05


def add_earlier_check(
    results: Record, job: Job, task: Task, model: Classifier, console: Console
) -> None:
    """Set the entry `earlier_check`, and add a sentence on it to the verdict."""
    results["earlier_check"] = found = _compared(job, task, model, console)
    if not found:
        return
    words = (
        f"Of the earlier run's {found['images']} check images, its model got "
        f"{found['before']} right, and this one gets {found['after']}."
    )
    if not found["images"]:
        words = "The earlier run's check images are gone, so a step back would not show."
    if found["is_worse"]:
        words += " That is a step back: keep the earlier model wherever such images still come."
    results["verdict"]["warnings" if found["is_worse"] else "evidence"].append(words)


def _compared(job: Job, task: Task, model: Classifier, console: Console) -> Record | None:
    """How many check images the earlier model got right, and this one. `None` without any."""
    run = Path(job.config.model or "").expanduser()
    run = run.parent if run.name == MODEL else run
    if not job.config.model or job.config.class_names or not (run / POOL).exists():
        return None
    pool, history = read_pool(run), LabelStore(run).history
    scored, paths = read_probabilities(run, task.model.calibration if task.model else None)
    checks = [each for each in read_given_labels(run) if each["purpose"] == CHECK and each["label"]]
    if not checks or scored is None or paths is None:
        return None
    found = [each for each in checks if os.path.isfile(pool.locate(each["path"], run))]
    files = ImageRows([pool.locate(each["path"], run) for each in found])
    survey, rows = files.survey(), {path: row for row, path in enumerate(paths)}
    hashes = list(map(hash_of, history.identities(survey.digests, survey.pictures)))
    # Another picture may have taken a file's name, and this model may have been taught some.
    taught = set(map(hash_of, task.labels.images.digests[task.labels.taught != UNLABELLED]))
    kept = [
        place
        for place, each in enumerate(found)
        if hashes[place] == each["hash"] and each["path"] in rows and each["hash"] not in taught
    ]
    if not kept:
        return {"images": 0, "before": 0, "after": 0, "is_worse": False}
    images = read_unlabelled(Domain(files.subset(np.array(kept))), "input", model.expected()).rows
    truth = np.array([found[place]["label"] for place in kept])
    names = np.array(class_names_of(model))

    def are_right(answers: np.ndarray) -> np.ndarray:
        predicted, is_marked = decisions(answers)
        return np.where(truth == NONE_OF_THESE, is_marked, names[predicted] == truth)

    before = are_right(scored[[rows[found[place]["path"]] for place in kept]])
    after = are_right(np.concatenate(list(model.batches(images, console))))
    lost, gained = int(np.sum(before & ~after)), int(np.sum(after & ~before))
    # McNemar's exact test, one-sided.
    is_worse = bool(bdtr(gained, gained + lost, 0.5) < _LEVEL) if lost else False
    right = {"before": int(before.sum()), "after": int(after.sum())}
    return {"images": len(kept), **right, "is_worse": is_worse}
