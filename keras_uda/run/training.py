"""Train the methods that take steps, and choose between them."""

import dataclasses
import importlib.util
from pathlib import Path

import keras
import numpy as np

from keras_uda import models
from keras_uda.adapters import Posterior
from keras_uda.adapters.neighbours import unit
from keras_uda.callbacks import KeepBest
from keras_uda.classifier.adapter_inputs import extract
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.evaluation import Fit
from keras_uda.classifier.extractor import ROWS_AT_ONCE
from keras_uda.common.console import Console
from keras_uda.common.framework import keep_tensorflow_off_the_gpus
from keras_uda.common.records import CHECKPOINTS, Record
from keras_uda.common.roles import BASELINE, OF_NO_CLASS, TARGET, UNLABELLED
from keras_uda.data.domain import Domain, index_batches, split_off
from keras_uda.data.sampling import generator, source_sample
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.open_set import OpenSet
from keras_uda.evaluation.reliability.scoring import labelled_accuracy
from keras_uda.evaluation.reliability.verdict import choose
from keras_uda.evaluation.validators import Outputs
from keras_uda.network.extractors import classifier_of
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.run import fitting
from keras_uda.run.candidate import Curves, Examined, examine, examine_and_validate
from keras_uda.run.fitting import frozen_agreement, posterior_of
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import GAUSSIAN_PROCESS
from keras_uda.settings.run import AUTO
from keras_uda.training.progress import ProgressBar
from keras_uda.training.resuming import RunCheckpoint
from keras_uda.training.schedule import Progress


class Monitor(KeepBest):
    """`KeepBest`, which also notes what the target's labels, if any, say of each scored epoch."""

    def __init__(self, validator: str, held_out: Domain | None, labels: np.ndarray | None) -> None:
        super().__init__(validator, held_out)
        self._labels = labels

    def watch(self, source: Domain | None, target: Domain, progress: Progress) -> None:
        super().watch(source, target, progress)
        self._progress = progress

    @property
    def curves(self) -> Curves:
        history = self.model.history
        length = history.params["epochs"], history.params["steps"]
        return Curves(self.scores, self.best_epoch, history.history, *length)

    def _remarks(self, target: Outputs) -> Record:
        if self._labels is None:
            return {}
        predicted = target.probabilities.argmax(axis=1)
        return {
            "target_accuracy": labelled_accuracy(predicted, self._labels[self._target_rows]),
            "pseudo_label_accuracy": labelled_accuracy(self._progress.pseudo_labels, self._labels),
        }


def train(job: Job, task: Task, trainer: Trainer, folder: Path | None) -> Fit[Examined]:
    """Train each method of the job. With several, choose without the target's labels."""
    config, kept, posterior = job.config, dict[str, Examined](), None
    is_unknown = task.labels.taught == OF_NO_CLASS
    scores: dict[str, dict[str, float]] = {}
    chosen, fallback, choice = config.method, BASELINE, None
    # A given model is its own baseline, and so learns none of the labels.
    baseline_lacks_labels = task.model is not None and bool(np.any(task.labels.taught >= 0))
    # An untrained backbone can tell unknown things only once it has learnt the source.
    is_baseline_first = config.unknown == "yes"
    for method in sorted(job.plan, key=lambda name: is_baseline_first and name != BASELINE):
        if method == GAUSSIAN_PROCESS:
            if not kept[BASELINE].classifier.settings.pretrained:
                continue
            classifier, read, features = fitting.read_features(job, method, task, trainer)
            own, fallback = posterior_of(job, classifier, features), method
            candidate = fitting.fit_solved(job, method, classifier, read, own, trainer).model
        else:
            model = trainer.new_model(job, method, task)
            read = trainer.read(task, classifier := classifier_of(model))
            if posterior is None and (_is_general(classifier) or task.model):
                posterior, is_unknown = _screened(job, classifier, read, trainer)
            if task.model and method == BASELINE:
                candidate = examine_and_validate(
                    method, classifier, read, config.holdout, trainer.validators
                )
            else:
                candidate = _trained(job, method, model, read, is_unknown, folder, trainer.console)
            if posterior is None and method == BASELINE:
                posterior, is_unknown = _screened(job, candidate.classifier, read, trainer)
        kept[method] = candidate
        if config.method == AUTO:
            scores[method] = _scores_to_choose_by(job, candidate, posterior, trainer)
            chosen, reason = choose(scores, fallback, baseline_lacks_labels)
            choice = {"method": chosen, "reason": reason, "candidates": scores}
            # The best so far stays too, for it may still beat a later fallback.
            best = max(kept.keys() - {BASELINE} or kept, key=lambda name: scores[name]["ami"])
            kept = {name: kept[name] for name in (BASELINE, chosen, best)}
    if posterior:
        kept = {name: each.with_screening(posterior) for name, each in kept.items()}
    best_model, baseline = kept.pop(chosen), kept.get(BASELINE)
    verdict = fitting.unlabelled_verdict(best_model, baseline, posterior, choice is not None)
    if posterior and _is_general(best_model.classifier):
        return Fit(best_model, baseline, posterior, job.adapter, verdict, choice)
    # No general backbone can judge the model, so an adapter on its own features does.
    features = best_model.features
    if not task.has_source:
        features = dataclasses.replace(features, head_logits=best_model.logits)
    own = job.adapter.fit(features, generator(job.seed, "adapter", 0))
    return Fit(best_model, baseline, own, None, verdict, choice)


