"""Decide whether large images are read in tiles, beside the whole view."""

import dataclasses

import numpy as np

from keras_uda.adapters import Features
from keras_uda.adapters.patches import fit_pooling
from keras_uda.classifier.adapter_inputs import unit_rows
from keras_uda.common.roles import SOURCE
from keras_uda.common.store import DEFAULT_GIGABYTES, Store
from keras_uda.data.domain import Domain, FeatureRows
from keras_uda.data.images import own_size
from keras_uda.data.sampling import first_of_each_class, generator, source_sample
from keras_uda.evaluation.reliability.suspects import held_out_scores
from keras_uda.run.fitting import source_to_read
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings.run import AUTO

MAX_TILES = 24
# A tile passes 9 of the 12 blocks.
_COST_A_TILE = 0.75
_MEASURED_IMAGES, _TRIED_A_CLASS = 15, 20
# Fewer tiles show little that the whole view does not.
_MIN_TILES_TO_TRY = 3
# A source that the whole view tells apart so well leaves nothing for a trial to find.
_LEARNT = 0.95
# In standard errors: the one-sided 5% point of Student's t.
_EVIDENT = 1.7


def with_detail(job: Job, task: Task, trainer: Trainer) -> Job:
    """The job with its tiles, and with a sentence on them if the images are large."""
    job = dataclasses.replace(job, tiles=None, detail_in_words=None)
    if job.config.detail == "whole" or not job.may_tile:
        return job
    extractor = trainer.new_classifier(job, job.config.method, task).extractor
    side, grid = extractor.image_size or 1, extractor.grid
    assert grid is not None
    sizes = [own_size(task.target.rows, row) for row in task.sample[:_MEASURED_IMAGES]]
    rows, columns = tiles_for(*np.median(sizes, axis=0) / side)
    if rows * columns < (_MIN_TILES_TO_TRY if job.config.detail == AUTO else 2):
        return job
    fine = dataclasses.replace(job, tiles=(rows, columns))
    pays, reason = True, ""
    images = len(task.target) + min(len(task.source), source_to_read(job))
    size = images * grid._replace(rows=rows, columns=columns).count * grid.width
    if job.config.detail == AUTO and size > max(Store().most_bytes, 1e9 * DEFAULT_GIGABYTES):
        pays, reason = False, "The feature store has no room for so many tiles."
    elif job.config.detail == AUTO:
        pays, reason = _pays(job, fine, task, trainer)
    tiles = f"{rows} by {columns} tiles"
    cost = f"{1 + _COST_A_TILE * rows * columns:.0f} times as long"
    words = f"Each image is also read in {tiles}, which takes {cost}. {reason}"
    if not pays:
        words = f"Each image is read whole. {reason} --detail=fine adds {tiles}, and takes {cost}."
    trainer.console.say(words.strip())
    return dataclasses.replace(fine if pays else job, detail_in_words=words.strip())


def tiles_for(height: float, width: float) -> tuple[int, int]:
    """The rows and columns for an image of so many tiles a side. They keep its shape.

    >>> tiles_for(5.6, 2.2), tiles_for(17.9, 26.8), tiles_for(2, 40), tiles_for(1, 90)
    ((5, 2), (4, 6), (1, 20), (1, 24))
    """
    scale = min(np.sqrt(MAX_TILES / (height * width)), 1)
    short = max(round(min(height, width) * scale), 1)
    long = round(short * max(height, width) / max(min(height, width), 1))
    long = max(min(long, MAX_TILES // short), 1)
    short = min(short, long)
    return (short, long) if height < width else (long, short)


def _pays(whole: Job, fine: Job, task: Task, trainer: Trainer) -> tuple[bool, str]:
    """Try both on the two classes of the source that the whole view confuses most."""
    if not task.has_source or len(np.unique(np.asarray(task.source.labels))) < 2:
        reason = ", and a small defect must not be missed" if whole.config.recall else ""
        return bool(whole.config.recall), f"No source can show whether tiles pay{reason}."
    source = task.source.subset(source_sample(task.source, whole.seed, source_to_read(whole)))
    labels = np.unique(np.asarray(source.labels), return_inverse=True)[1]
    predicted = held_out_scores(unit_rows(_read(whole, source, task, trainer)), labels).argmax(1)
    one_hot = np.eye(labels.max() + 1)
    rates = one_hot[labels].T @ one_hot[predicted] / np.bincount(labels)[:, None]
    mistakes = np.triu(rates + rates.T, 1) / 2
    if mistakes.max() <= 1 - _LEARNT:
        return False, "That already tells the source's classes apart."
    is_tried = np.isin(labels, np.unravel_index(mistakes.argmax(), mistakes.shape))
    rows = first_of_each_class(np.flatnonzero(is_tried), labels, _TRIED_A_CLASS)
    trainer.console.say(f"Trying on {len(rows)} images whether tiles pay.")
    before, after = (
        _errors(_read(job, source.subset(rows), task, trainer), labels[rows], job.seed)
        for job in (whole, fine)
    )
    gains = before - after
    pays = bool(gains.mean() > _EVIDENT * gains.std() / np.sqrt(len(rows)))
    found = f"cut the error by {gains.sum() / before.sum():.0%}" if pays else "showed no clear gain"
    return pays, f"On {len(rows)} of the source's images, tiles {found}."


def _read(job: Job, source: Domain, task: Task, trainer: Trainer) -> FeatureRows:
    classifier = trainer.new_classifier(job, job.config.method, task)
    rows = trainer.read_one(source, classifier, SOURCE).rows
    assert isinstance(rows, FeatureRows)
    return rows


def _errors(rows: FeatureRows, labels: np.ndarray, seed: int) -> np.ndarray:
    """Each image's squared error, under a regression on the others."""
    assert rows.patches is not None
    pooled = fit_pooling(rows.patches, generator(seed, "adapter", 0))[1]
    gram = Features(unit_rows(rows), 2, target_patches=pooled).joint_gram
    precision = np.linalg.inv(gram + 1 + 0.1 * np.eye(len(gram)))
    return np.asarray(np.square(precision @ (labels == labels[0]) / precision.diagonal()))
