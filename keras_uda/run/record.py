"""What a run has found, as the record of `results.json` (docs/outputs.md)."""

import dataclasses
import platform
import sys
from importlib import metadata

import numpy as np

from keras_uda import __version__, evaluation
from keras_uda.adapters import Posterior
from keras_uda.adapters.zero_shot import zero_shot_accuracy
from keras_uda.common.console import counted
from keras_uda.common.framework import backend_name
from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, STUDENT, TEACH, UNLABELLED
from keras_uda.data.domain import index_batches
from keras_uda.data.sampling import MAX_SOURCE_ROWS
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS
from keras_uda.evaluation.reliability.scoring import accuracies, confusion_matrix
from keras_uda.evaluation.reliability.verdict import class_shares
from keras_uda.run.candidate import Candidate
from keras_uda.run.fitting import Fit
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings import Settings
from keras_uda.settings.benchmarks import BENCHMARKS, FOLDERS
from keras_uda.settings.run import RunConfig

_ROWS_AT_ONCE = 4096
# The distances between the domains are measured on random samples of these sizes.
MAX_MEASURED_ROWS, MAX_MEASURED_CLASSES = 512, 32


def results(job: Job, task: Task, fit: Fit, rejected: Candidate | None) -> Record:
    """How the model came about. `task` is the whole one."""
    after, before, metric = fit.after, fit.before, metric_of(job.config)
    assert after is not None
    model = after.model
    config = dataclasses.replace(
        job.config,
        image_size=model.predictor.image_size,
        epochs=after.curves.epochs,
        steps_per_epoch=after.curves.steps,
    )
    names = _names(config, task, after, fit.posterior) if model.is_solved else None
    return {
        **_of_the_task(job, task, config, model.settings),
        "source_rows_read": len(after.task.source),
        "white_level": model.expected.reading.white_level,
        "black_level": model.expected.reading.black_level,
        **_of_one_model(task, after, metric),
        "baseline": before and _of_one_model(task, before, metric),
        "rejected": rejected and _of_one_model(task, rejected, metric),
        "history": after.curves.history,
        "choice": fit.choice,
        "shift": fit.posterior and fit.posterior.shift,
        "names": names,
        "reasons": _reasons(task, fit, names) if model.is_solved else [],
    }


def without_a_model(job: Job, task: Task) -> Record:
    """The record of a run that knows fewer than two classes, and can only ask."""
    lacking: tuple[str, ...] = (
        "target_accuracy",
        "baseline",
        "choice",
        "shift",
        "names",
        "estimate",
        "statuses",
    )
    lacking += "counts", "measured", "rejected"
    return {
        **_of_the_task(job, task, job.config, job.plan[job.config.method]),
        **dict.fromkeys(lacking),
        "method": job.config.method,
        "reasons": [],
        "thresholds": {},
        "verdict": {
            "advice": NEEDS_LABELS,
            "outcome": "not compared",
            "headline": "There is no model yet: it needs labels of at least two classes.",
            "labels_needed": None,
            "is_control": False,
            "evidence": [],
            "warnings": [],
        },
    }


def _of_the_task(job: Job, task: Task, config: RunConfig, settings: Settings) -> Record:
    checks = 0 if task.check_labels is None else int(np.sum(task.check_labels != UNLABELLED))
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
        "given": {TEACH: int(np.sum(task.given_labels != UNLABELLED)), CHECK: checks},
        "metric": metric_of(config),
        "scored_on": "target" if task.test is None else "test",
        STUDENT: None,
        "diagnostics": None,
    }


def of_the_answers(config: RunConfig, task: Task, after: Candidate, scored: np.ndarray) -> Record:
    """The entries that describe the delivered answers, which a threshold or a student has a part
    in. `scored` holds the calibrated model's outputs.
    """
    split = after.task.test
    test = after.model.predictor.probabilities(split.rows) if split else None
    delivered = dataclasses.replace(after, probabilities=scored[:, :-1], test_probabilities=test)
    found = _of_one_model(task, delivered, metric_of(config))
    names = "target_accuracy", "class_accuracies", "predicted_shares"
    shares = after.probabilities.mean(axis=0, dtype=float).tolist()
    return {name: found[name] for name in names} | {"target_shares": shares}


def _reasons(task: Task, fit: Fit, names: Record | None) -> list[str]:
    """What a solved model learnt from, in sentences."""
    assert fit.after is not None and fit.posterior is not None
    features, read, reasons = fit.posterior.features, len(fit.after.task.source), []
    if read < len(task.source):
        more = " Naming a backbone reads more." * (read < MAX_SOURCE_ROWS / 2)
        reasons.append(f"Learnt from {read:,} of the source's {len(task.source):,} images.{more}")
    if features.source is None and features.head_statistics is None:
        reasons.append("Nothing here can measure the shift, so a large one was assumed.")
    elif fit.posterior.shift:
        reasons.append(
            f"Adapted to a shift of {np.sqrt(fit.posterior.shift):.1f} standard deviations. "
            "From about 0.5 on, a shift is large."
        )
    else:
        reasons.append("Found no shift, so nothing was learnt from the unlabelled images.")
    if names and names["source_accuracy"] is not None and fit.posterior.shift:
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