def _is_general(classifier: Classifier) -> bool:
    """Whether its backbone knows more than it has learnt from the source."""
    return bool(classifier.settings.pretrained or classifier.extractor.is_frozen)


def _trained(
    job: Job,
    method: str,
    model: models.Method,
    task: Task,
    is_unknown: np.ndarray,
    folder: Path | None,
    console: Console,
) -> Examined:
    """Train on a task from `Trainer.read`, without the target images in `is_unknown`."""
    config, target = job.config, task.target
    source, held_out = split_off(task.source, config.holdout)
    if is_unknown.any() and not is_unknown.all():
        target = target.subset(np.flatnonzero(~is_unknown))
    is_baseline = method == BASELINE and config.method not in (BASELINE, AUTO)
    given_labels = None if is_baseline else target.given_labels
    monitor = Monitor(config.validator, held_out, target.labels)
    callbacks: list[keras.callbacks.Callback] = [monitor]
    if folder:
        place = folder / CHECKPOINTS / method
        callbacks.append(RunCheckpoint(place, config.checkpoint_seconds))
    if folder and config.tensorboard and replicas_of(model).is_chief:
        if importlib.util.find_spec("tensorboard") is None:
            raise InputError("`tensorboard` needs another package. Run: pip install tensorboard")
        keep_tensorflow_off_the_gpus()
        logs = folder / "tensorboard" / method
        callbacks.append(keras.callbacks.TensorBoard(logs, write_graph=False))
    with ProgressBar(console, f"Training {method}") as bar:
        model.fit(
            source if task.has_source else None,
            Domain(target.rows, paths=target.paths, given_labels=given_labels),
            epochs=config.epochs,
            steps_per_epoch=config.steps_per_epoch,
            verbose=0,
            callbacks=[*callbacks, bar],
        )
    return examine(method, classifier_of(model), task, monitor.curves)


def _screened(
    job: Job, classifier: Classifier, task: Task, trainer: Trainer
) -> tuple[Posterior, np.ndarray]:
    """The posterior by the backbone as it is now, and all the target's unknown images."""
    source = task.source.subset(source_sample(task.source, job.seed)) if task.has_source else None
    features = extract(classifier, source, task.target.subset(task.sample), trainer.console)
    posterior = posterior_of(job, classifier, features)
    is_unknown = np.zeros(len(task.target), bool)
    if len(task.sample) < len(task.target) and not posterior.features.is_known.all():
        rng, predicted = generator(job.seed, "detector", 0), posterior.logits.argmax(axis=1)
        detector = OpenSet().detector(posterior.features, predicted, rng)
        rows = classifier.extractor.of(task.target, trainer.console, TARGET).rows
        for batch in index_batches(len(rows), ROWS_AT_ONCE):
            is_unknown[batch] = detector.marks(unit(rows.take(batch)))
    is_unknown[task.sample] = ~posterior.features.is_known
    labels = task.labels.taught
    is_unknown = np.where(labels == UNLABELLED, is_unknown, labels == OF_NO_CLASS)
    # Workers round differently, and must train on the same images.
    return posterior, np.array(trainer.devices.workers.broadcast_from_chief(is_unknown.tolist))


def _scores_to_choose_by(
    job: Job, candidate: Examined, posterior: Posterior | None, trainer: Trainer
) -> dict[str, float]:
    """A fine-tuned backbone has clusters wherever its pseudo-labels were. Beside a frozen model,
    all are therefore judged by the frozen backbone's clusters.
    """
    scores = candidate.curves.validators
    if GAUSSIAN_PROCESS in job.plan and posterior and candidate.classifier.settings.pretrained:
        scores |= frozen_agreement(candidate, posterior)
    return dict(trainer.devices.workers.broadcast_from_chief(lambda: scores))
