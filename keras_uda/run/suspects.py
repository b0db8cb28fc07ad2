"""A run's suspect labels, of its source and of the images that taught it."""

from keras_uda.adapters.neighbours import unit
from keras_uda.common.records import Record
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.images import content_digests
from keras_uda.evaluation.reliability.reference import Reference
from keras_uda.evaluation.reliability.suspects import held_out_scores, suspects
from keras_uda.run.candidate import Examined
from keras_uda.run.given_labels import source_corrections
from keras_uda.run.task import Task


def suspect_labels(task: Task, model: Examined, reference: Reference) -> list[Record]:
    """The record's `suspects`. Each domain's likeliest come first."""
    names, labels = task.class_names, reference.held_out_labels
    taught = suspects(reference.held_out_logits, labels, len(task.base_classes))
    rows = task.sample[reference.held_out_rows].tolist()
    found = [(TARGET, rows[each], labels[each], other) for each, other in taught.items()]
    if task.has_source:
        found += [(SOURCE, *each) for each in _of_the_source(task, model)]
    paths = {TARGET: task.target.paths, SOURCE: task.domains.source.paths}
    return [
        {"path": own[row] if (own := paths[domain]) else row, "domain": domain}
        | {"label": names[label], "suggested_label": names[other], "row": row}
        for domain, row, label, other in found
    ]


def _of_the_source(task: Task, model: Examined) -> list[tuple[int, int, int]]:
    """Each one's row in the source as it was given, its class, and the likelier one."""
    labels, whole = model.source_labels, task.domains.source
    found = suspects(held_out_scores(unit(model.source_outputs.backbone_features), labels), labels)
    rows = {digest.tobytes(): row for row, digest in enumerate(content_digests(whole.rows))}
    own = [rows.get(each.tobytes()) for each in content_digests(model.source.rows)]
    is_reviewed = source_corrections(whole, task.history)
    return [
        (row, labels[each], other)
        for each, other in found.items()
        if (row := own[each]) is not None and not is_reviewed[row]
    ]
