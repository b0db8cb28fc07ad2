"""Train what a job names, choose the model to deliver, and judge it."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_uda import records
from keras_uda.evaluation.verdict import choose
from keras_uda.labelling.prototypes import NOTHING
from keras_uda.pipeline import advising, distilling, findings
from keras_uda.pipeline.assessing import calibrated, calibrated_student
from keras_uda.pipeline.bench import Bench, Trained
from keras_uda.pipeline.choosing import choose_backbone, explained
from keras_uda.pipeline.frozen_rival import better_of
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.records import Record
from keras_uda.roles import BASELINE, STUDENT
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import PROTOTYPES
from keras_uda.settings.run import AUTO
from keras_uda.training import checkpoints

_OF_THE_TEACHER = "That is said of the teacher. The accuracy and the advice are the student's."


class Outcome(NamedTuple):
    """The task as far as it was read, the model to deliver, the one to compare it with, the one
    that taught it if any, and the first one's scored outputs.
    """

    task: Task
    after: Trained
    before: Trained | None
    teacher: Trained | None
    scored: np.ndarray
    record: Record


class _Chosen(NamedTuple):
    """`has_won` says that the choice was among several, and `notes` how it was made."""

    job: Job
    task: Task
    after: Trained
    before: Trained | None
    has_won: bool
    notes: Record


def outcome_of(job: Job, whole: Task, bench: Bench, folder: Path | None) -> Outcome:
    started, teacher = time.monotonic(), None
    pupil = distilling.new_student(job, whole, bench.console) if job.config.student else None
    job, task, after, before, has_won, notes = _chosen(job, whole, bench, folder)
    config, views = job.config, bench.views
    assessment = calibrated(config, after, views)
    if before:
        calibrated(config, before, views)
    scored = after.model.predictor.all_scored(after.task.target.rows)
    record = findings.results(config, whole, after, before) | notes
    record |= {"source_rows_read": len(task.source), STUDENT: None, "command": job.command}
    verdict = advising.without_labels(after, before, views.get(config.backbone), has_won)
    verdict = advising.with_labels(verdict, record, after, before)
    asked = advising.asked(after, assessment, config.ask)
    if pupil is not None:
        student = distilling.distilled(pupil, after, scored, task, bench, folder)
        teacher, after = after, student.trained
        assessment = calibrated_student(config, after, assessment, student.is_unseen)
        scored = after.model.predictor.all_scored(after.task.target.rows)
        record[STUDENT] = distilling.compared(student, teacher, task, record)
        record["reasons"].append(distilling.in_words(str(config.student), record[STUDENT]))
        verdict = {**verdict, "evidence": [*verdict["evidence"], _OF_THE_TEACHER]}
        record |= findings.of_student(config, task, after)
    record |= advising.advice(after, assessment, scored, verdict) | {"asked": asked}
    record["verdict"]["asks"] = any(asked.values())
    record["seconds"] = round(time.monotonic() - started, 1)
    return Outcome(task, after, before, teacher, scored, records.as_stored(record))


def _chosen(job: Job, task: Task, bench: Bench, folder: Path | None) -> _Chosen:
    bench.viewed = None  # A source-only model's view depends on its seed.
    kept: dict[str, Trained] = {}
    reasons: list[str] = []
    names = None
    if job.config.backbone == AUTO:
        (job, kept[PROTOTYPES], reasons, names, _), read = choose_backbone(job, task, bench)
        if folder and read is not task and replicas_of(kept[PROTOTYPES].model).is_chief:
            # Earlier releases trained the control on all of the source. It takes seconds.
            checkpoints.remove(folder / records.CHECKPOINTS / BASELINE)
        task = read
    chosen = job.config.method
    choice: dict[str, Any] | None = None
    scores: dict[str, Mapping[str, float]] = {}
    is_control_first = job.config.unknown == "yes" and PROTOTYPES not in job.plan
    for method in sorted(job.plan, key=lambda name: is_control_first and name != BASELINE):
        if method not in kept:
            kept[method] = bench.train(job, method, task, folder)
        if job.config.method == AUTO:
            scores[method] = kept[method].evidence.scores
            chosen, reason = choose(scores)
            choice = {"method": chosen, "reason": reason, "candidates": scores}
            kept = {name: kept[name] for name in (BASELINE, chosen)}
    model = kept[chosen].model
    if job.may_stay_frozen and model.predictor.tail and model.settings.pretrained:
        better, reason = better_of(job, kept[chosen], task, bench)
        chosen, kept[better.method] = better.method, better
        choice = choice if better.model is model else None
        reasons.append(reason)
    has_declined = False
    if solution := kept[chosen].solution:
        names = names or findings.names(job.config, kept[chosen])
        reasons += explained(solution, names)
        is_declined = solution.follows == NOTHING and not solution.is_taught
        has_declined = is_declined and job.may_decline and BASELINE in kept
    elif names:
        names |= {"is_used": False}
    after, before = kept.pop(BASELINE if has_declined else chosen), kept.get(BASELINE)
    notes = {"choice": choice, "reasons": reasons, "names": names}
    return _Chosen(job, task, after, before, has_declined or choice is not None, notes)
