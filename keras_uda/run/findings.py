"""What a run has found, as the record of `results.json` (docs/outputs.md)."""

import dataclasses
import platform
import sys
from importlib import metadata

import numpy as np

from keras_uda import __version__
from keras_uda.adapters import Posterior
from keras_uda.adapters.zero_shot import zero_shot_accuracy
from keras_uda.classifier.answers import decisions
from keras_uda.classifier.breakdown import by_site
from keras_uda.classifier.calibrating import Calibrated
from keras_uda.classifier.evaluation import Evaluation, Fit, plain_answers
from keras_uda.classifier.extractor import ROWS_AT_ONCE
from keras_uda.common.console import counted
from keras_uda.common.framework import backend_name
from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, STUDENT, TEACH, UNLABELLED
from keras_uda.data.domain import index_batches
from keras_uda.data.groups import sites_of
from keras_uda.data.sampling import MAX_SOURCE_ROWS
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS
from keras_uda.evaluation.reliability.scoring import accuracies, confusion_matrix
from keras_uda.evaluation.reliability.verdict import NOT_COMPARED, class_shares
from keras_uda.run.candidate import Examined
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings import Settings
from keras_uda.settings.run import RunConfig


def results(job: Job, task: Task, fit: Fit[Examined], is_rejected: bool) -> Record:
    """How the model came about. `task` is the whole one."""
    delivered = fit.baseline if is_rejected and fit.baseline else fit.model
    classifier, curves, metric = delivered.classifier, delivered.curves, job.config.metric
    config = dataclasses.replace(
        job.config,
        image_size=classifier.extractor.image_size,
        epochs=curves.epochs,
        steps_per_epoch=curves.steps,
    )
    names = _names(metric, task, delivered, fit.posterior) if classifier.is_solved else None
    reasons = _reasons(task, delivered, fit.posterior, names) if classifier.is_solved else []
    grid = classifier.extractor.grid
    return {
        **_of_the_task(job, task, config, classifier.settings),
        "reads_patches": classifier.reads_patches,
        "tiles": [grid.rows, grid.columns] if grid and grid.rows else None,
        "source_rows_read": len(delivered.task.source),
        "white_level": classifier.expected().reading.white_level,
        "black_level": classifier.expected().reading.black_level,
        **_of_one_model(task, delivered, metric),
        "baseline": fit.baseline and _of_one_model(task, fit.baseline, metric),
        "rejected": _of_one_model(task, fit.model, metric) if is_rejected else None,
        "history": curves.history,
        "choice": fit.choice,
        "shift": fit.posterior.shift if fit.adapter else None,
        "names": names,
        "reasons": [*reasons, job.detail_in_words] if job.detail_in_words else reasons,
    }


def without_a_model(job: Job, task: Task) -> Record:
    """The record of a run that knows fewer than two classes, and can only ask."""
    lacking = (
        "target_accuracy baseline rejected choice shift names estimate statuses counts measured"
    )
    headline = "There is no model yet: it needs labels of at least two classes."
    return {
        **_of_the_task(job, task, job.config, job.plan[job.config.method]),
        **dict.fromkeys(lacking.split()),
        "method": job.config.method,
        "reasons": [],
        "thresholds": {},
        "verdict": NOT_COMPARED
        | {"advice": NEEDS_LABELS, "headline": headline, "labels_needed": None},
    }


def _of_the_task(job: Job, task: Task, config: RunConfig, settings: Settings) -> Record:
    given = {TEACH: task.labels.taught, CHECK: task.labels.checked}
    return {
        "settings": dataclasses.asdict(config)
        | dataclasses.asdict(settings)
        | {"backbone": job.backbone_name or None},
        "versions": versions(),
        "command": job.command,
        "class_names": list(task.class_names),
        "added_classes": list(task.class_names[len(task.base_classes) :]),
        "unknown_target_classes": list(task.unknown_classes),
        "source_rows": len(task.source),
        "target_rows": len(task.target),
        "source_shares": _source_shares(task),
        "given": {purpose: int(np.sum(labels != UNLABELLED)) for purpose, labels in given.items()},
        "agreement": task.history.agreement,
        "suspects": [],
        "metric": config.metric,
        "scored_on": "target" if task.test is None else "test",
        STUDENT: None,
        "by": None,
        "diagnostics": None,
    }


def of_the_answers(config: RunConfig, task: Task, delivered: Calibrated[Examined]) -> Record:
    """The entries on the delivered answers, which a threshold or a student may have changed."""
    shares = delivered.candidate.probabilities.mean(axis=0, dtype=float).tolist()
    found = _scores(task, *delivered_classes(*delivered[:2]), config.metric)
    return found | {"target_shares": shares}


def of_the_sites(
    config: RunConfig, task: Task, found: Evaluation[Examined], verdict: Record
) -> Record:
    """The entry `by`, and the verdict with a warning for each site that is shown to be too poor."""
    if (sites := sites_of(config, task.target)) is None:
        return {}
    answers = decisions(found.delivered.scored)[0], plain_answers(found.delivered)
    sample = found.measured.sample if found.measured else None
    by = by_site(sites, task.class_names, *answers, sample, task.labels.taught)
    poor = [
        f"The accuracy on {site} is at most {own['accuracy']['high']:.0%}, which is below the goal."
        for site, own in by.items()
        if own["accuracy"] and own["accuracy"]["high"] < config.goal
    ]
    return {"by": by, "verdict": verdict | {"warnings": [*verdict["warnings"], *poor]}}


