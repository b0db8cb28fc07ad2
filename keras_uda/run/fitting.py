"""From a task to an adapted classifier and its baseline, for the methods that take no steps."""

import dataclasses

import numpy as np

from keras_uda.adapters import Features, LinearHead, Posterior
from keras_uda.adapters.probes import LinearProbe
from keras_uda.classifier.adapter_inputs import extract, fit_adapter
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.evaluation import Fit
from keras_uda.common.records import Record
from keras_uda.common.roles import BASELINE
from keras_uda.data.domain import split_off
from keras_uda.data.sampling import MAX_SOURCE_ROWS, generator, source_sample
from keras_uda.evaluation.reliability.verdict import DECIDING_VALIDATOR, Signals, judge
from keras_uda.evaluation.validators import agreement, clusterings
from keras_uda.network.extractors import classifier_of
from keras_uda.run.candidate import Examined, examine_and_validate
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer, set_head
from keras_uda.settings.run import AUTO
from keras_uda.settings.solved import SolvedSettings

# What `backbone=auto` reads of a source. Each further image costs a pass, and gains little.
AUTO_SOURCE_ROWS = 1000


def source_to_read(job: Job) -> int:
    return AUTO_SOURCE_ROWS if job.config.backbone == AUTO else MAX_SOURCE_ROWS


def read_features(
    job: Job, method: str, task: Task, trainer: Trainer
) -> tuple[Classifier, Task, Features]:
    """A new classifier of a method that takes no steps, the task as it reads it, and its inputs.

    Of a large target only the sample is read.
    """
    classifier, source = trainer.new_classifier(job, method, task), None
    if task.has_source:
        sample = task.source.subset(source_sample(task.source, job.seed, source_to_read(job)))
        task = dataclasses.replace(task, source=sample)
    if len(task.sample) == len(task.target):
        task = trainer.read(task, classifier)
    target = task.target.subset(task.sample)
    sampled = trainer.read(dataclasses.replace(task, target=target, test=None), classifier)
    if task.has_source:
        source = split_off(sampled.source, job.config.holdout)[0]
    features = extract(classifier, source, sampled.target, trainer.console)
    both = (source, features.source_patches), (sampled.target, features.target_patches)
    pooled = {
        digest.tobytes(): row
        for domain, rows in both
        if domain and rows is not None
        for digest, row in zip(domain.rows.digests(), rows, strict=True)
    }
    classifier = dataclasses.replace(classifier, pooling=features.pooling, pooled=pooled)
    task = dataclasses.replace(task, source=sampled.source)
    return classifier, task, features.relabelled(num_classes=len(task.class_names))


def posterior_of(job: Job, classifier: Classifier, features: Features) -> Posterior:
    is_pretrained = bool(classifier.settings.pretrained)
    return fit_adapter(job.adapter, features, job.seed, job.config.unknown, is_pretrained)


def fit_solved(
    job: Job,
    method: str,
    classifier: Classifier,
    task: Task,
    posterior: Posterior,
    trainer: Trainer,
) -> Fit[Examined]:
    """The posterior's classifier. Its baseline is the given model, or else a linear probe."""
    task, holdout, baseline = trainer.read(task, classifier), job.config.holdout, None
    assert isinstance(classifier.settings, SolvedSettings)
    learnt = classifier.learnt.after_solving(posterior.features, classifier.settings)
    classifier = dataclasses.replace(classifier, learnt=learnt, source_shift=posterior.source_shift)
    if task.model and task.has_source and not job.is_finish:  # The first round has tried it.
        from keras_uda.training.warm_start import try_on_source

        try_on_source(classifier.extractor.network, task.source)
    classifier = _with_head(classifier, posterior.head, task)
    model = examine_and_validate(method, classifier, task, holdout, trainer.validators)
    # A probe of good parts alone would pass everything, and be right nearly always.
    has_baseline = task.model is not None or len(np.unique(np.asarray(task.source.labels))) > 1
    if BASELINE in job.plan and job.config.method == method and has_baseline:
        plain = trainer.new_classifier(job, BASELINE, task)
        if task.model is None:
            probe = LinearProbe().fit(posterior.features, generator(job.seed, "adapter", 0))
            plain = _with_head(plain, probe.head, task)
        baseline = examine_and_validate(BASELINE, plain, task, holdout, trainer.validators)
        baseline = baseline.with_screening(posterior)
    verdict = unlabelled_verdict(model, baseline, posterior)
    return Fit(model.with_screening(posterior), baseline, posterior, job.adapter, verdict)


def _with_head(classifier: Classifier, head: LinearHead, task: Task) -> Classifier:
    """The classifier with the head, class ids and levels. Its Keras model, if any, gets them."""
    source, model = task.source if task.has_source else None, classifier.extractor.network
    learnt = classifier.learnt.of_domains(source, task.target, classifier.num_classes)
    classifier = dataclasses.replace(classifier, head=head.times(1), learnt=learnt)
    if model is None:
        return classifier
    set_head(model, classifier)
    return classifier_of(model)


def unlabelled_verdict(
    model: Examined, baseline: Examined | None, posterior: Posterior | None, has_won: bool = False
) -> Record:
    """Whether adapting has helped, as far as that shows without labels."""
    both = [model, baseline] if baseline else []
    has_trained = not all(each.classifier.extractor.is_frozen for each in both)

    def signals(candidate: Examined) -> Signals:
        is_solved, on_frozen_features = candidate.classifier.is_solved, None
        if posterior and has_trained:
            on_frozen_features = frozen_agreement(candidate, posterior)[DECIDING_VALIDATOR]
        return Signals(
            candidate.curves.validators,
            candidate.probabilities,
            candidate.source_outputs.probabilities,
            candidate.source_labels,
            candidate.curves.history,
            is_solved=is_solved,
            is_taught=bool(np.any(candidate.task.labels.taught >= 0)),
            is_unshifted=bool(posterior and not posterior.shift and is_solved),
            on_frozen_features=on_frozen_features,
        )

    return judge(signals(baseline) if baseline else None, signals(model), has_won)


def frozen_agreement(candidate: Examined, posterior: Posterior) -> dict[str, float]:
    """How well a model's answers match the clusters of the posterior's features."""
    features = posterior.features
    rows = features.is_known | ~features.is_known.any()
    clusters = features.cached(
        "clusters", lambda: clusterings(features.target[rows], features.num_classes)
    )
    return agreement(clusters, candidate.target_outputs.probabilities[rows])
