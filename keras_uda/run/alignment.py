"""How far a trained method has aligned the domains: the papers' measures, and a t-SNE map."""

import numpy as np

from keras_uda import evaluation
from keras_uda.common.records import Record
from keras_uda.common.roles import UNLABELLED
from keras_uda.evaluation.diagnostics import embed
from keras_uda.evaluation.probes import sample
from keras_uda.run.candidate import Examined
from keras_uda.run.task import Task

# The distances are measured, and the map is drawn, on random samples of these sizes.
MAX_MEASURED_ROWS, MAX_MEASURED_CLASSES, MAPPED_ROWS = 512, 32, 300


def diagnostics(task: Task, after: Examined, before: Examined | None) -> Record:
    """The distances between the domains, in the features that the last layer reads."""
    true, classes = _target_classes(task, after)
    are_true = bool(np.all(true >= 0))
    if not task.has_source:
        return {"uses_true_labels": are_true, "before": None, "after": None}
    present = np.intersect1d(after.source_labels, classes)
    measured = present[sample(len(present), MAX_MEASURED_CLASSES)]
    classes = np.where(np.isin(classes, measured), classes, UNLABELLED)

    def of(candidate: Examined) -> Record:
        source, target = candidate.source_outputs.features, candidate.target_outputs.features
        domains = source, candidate.source_labels, target
        error = evaluation.ideal_joint_error(*domains, true) if np.any(true >= 0) else None
        found: Record = {"ideal_joint_error": error}
        measures = {"nocco": evaluation.domain_dependence, "a_distance": evaluation.a_distance}
        for name, measure in measures.items():
            values = evaluation.per_class(measure, *domains, classes)
            found[name] = measure(
                *(each[sample(len(each), MAX_MEASURED_ROWS)] for each in (source, target))
            )
            found[f"class_{name}"] = [values.get(label) for label in range(len(task.class_names))]
        return found

    return {"uses_true_labels": are_true, "before": before and of(before), "after": of(after)}


def map_of(task: Task, after: Examined, before: Examined | None) -> Record:
    source_rows, target_rows = (sample(len(r), MAPPED_ROWS) for r in (after.source, task.sample))

    def mapped(each: Examined) -> list[list[float]]:
        rows = each.source_outputs.features[source_rows], each.target_outputs.features[target_rows]
        return list(embed(np.concatenate(rows)).astype(float).round(2).tolist())

    classes = after.source_labels[source_rows], _target_classes(task, after)[1][target_rows]
    return {
        "source_rows": len(source_rows),
        "classes": np.concatenate(classes).tolist(),
        "before": before and mapped(before),
        "after": mapped(after),
    }


def _target_classes(task: Task, candidate: Examined) -> tuple[np.ndarray, np.ndarray]:
    """The sampled rows' own labels, and the same with predictions in their gaps."""
    true = np.maximum(task.own_labels[task.sample], UNLABELLED)
    return true, np.where(true >= 0, true, candidate.logits.argmax(axis=1))
