"""From a task to an adapted model and its control: solved for, or trained and chosen."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda import models
from keras_uda.adapters import Adapter, Features, Posterior
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.probes import LinearProbe
from keras_uda.data.domain import Domain, index_batches, split_off
from keras_uda.data.sampling import MAX_SOURCE_ROWS, generator, source_sample
from keras_uda.evaluation.validators import agreement, clusterings
from keras_uda.network.adapter_inputs import extract
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.trainer import Candidate, Trainer, untrained
from keras_uda.records import Record
from keras_uda.reliability.open_set import OpenSet
from keras_uda.reliability.verdict import choose
from keras_uda.roles import BASELINE, OF_NO_CLASS, TARGET, UNLABELLED
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import GAUSSIAN_PROCESS
from keras_uda.settings.run import AUTO
from keras_uda.training.fitting import prepare
from keras_uda.training.inherited import warn_if_source_is_strange

# What `backbone=auto` reads of a source. Each further image costs a pass, and gains little.
AUTO_SOURCE_ROWS = 1000
_ROWS_AT_ONCE = 4096


class Fit(NamedTuple):
    """
    Attributes:
        after: the model to deliver; `None` while fewer than two classes are known.
        before: its control.
        posterior: of the target's sample, by a backbone that has not been trained on the target.
        choice: how `method=auto` chose.
    """

    after: Candidate | None
    before: Candidate | None
    posterior: Posterior | None
    choice: Record | None = None

    @property
    def frozen(self) -> Posterior | None:
        """The posterior, unless its backbone has learnt all that it knows from the source."""
        model = self.after.model if self.after else None
        is_general = model is None or model.settings.pretrained or not model.predictor.tail
        return self.posterior if is_general else None


def solve(job: Job, method: str, task: Task, trainer: Trainer) -> Fit:
    """The default path: features, an adapter's posterior, and a model with its linear head."""
    model, task, features = read_features(job, method, task, trainer)
    posterior = fit_adapter(job, model.adapter, features, bool(model.settings.pretrained))
    if not posterior.has_classes:
        return Fit(None, None, posterior)
    source = task.source if task.has_source else None
    if source and task.model:
        warn_if_source_is_strange(model, source)
    prepare(model, source, task.target)
    model.take(posterior)
    model.steps_trained.assign(1)
    control = _control(job, task, features, trainer) if job.config.method == method else None
    return Fit(untrained(job, method, model, task), control, posterior)


def read_features(
    job: Job, method: str, task: Task, trainer: Trainer
) -> tuple[models.GaussianProcess, Task, Features]:
    """A new model of a method that takes no steps, the task as it reads it, and its inputs."""
    model, source = trainer.new_model(job, method, task), None
    assert isinstance(model, models.GaussianProcess)
    if task.has_source:
        total = AUTO_SOURCE_ROWS if job.config.backbone == AUTO else MAX_SOURCE_ROWS
        sample = task.source.subset(source_sample(task.source, job.seed, total))
        task = dataclasses.replace(task, source=sample)
    task = trainer.read(task, model)
    if task.has_source:
        source = split_off(task.source, job.config.holdout)[0]
    features = extract(model, source, task.target.subset(task.sample), trainer.console)
    return model, task, features.relabelled(num_classes=len(task.class_names))


def fit_adapter(job: Job, adapter: Adapter, features: Features, is_pretrained: bool) -> Posterior:
    """The adapter's posterior, with the things of no known class kept out of it."""
    rng, mode = generator(job.seed, "adapter", 0), job.config.unknown
    posterior = adapter.fit(features.relabelled(is_unknown=None), rng)
    # To a backbone that knows the source alone, a shift looks like an unknown thing.
    is_unknown = OpenSet().screen(posterior, mode if is_pretrained or mode == "yes" else "no")
    if is_unknown.any():
        posterior = adapter.fit(features.relabelled(is_unknown=is_unknown), rng)
    return posterior


def _control(job: Job, task: Task, features: Features, trainer: Trainer) -> Candidate | None:
    """The given model, or else a linear probe of the same source images."""
    if BASELINE not in job.plan:
        return None
    model = trainer.new_model(job, BASELINE, task)
    if task.model is None:
        prepare(model, task.source, task.target)
        head = LinearProbe().fit(features, generator(job.seed, "adapter", 0)).head
        model.classifier.set_weights([head.kernel, head.bias])
        model.steps_trained.assign(1)
    return untrained(job, BASELINE, model, task)


