"""What a run has found, as the record of `results.json` (docs/outputs.md)."""

import dataclasses
import platform
import sys
from importlib import metadata

import numpy as np

from keras_uda import __version__
from keras_uda.adapters import Posterior
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.zero_shot import zero_shot_accuracy
from keras_uda.classifier.answers import decisions
from keras_uda.classifier.breakdown import by_site
from keras_uda.classifier.evaluation import Evaluation, Fit
from keras_uda.classifier.extractor import ROWS_AT_ONCE
from keras_uda.common.console import counted
from keras_uda.common.framework import backend_name
from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, SOURCE, STUDENT, TARGET, TEACH, UNLABELLED
from keras_uda.data.domain import index_batches
from keras_uda.data.groups import sites_of
from keras_uda.data.images import content_digests
from keras_uda.data.sampling import MAX_SOURCE_ROWS
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS
from keras_uda.evaluation.reliability.reference import Reference
from keras_uda.evaluation.reliability.scoring import accuracies
from keras_uda.evaluation.reliability.suspects import held_out_scores, suspects
from keras_uda.evaluation.reliability.verdict import NOT_COMPARED, class_shares
from keras_uda.run.candidate import Examined
from keras_uda.run.given_labels import source_corrections
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings import Settings
from keras_uda.settings.run import RunConfig


def of_fit(job: Job, task: Task, fit: Fit[Examined], is_rejected: bool) -> Record:
    """The entries on how the model was made. `task` has the whole source."""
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
    grid, reading = classifier.extractor.grid, classifier.expected().reading
    return {
        **_of_the_task(job, task, config, classifier.settings),
        "reads_patches": classifier.reads_patches,
        "tiles": [grid.rows, grid.columns] if grid and grid.rows else None,
        "source_rows_read": len(delivered.task.source),
        "white_level": reading.white_level,
        "black_level": reading.black_level,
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


def of_answers(config: RunConfig, task: Task, found: Evaluation[Examined]) -> Record:
    """The entries on the delivered answers, which a threshold or a student may have changed."""
    model, scored, _ = found.delivered
    record = scores_of(task, model, config.metric, scored) | found.record
    record["target_shares"] = model.probabilities.mean(axis=0, dtype=float).tolist()
    if (sites := sites_of(config, task.target)) is not None:
        answers = decisions(scored)[0], found.delivered.plain_answers
        sample = found.measured.sample if found.measured else None
        record["by"] = by = by_site(sites, task.class_names, *answers, sample, task.labels.taught)
        record["verdict"]["warnings"] += [
            f"The accuracy on {site} is at most {rate['high']:.0%}, which is below the goal."
            for site, own in by.items()
            if (rate := own["accuracy"]) and rate["high"] < config.goal
        ]
    return record


def suspect_labels(task: Task, model: Examined, reference: Reference) -> list[Record]:
    """The labels that may be wrong, of the taught images and the source. The likeliest lead."""
    names, labels, source = task.class_names, reference.held_out_labels, task.domains.source
    taught = suspects(reference.held_out_logits, labels, len(task.base_classes))
    rows = task.sample[reference.held_out_rows].tolist()
    found = [(TARGET, rows[each], labels[each], other) for each, other in taught.items()]
    if task.has_source:
        labels, features = model.source_labels, unit(model.source_outputs.backbone_features)
        # The model has seen a sample, and a suspect is named by its row in the source as given.
        places = {digest.tobytes(): row for row, digest in enumerate(content_digests(source.rows))}
        rows = [places.get(digest.tobytes()) for digest in content_digests(model.source.rows)]
        is_reviewed = source_corrections(source, task.history)
        found += [
            (SOURCE, row, labels[each], other)
            for each, other in suspects(held_out_scores(features, labels), labels).items()
            if (row := rows[each]) is not None and not is_reviewed[row]
        ]
    paths = {TARGET: task.target.paths, SOURCE: source.paths}
    return [
        {"path": own[row] if (own := paths[domain]) else row, "domain": domain}
        | {"label": names[label], "suggested_label": names[other], "row": row}
        for domain, row, label, other in found
    ]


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
    if task.is_labelled:
        parts = (scored.take(rows) for rows in index_batches(len(scored), ROWS_AT_ONCE))
        predicted = np.concatenate([(part @ names.kernel).argmax(axis=1) for part in parts])
        accuracy = accuracies(task.confusion(predicted))[metric]
    if features.source is not None and features.source_labels is not None:
        source_accuracy = zero_shot_accuracy(names.kernel, features.source, features.source_labels)
    return {
        "source_accuracy": source_accuracy,
        "target_accuracy": accuracy,
        "is_used": bool(names.skill and posterior.shift),
    }


def _of_one_model(task: Task, candidate: Examined, metric: str) -> Record:
    return {
        "method": candidate.method,
        "finetune": candidate.classifier.settings.finetune,
        **scores_of(task, candidate, metric),
        "delivered_epoch": candidate.curves.best_epoch,
        "validators": candidate.curves.validators,
        "curves": candidate.curves.scores,
    }


def scores_of(task: Task, model: Examined, metric: str, scored: np.ndarray | None = None) -> Record:
    """A model's accuracies and shares: by its calibrated answers `scored`, or else its logits."""
    on_target, on_test = model.classes(scored)
    scores = accuracies(task.confusion(on_test)) if task.is_labelled else {}
    return {
        "target_accuracy": scores.get(metric),
        "scored_rows": sum(scores.get("class_rows", ())),
        "class_accuracies": scores.get("class_accuracies"),
        "predicted_shares": class_shares(on_target, len(task.class_names)).tolist(),
    }


def versions() -> dict[str, str]:
    """The backend's is among them once it has been loaded."""
    backend = sys.modules.get(backend_name())
    return {
        "keras_uda": __version__,
        "python": platform.python_version(),
        **({backend.__name__: backend.__version__} if backend else {}),
        **{package: metadata.version(package) for package in ("keras", "keras-hub", "numpy")},
    }