def _names(
    config: RunConfig, task: Task, after: Candidate, posterior: Posterior | None
) -> Record | None:
    """What the class names reach alone, if the model has read them."""
    if posterior is None or (names := (features := posterior.features).zero_shot) is None:
        return None
    scored, accuracy, source_accuracy = after.task.test or after.task.target, None, None
    if (labels := (task.test or task.target).labels) is not None:
        parts = (scored.rows.take(rows) for rows in index_batches(len(scored), _ROWS_AT_ONCE))
        predicted = np.concatenate([(part @ names.kernel).argmax(axis=1) for part in parts])
        confusion = confusion_matrix(labels, predicted, after.model.num_classes)
        accuracy = accuracies(confusion)[metric_of(config)]
    if features.source is not None and features.source_labels is not None:
        source_accuracy = zero_shot_accuracy(names.kernel, features.source, features.source_labels)
    return {
        "source_accuracy": source_accuracy,
        "target_accuracy": accuracy,
        "is_used": bool(names.skill and posterior.shift),
    }


def recomputed(record: Record, task: Task, examined: Candidate) -> Record:
    """Those entries of a record that tell whether its model was run on this task."""
    confusion = confusion_of(task, examined)
    shares = class_shares(examined.probabilities.argmax(axis=1), len(task.class_names))
    return {
        "class_names": list(task.class_names),
        "target_accuracy": None if confusion is None else accuracies(confusion)[record["metric"]],
        "predicted_shares": shares.tolist(),
    }


def diagnostics(task: Task, after: Candidate, before: Candidate | None) -> Record:
    """The papers' measures of the features that the classifier reads."""
    source_labels = after.source_labels
    target_labels, are_true = target_classes_of(task, after)
    if not task.has_source:
        return {"uses_true_labels": are_true, "before": None, "after": None}
    present = np.intersect1d(source_labels, target_labels)
    measured = present[sample(len(present), MAX_MEASURED_CLASSES)]
    measured_labels = np.where(np.isin(target_labels, measured), target_labels, UNLABELLED)

    def of(candidate: Candidate) -> Record:
        source, target = features_of(candidate)
        labelled = source, source_labels, target, measured_labels
        found: Record = {"ideal_joint_error": None}
        if task.target.labels is not None:
            true = task.target.labels[candidate.task.sample]
            if (true >= 0).any():
                found["ideal_joint_error"] = evaluation.ideal_joint_error(*labelled[:3], true)
        measures = {"nocco": evaluation.domain_dependence, "a_distance": evaluation.a_distance}
        for name, measure in measures.items():
            values = evaluation.per_class(measure, *labelled)
            found[name] = measure(
                *(each[sample(len(each), MAX_MEASURED_ROWS)] for each in (source, target))
            )
            found[f"class_{name}"] = [values.get(label) for label in range(len(task.class_names))]
        return found

    return {"uses_true_labels": are_true, "before": before and of(before), "after": of(after)}


def features_of(examined: Candidate) -> tuple[np.ndarray, np.ndarray]:
    """Of both domains. A solved model has no neck, and all that it has learnt is in its logits."""
    source, target = examined.source.features, examined.target.features
    if not examined.model.is_solved:
        return source, target
    kernel = examined.model.predictor.head.kernel
    kernel = kernel - kernel.mean(axis=1, keepdims=True)
    return source @ kernel, target @ kernel


def metric_of(config: RunConfig) -> str:
    """A skewed target is there to show what becomes of its large class."""
    name = config.dataset
    per_class = name and (name == FOLDERS or BENCHMARKS[name].per_class)
    return "mean_class_accuracy" if per_class and config.skew is None else "accuracy"


def _of_one_model(task: Task, candidate: Candidate, metric: str) -> Record:
    confusion = confusion_of(task, candidate)
    scores = {} if confusion is None else accuracies(confusion)
    predicted = candidate.probabilities.argmax(axis=1)
    return {
        "method": candidate.method,
        "finetune": candidate.model.settings.finetune,
        "target_accuracy": scores.get(metric),
        "scored_rows": sum(scores.get("class_rows", ())),
        "class_accuracies": scores.get("class_accuracies"),
        "predicted_shares": class_shares(predicted, len(task.class_names)).tolist(),
        "delivered_epoch": candidate.curves.best_epoch,
        "validators": candidate.validators,
        "curves": candidate.curves.scores,
    }


def confusion_of(task: Task, candidate: Candidate) -> np.ndarray | None:
    labels = (task.test or task.target).labels
    if labels is None:
        return None
    test = candidate.test_probabilities
    predicted = (candidate.probabilities if test is None else test).argmax(axis=1)
    return confusion_matrix(labels, predicted, len(task.class_names))


def target_classes_of(task: Task, candidate: Candidate) -> tuple[np.ndarray, bool]:
    """The sampled rows' labels, predicted where they are missing, and whether all are true."""
    predicted = candidate.target.probabilities.argmax(axis=1)
    if task.target.labels is None:
        return predicted, False
    true = task.target.labels[candidate.task.sample]
    return np.where(true >= 0, true, predicted), bool((true >= 0).all())


def versions() -> dict[str, str]:
    """The backend's is among them once it has been loaded."""
    backend = sys.modules.get(backend_name())
    return {
        "keras_uda": __version__,
        "python": platform.python_version(),
        **({backend.__name__: backend.__version__} if backend else {}),
        **{package: metadata.version(package) for package in ("keras", "keras-hub", "numpy")},
    }