def train(job: Job, task: Task, trainer: Trainer, folder: Path | None) -> Fit:
    """Train each method of the job. With several, choose without the target's labels."""
    config, kept, posterior = job.config, dict[str, Candidate](), None
    is_unknown = task.given_labels == OF_NO_CLASS
    scores: dict[str, dict[str, float]] = {}
    chosen, fallback, choice = config.method, BASELINE, None
    # An untrained backbone can tell unknown things only once it has learnt the source.
    is_control_first = config.unknown == "yes"
    for method in sorted(job.plan, key=lambda name: is_control_first and name != BASELINE):
        if method == GAUSSIAN_PROCESS:
            if not kept[BASELINE].model.settings.pretrained:
                continue
            candidate, fallback = solve(job, method, task, trainer).after, method
            assert candidate is not None
        else:
            model = trainer.new_model(job, method, task)
            read = trainer.read(task, model)
            knows_images = model.settings.pretrained or task.model or not model.predictor.tail
            if posterior is None and knows_images:
                posterior, is_unknown = _screened(job, model, read, trainer)
            if task.model and method == BASELINE:
                candidate = untrained(job, method, model, read)
            else:
                candidate = trainer.train(job, method, model, read, is_unknown, folder)
            if posterior is None and method == BASELINE:
                posterior, is_unknown = _screened(job, model, read, trainer)
        kept[method] = candidate
        if config.method == AUTO:
            scores[method] = _scores_to_choose_by(
                candidate, posterior, GAUSSIAN_PROCESS in job.plan
            )
            chosen, reason = choose(scores, fallback)
            choice = {"method": chosen, "reason": reason, "candidates": scores}
            # The best so far stays too, for it may still beat a later fallback.
            best = max(scores, key=lambda name: scores[name]["ami"])
            kept = {name: kept[name] for name in (BASELINE, chosen, best)}
    return Fit(kept.pop(chosen), kept.get(BASELINE), posterior, choice)


def _screened(
    job: Job, model: models.Method, task: Task, trainer: Trainer
) -> tuple[Posterior, np.ndarray]:
    """The posterior by the model's backbone as it is now, and all the target's unknown images."""
    source = task.source.subset(source_sample(task.source, job.seed)) if task.has_source else None
    features = extract(model, source, task.target.subset(task.sample), trainer.console)
    posterior = fit_adapter(
        job, GaussianProcessAdapter(), features, bool(model.settings.pretrained)
    )
    is_unknown = np.zeros(len(task.target), bool)
    if len(task.sample) < len(task.target) and not posterior.features.is_known.all():
        is_unknown = _detected(job, posterior, model, task.target, trainer)
    is_unknown[task.sample] = ~posterior.features.is_known
    labels = task.given_labels
    is_unknown = np.where(labels == UNLABELLED, is_unknown, labels == OF_NO_CLASS)
    # Workers round differently, and must train on the same images.
    return posterior, np.array(replicas_of(model).broadcast_from_chief(is_unknown.tolist))


def _detected(
    job: Job, posterior: Posterior, model: models.Method, target: Domain, trainer: Trainer
) -> np.ndarray:
    rng, predicted = generator(job.seed, "detector", 0), posterior.logits.argmax(axis=1)
    detector = OpenSet().detector(posterior.features, predicted, rng)
    rows = model.predictor.backbone_features(target, trainer.console, TARGET).rows
    batches = index_batches(len(rows), _ROWS_AT_ONCE)
    return np.concatenate([detector.marks(unit(rows.take(batch))) for batch in batches])


def _scores_to_choose_by(
    candidate: Candidate, posterior: Posterior | None, has_frozen_rival: bool
) -> dict[str, float]:
    """A fine-tuned backbone has clusters wherever its pseudo-labels were. Beside a frozen rival,
    all are therefore judged by the frozen backbone's clusters.
    """
    if not (has_frozen_rival and posterior and candidate.model.settings.pretrained):
        return candidate.validators
    scores = replicas_of(candidate.model).broadcast_from_chief(
        lambda: frozen_agreement(candidate, posterior)
    )
    return candidate.validators | scores


def frozen_agreement(candidate: Candidate, posterior: Posterior) -> dict[str, float]:
    """How well a model's answers match the clusters of the posterior's features."""
    features = posterior.features
    rows = features.is_known | ~features.is_known.any()
    clusters = features.cached(
        "clusters", lambda: clusterings(features.target[rows], features.num_classes)
    )
    return agreement(clusters, candidate.target.probabilities[rows])
