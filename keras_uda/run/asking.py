"""What a run leaves for the person who labels: its questions, and the pool to label in."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from keras_uda.adapters import Features, Posterior
from keras_uda.classifier.adapter_inputs import blank_features
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.goals import by_class
from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, SOURCE, TARGET, TEACH
from keras_uda.data.domain import FeatureRows, Rows
from keras_uda.data.images import ImageRows, content_digests, images_behind, picture_digests
from keras_uda.data.inputs import read_unlabelled
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS, READY, Advice
from keras_uda.evaluation.reliability.assessment import LABELS
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.history import History
from keras_uda.labelling.labels import newest_sample
from keras_uda.labelling.matching import Draw, hash_of, question_id
from keras_uda.labelling.pool import Pool
from keras_uda.labelling.query import batches
from keras_uda.labelling.questions import Questions
from keras_uda.run.given_labels import present_names
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings.run import BY_CLASS

_SUSPECTS_TO_REVIEW = 200


def questions_after(
    job: Job,
    task: Task,
    population: Population,
    posterior: Posterior,
    results: Record,
    has_levelled_off: bool = False,
) -> Record:
    """The record's `asked` and `questions`, for a run that has found `results`."""
    verdict, teaching, checking = results["verdict"], job.config.ask, job.config.ask
    if teaching is None or checking is None:
        advice = Advice(verdict["advice"], verdict["labels_needed"])
        teaching, checking = batches.shares(advice, has_levelled_off)
        if (results["measured"] or {}).get("is_whole_target") and advice.level != READY:
            teaching, checking = batches.ROUND, 0
    draw, images = _next_draw(task, job.seed, results), task.labels.images
    questions = Questions(job.config, images.digests, task.sample, population, draw.seed or 0)
    is_taught, is_checked = task.labels.by_purpose
    free = questions.free(is_taught, is_checked).to_check
    # A small target is shared between the two purposes.
    to_check = free[: min(checking, len(free) * checking // max(teaching + checking, 1))]
    is_checked[to_check] = True
    free = questions.free(is_taught, is_checked).to_teach
    to_teach = questions.to_teach(posterior, task.class_names, free, teaching)
    asked = {TEACH: to_teach.tolist(), CHECK: to_check.tolist()}
    entries = [
        {
            "row": row,
            "path": images.paths[row],
            "id": question_id(hash_of(images.digests[row]), own),
        }
        for purpose, own in ((TEACH, None), (CHECK, draw))
        for row in asked[purpose]
    ]
    return {"asked": asked, "questions": entries}


def _next_draw(task: Task, seed: int, results: Record) -> Draw:
    """A check sample grows, until it has shown the model to be poor. A fresh one then replaces it,
    so that its labels can teach.
    """
    draws = [each.draw for each in task.labels.answers.values() if each.draw and each.label]
    if not draws:
        return Draw(seed, newest_sample(task.history))
    has_failed = results["verdict"]["advice"] == NEEDS_LABELS
    has_failed = has_failed and (results["estimate"] or {}).get("basis") == LABELS
    seeds = [draw.seed for draw in draws if draw.seed is not None]
    return Draw(seeds[0] if seeds else seed, draws[0].sample + has_failed)


def can_be_opened(job: Job, task: Task) -> bool:
    """Whether the labelling tool could find the images, and run the job again from a file."""
    rows = images_behind(task.target.rows)
    return not job.own and rows is not None and isinstance(rows.files[0], str)


def pool_of(
    job: Job,
    task: Task,
    classifier: Classifier,
    features: Features,
    population: Population,
    examples: Sequence[Rows],
    results: Record,
) -> Pool:
    """What labelling needs of a run. `features` are those of the samples of `task`."""
    base, sample, images = task.base_classes, task.sample, task.labels.images
    named = [base[number] for option in BY_CLASS for number in by_class(job.config, option, base)]
    has_prompts = any(getattr(settings, "prompts", None) for settings in job.plan.values())
    places = {row: place for place, row in enumerate(sample.tolist())}
    target = task.target.rows
    if not isinstance(target, FeatureRows):  # Of a large target, only the sample has been read.
        target = read_unlabelled(task.target, TARGET, classifier.expected(in_training=True)).rows
    files = {SOURCE: images_behind(task.source.rows), TARGET: images_behind(target)}
    return Pool(
        config=job.config,
        plan={method: dataclasses.asdict(settings) for method, settings in job.plan.items()},
        command=job.command,
        features=features.relabelled(given_labels=None, is_unknown=None),
        paths=[images.paths[row] for row in sample],
        digests=images.digests[sample],
        population=Population(*(each[sample] for each in population)),
        blanks=blank_features(classifier.extractor, target),
        baseline_logits=None,
        class_names=task.class_names,
        origins=present_names(task.domains.source, task.history),
        locked=list(base) if job.config.model or has_prompts else named,
        draw=_next_draw(task, job.seed, results),
        asked=[places[row] for row in results["asked"].get(TEACH, ()) if row in places],
        target_size=len(task.target),
        is_pretrained=bool(classifier.settings.pretrained),
        is_final=False,
        directory=os.getcwd(),
        folder="",
        can_be_opened=can_be_opened(job, task),
        examples=[_noted(rows, task.history) for rows in examples[: len(base)]],
        reading={role: rows.fixed_options() if rows else {} for role, rows in files.items()},
        suspects=_source_suspects(task, results),
        store_keys=classifier.extractor.keys(target.subset(sample)) if features.pooling else None,
        corrections=dict(task.history.corrections),
    )


def _source_suspects(task: Task, results: Record) -> dict[str, Record]:
    found = [each for each in results["suspects"] if each["domain"] == SOURCE][:_SUSPECTS_TO_REVIEW]
    if not found:
        return {}
    rows = task.domains.source.rows.subset(np.array([each["row"] for each in found]))
    digests = _noted(rows, task.history)
    return {digests[each["path"]][:16]: each for each in found if each["path"] in digests}


def _noted(rows: Rows, history: History) -> dict[str, str]:
    """The files' digests by their paths. The history notes their pixels, to find them again."""
    if not (isinstance(rows, ImageRows) and all(isinstance(file, str) for file in rows.files)):
        return {}
    hashes = content_digests(rows), picture_digests(rows)
    for change in history.sighting(*hashes):
        history.add(change)
    digests = (each.tobytes().hex() for each in history.identities(*hashes))
    return dict(zip(map(str, rows.files), digests, strict=True))