def delivered_classes(candidate: Examined, scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A calibrated classifier's classes for the target, and for the images that score it."""
    on_test = candidate.classifier.scored(candidate.test) if candidate.test else scored
    return decisions(scored)[0], decisions(on_test)[0]


def _reasons(task: Task, model: Examined, posterior: Posterior, names: Record | None) -> list[str]:
    """What a solved model learnt from, in sentences."""
    features, read, reasons = posterior.features, len(model.task.source), []
    if read < len(task.source):
        more = " Naming a backbone reads more." if read < MAX_SOURCE_ROWS / 2 else ""
        reasons.append(f"Learnt from {read:,} of the source's {len(task.source):,} images.{more}")
    if features.source is None and features.head_statistics is None:
        reasons.append("Nothing here can measure the shift, so a large one was assumed.")
    elif posterior.shift:
        reasons.append(
            f"Adapted to a shift of {np.sqrt(posterior.shift):.1f} standard deviations. "
            "From about 0.5 on, a shift is large."
        )
    else:
        reasons.append("Found no shift, so the unlabelled images got no pseudo-labels.")
    if names and names["source_accuracy"] is not None and posterior.shift:
        verb = "Used" if names["is_used"] else "Left out"
        share = names["source_accuracy"]
        reasons.append(f"{verb} the class names: alone they get {share:.0%} of the source right.")
    if count := int(np.sum(features.labels != UNLABELLED)):
        reasons.append(f"Trained on {counted(count, 'labelled target image')}.")
    return reasons


def _source_shares(task: Task) -> list[float] | None:
    count, summary = len(task.class_names), task.model.summary if task.model else None
    if task.has_source:
        assert task.source.labels is not None
        return list(class_shares(task.source.labels, count).tolist())
    if summary is None:
        return None
    counts = np.pad(summary.counts.astype(float), (0, count - len(summary.counts)))
    return list((counts / counts.sum()).tolist())


def _names(metric: str, task: Task, model: Examined, posterior: Posterior) -> Record | None:
    """What the class names reach alone, if the model has read them."""
    if (names := (features := posterior.features).zero_shot) is None:
        return None
    scored, accuracy, source_accuracy = (model.test or model.target).features, None, None
    if (task.test or task.target).labels is not None:
        parts = (scored.take(rows) for rows in index_batches(len(scored), ROWS_AT_ONCE))
        predicted = np.concatenate([(part @ names.kernel).argmax(axis=1) for part in parts])
        accuracy = _scores(task, predicted, predicted, metric)["target_accuracy"]
    if features.source is not None and features.source_labels is not None:
        source_accuracy = zero_shot_accuracy(names.kernel, features.source, features.source_labels)
    return {
        "source_accuracy": source_accuracy,
        "target_accuracy": accuracy,
        "is_used": bool(names.skill and posterior.shift),
    }


def recomputed(record: Record, task: Task, candidate: Examined) -> Record:
    """Those entries of a record that tell whether its model was run on this task."""
    found = _scores(task, *_classes(candidate), record["metric"])
    shown = {name: found[name] for name in ("target_accuracy", "predicted_shares")}
    return {"class_names": list(task.class_names), **shown}


def _of_one_model(task: Task, candidate: Examined, metric: str) -> Record:
    return {
        "method": candidate.method,
        "finetune": candidate.classifier.settings.finetune,
        **_scores(task, *_classes(candidate), metric),
        "delivered_epoch": candidate.curves.best_epoch,
        "validators": candidate.curves.validators,
        "curves": candidate.curves.scores,
    }


def _classes(candidate: Examined) -> tuple[np.ndarray, np.ndarray]:
    """`delivered_classes`, before any calibration."""
    scoring = candidate.test or candidate.target
    return candidate.target.logits.argmax(axis=1), scoring.logits.argmax(axis=1)


def _scores(task: Task, on_target: np.ndarray, on_scoring: np.ndarray, metric: str) -> Record:
    confusion = confusion_of(task, on_scoring)
    scores = {} if confusion is None else accuracies(confusion)
    return {
        "target_accuracy": scores.get(metric),
        "scored_rows": sum(scores.get("class_rows", ())),
        "class_accuracies": scores.get("class_accuracies"),
        "predicted_shares": class_shares(on_target, len(task.class_names)).tolist(),
    }


def confusion_of(task: Task, predicted: np.ndarray) -> np.ndarray | None:
    labels = (task.test or task.target).labels
    return None if labels is None else confusion_matrix(labels, predicted, len(task.class_names))


def versions() -> dict[str, str]:
    """The backend's is among them once it has been loaded."""
    backend = sys.modules.get(backend_name())
    return {
        "keras_uda": __version__,
        "python": platform.python_version(),
        **({backend.__name__: backend.__version__} if backend else {}),
        **{package: metadata.version(package) for package in ("keras", "keras-hub", "numpy")},
    }
