"""From a task to an adapted model and its control, for the methods that take no steps."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from keras_uda.adapters import Adapter, Features, Posterior
from keras_uda.adapters.probes import LinearProbe
from keras_uda.classifier.adapter_inputs import adapter_for, extract
from keras_uda.common.records import Record
from keras_uda.common.roles import BASELINE
from keras_uda.common.threads import sparing_a_core
from keras_uda.data.domain import split_off
from keras_uda.data.sampling import MAX_SOURCE_ROWS, generator, source_sample
from keras_uda.evaluation.reliability.open_set import OpenSet
from keras_uda.evaluation.validators import agreement, clusterings
from keras_uda.network.linear import LinearClassifier
from keras_uda.run.candidate import Candidate, Classifier, untrained
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings.run import AUTO

if TYPE_CHECKING:
    from keras_uda.models import GaussianProcess

# What `backbone=auto` reads of a source. Each further image costs a pass, and gains little.
AUTO_SOURCE_ROWS = 1000

# Gets the fit to a large target's sample, before the other images are read.
Offer = Callable[[Task, Posterior], None]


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
        is_general = (
            model is None or model.settings.pretrained or not model.predictor.trainable_part
        )
        return self.posterior if is_general else None


def solve(job: Job, method: str, task: Task, trainer: Trainer, offer: Offer | None = None) -> Fit:
    """The default path: features, an adapter's posterior, and a model with its linear head."""
    model, task, features = read_features(job, method, task, trainer)
    adapter = adapter_for(model.settings)
    posterior = fit_adapter(job, adapter, features, bool(model.settings.pretrained))
    if not posterior.has_classes:
        return Fit(None, None, posterior)
    if offer and len(task.sample) < len(task.target):
        offer(task, posterior)
    task = trainer.read(task, model)
    _prepare(model, task)
    cast("GaussianProcess", model).take(posterior)
    control = _control(job, task, features, trainer) if job.config.method == method else None
    after = untrained(method, model, task, job.config.holdout, trainer.validators)
    return Fit(after, control, posterior)


def read_features(
    job: Job, method: str, task: Task, trainer: Trainer
) -> tuple[Classifier, Task, Features]:
    """A new model of a method that takes no steps, the task as it reads it, and its inputs.

    Of a large target only the sample is read.
    """
    model, source = trainer.new_classifier(job, method, task), None
    if task.has_source:
        total = AUTO_SOURCE_ROWS if job.config.backbone == AUTO else MAX_SOURCE_ROWS
        sample = task.source.subset(source_sample(task.source, job.seed, total))
        task = dataclasses.replace(task, source=sample)
    if len(task.sample) == len(task.target):
        task = trainer.read(task, model)
    target = task.target.subset(task.sample)
    sampled = trainer.read(dataclasses.replace(task, target=target, test=None), model)
    if task.has_source:
        source = split_off(sampled.source, job.config.holdout)[0]
    features = extract(model, source, sampled.target, trainer.console)
    task = dataclasses.replace(task, source=sampled.source)
    return model, task, features.relabelled(num_classes=len(task.class_names))


def _prepare(model: Classifier, task: Task) -> None:
    """Note in a model that is about to get its head what the data says."""
    source = task.source if task.has_source else None
    if isinstance(model, LinearClassifier):
        model.learnt = model.learnt.of_domains(source, task.target, model.num_classes)
        return

    from keras_uda.training.fitting import prepare
    from keras_uda.training.warm_start import warn_if_source_is_strange

    if source and task.model:
        warn_if_source_is_strange(model, source)
    prepare(model, source, task.target)
    model.steps_trained.assign(1)


def fit_adapter(job: Job, adapter: Adapter, features: Features, is_pretrained: bool) -> Posterior:
    """The adapter's posterior, with the things of no known class kept out of it."""
    rng, mode = generator(job.seed, "adapter", 0), job.config.unknown
    # To a backbone that knows the source alone, a shift looks like an unknown thing.
    mode = mode if is_pretrained or mode == "yes" else "no"
    with sparing_a_core():
        posterior = adapter.fit(features.relabelled(is_unknown=None), rng)
        is_unknown = OpenSet().screen(posterior, mode)
        if is_unknown.any():
            posterior = adapter.fit(features.relabelled(is_unknown=is_unknown), rng)
    return posterior


def _control(job: Job, task: Task, features: Features, trainer: Trainer) -> Candidate | None:
    """The given model, or else a linear probe of the same source images."""
    if BASELINE not in job.plan:
        return None
    model = trainer.new_classifier(job, BASELINE, task)
    if task.model is None:
        _prepare(model, task)
        model.predictor.set_head(
            LinearProbe().fit(features, generator(job.seed, "adapter", 0)).head
        )
    return untrained(BASELINE, model, task, job.config.holdout, trainer.validators)


def frozen_agreement(candidate: Candidate, posterior: Posterior) -> dict[str, float]:
    """How well a model's answers match the clusters of the posterior's features."""
    features = posterior.features
    rows = features.is_known | ~features.is_known.any()
    clusters = features.cached(
        "clusters", lambda: clusterings(features.target[rows], features.num_classes)
    )
    return agreement(clusters, candidate.target.probabilities[rows])
