"""What a run has found, as the record of `results.json` (docs/outputs.md)."""

import dataclasses
import platform
from importlib import metadata
from typing import Any

import keras
import numpy as np

from keras_uda import __version__, evaluation
from keras_uda.data.domain import index_batches
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.scoring import accuracies, confusion_matrix
from keras_uda.evaluation.verdict import class_shares
from keras_uda.pipeline.bench import Examined, Trained
from keras_uda.pipeline.task import Task
from keras_uda.roles import UNLABELLED
from keras_uda.settings.benchmarks import BENCHMARKS
from keras_uda.settings.run import RunConfig

_ROWS_AT_ONCE = 4096
# The distances between the domains are measured on random samples of these sizes.
MAX_MEASURED_ROWS, MAX_MEASURED_CLASSES = 512, 32


def results(
    config: RunConfig, task: Task, after: Trained, before: Trained | None
) -> dict[str, Any]:
    model = after.model
    config = dataclasses.replace(
        config,
        image_size=getattr(model.backbone, "image_size", None),
        epochs=model.history.params["epochs"],
        steps_per_epoch=model.history.params["steps"],
    )
    metric = _metric(config)
    return {
        "settings": {**dataclasses.asdict(config), **dataclasses.asdict(model.settings)},
        "versions": _versions(),
        "class_names": list(task.class_names),
        "unknown_target_classes": list(task.unknown_classes),
        "source_rows": len(task.source),
        "target_rows": len(task.target),
        "source_shares": _source_shares(task),
        "target_shares": after.probabilities.mean(axis=0, dtype=float).tolist(),
        "white_level": model.expected.white_level,
        "metric": metric,
        "scored_on": "target" if task.test is None else "test",
        **_of_one_model(task, after, metric),
        "baseline": before and _of_one_model(task, before, metric),
        "diagnostics": None,
        "history": model.history.history,
    }


def of_student(config: RunConfig, task: Task, student: Trained) -> dict[str, Any]:
    """The entries that describe the delivered answers. The rest say how its teacher adapted."""
    found = results(config, task, student, None)
    names = "target_accuracy", "class_accuracies", "predicted_shares", "target_shares"
    return {name: found[name] for name in names}


def _source_shares(task: Task) -> list[float] | None:
    count, summary = len(task.class_names), task.model.summary if task.model else None
    if task.has_source:
        assert task.source.labels is not None
        return list(class_shares(task.source.labels, count).tolist())
    if summary is None:
        return None
    counts = np.pad(summary.counts.astype(float), (0, count - len(summary.counts)))
    return list((counts / counts.sum()).tolist())


def names(config: RunConfig, trained: Trained) -> dict[str, Any] | None:
    """What the class names reach alone, if the model has read them."""
    found = trained.model.found.names
    if found is None:
        return None
    scored, accuracy = trained.task.test or trained.task.target, None
    if scored.labels is not None:
        parts = (scored.rows.take(rows) for rows in index_batches(len(scored), _ROWS_AT_ONCE))
        predicted = np.concatenate([(part @ found.kernel).argmax(axis=1) for part in parts])
        confusion = confusion_matrix(scored.labels, predicted, trained.model.num_classes)
        accuracy = accuracies(confusion)[_metric(config)]
    return {
        "source_accuracy": found.source_accuracy,
        "target_accuracy": accuracy,
        "is_used": bool(found.is_trusted.any()),
    }


def recomputed(record: dict[str, Any], task: Task, examined: Examined) -> dict[str, Any]:
    """Those entries of a record that tell whether its model was run on this task."""
    confusion = confusion_of(task, examined)
    shares = class_shares(examined.probabilities.argmax(axis=1), len(task.class_names))
    return {
        "class_names": list(task.class_names),
        "target_accuracy": None if confusion is None else accuracies(confusion)[record["metric"]],
        "predicted_shares": shares.tolist(),
    }


def diagnostics(task: Task, after: Examined, before: Examined | None) -> dict[str, Any]:
    """The papers' measures of the features that the classifier reads."""
    source_labels = after.source_labels
    target_labels, are_true = target_classes_of(task, after)
    if not task.has_source:
        return {"uses_true_labels": are_true, "before": None, "after": None}
    present = np.intersect1d(source_labels, target_labels)
    measured = present[sample(len(present), MAX_MEASURED_CLASSES)]
    measured_labels = np.where(np.isin(target_labels, measured), target_labels, UNLABELLED)

    def of(trained: Examined) -> dict[str, Any]:
        source, target = features_of(trained)
        labelled = source, source_labels, target, measured_labels
        found: dict[str, Any] = {"ideal_joint_error": None}
        if task.target.labels is not None:
            true = task.target.labels[trained.target_rows]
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


def features_of(examined: Examined) -> tuple[np.ndarray, np.ndarray]:
    """Of both domains. A solved model has no neck, and all that it has learnt is in its logits."""
    source, target = examined.source.features, examined.target.features
    if not examined.model.is_solved:
        return source, target
    kernel = examined.model.classifier.kernel.numpy()
    kernel = kernel - kernel.mean(axis=1, keepdims=True)
    return source @ kernel, target @ kernel


def _metric(config: RunConfig) -> str:
    """A skewed target is there to show what becomes of its large class."""
    per_class = config.dataset and BENCHMARKS[config.dataset].per_class and config.skew is None
    return "mean_class_accuracy" if per_class else "accuracy"


def _of_one_model(task: Task, trained: Trained, metric: str) -> dict[str, Any]:
    confusion = confusion_of(task, trained)
    scores = {} if confusion is None else accuracies(confusion)
    predicted = trained.probabilities.argmax(axis=1)
    return {
        "method": trained.method,
        "finetune": trained.model.settings.finetune,
        "target_accuracy": scores.get(metric),
        "scored_rows": sum(scores.get("class_rows", ())),
        "class_accuracies": scores.get("class_accuracies"),
        "predicted_shares": class_shares(predicted, len(task.class_names)).tolist(),
        "delivered_epoch": trained.monitor.best_epoch,
        "validators": dict(trained.evidence.scores),
        "curves": trained.monitor.scores,
    }


def confusion_of(task: Task, trained: Examined) -> np.ndarray | None:
    labels = (task.test or task.target).labels
    if labels is None:
        return None
    test = trained.test_probabilities
    predicted = (trained.probabilities if test is None else test).argmax(axis=1)
    return confusion_matrix(labels, predicted, len(task.class_names))


def target_classes_of(task: Task, trained: Examined) -> tuple[np.ndarray, bool]:
    """The sampled rows' labels, predicted where they are missing, and whether all are true."""
    predicted = trained.target.probabilities.argmax(axis=1)
    if task.target.labels is None:
        return predicted, False
    true = task.target.labels[trained.target_rows]
    return np.where(true >= 0, true, predicted), bool((true >= 0).all())


def _versions() -> dict[str, str]:
    backend = keras.backend.backend()
    return {
        "keras_uda": __version__,
        "python": platform.python_version(),
        backend: __import__(backend).__version__,
        **{package: metadata.version(package) for package in ("keras", "keras-hub", "numpy")},
    }
