"""Train the methods that take steps, and choose between them."""

import importlib.util
from pathlib import Path

import keras
import numpy as np

from keras_uda import models
from keras_uda.adapters import Posterior
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.adapter_inputs import extract
from keras_uda.classifier.feature_source import ROWS_AT_ONCE
from keras_uda.common.console import Console
from keras_uda.common.gpu_memory import keep_tensorflow_off_the_gpus
from keras_uda.common.records import CHECKPOINTS
from keras_uda.common.roles import BASELINE, OF_NO_CLASS, TARGET, UNLABELLED
from keras_uda.data.domain import Domain, index_batches, split_off
from keras_uda.data.sampling import generator, source_sample
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.open_set import OpenSet
from keras_uda.evaluation.reliability.verdict import choose
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.run.candidate import Candidate, examine, untrained
from keras_uda.run.fitting import Fit, fit_adapter, frozen_agreement, solve
from keras_uda.run.job import Job
from keras_uda.run.monitor import Monitor
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import GAUSSIAN_PROCESS
from keras_uda.settings.run import AUTO
from keras_uda.training.progress import ProgressBar
from keras_uda.training.resuming import RunCheckpoint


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
            knows_images = (
                model.settings.pretrained or task.model or not model.predictor.trainable_part
            )
            if posterior is None and knows_images:
                posterior, is_unknown = _screened(job, model, read, trainer)
            if task.model and method == BASELINE:
                candidate = untrained(method, model, read, config.holdout, trainer.validators)
            else:
                candidate = _trained(job, method, model, read, is_unknown, folder, trainer.console)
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


def _trained(
    job: Job,
    method: str,
    model: models.Method,
    task: Task,
    is_unknown: np.ndarray,
    folder: Path | None,
    console: Console,
) -> Candidate:
    """`task` is as the model reads it. The target images in `is_unknown` are kept out."""
    config, target = job.config, task.target
    source, held_out = split_off(task.source, config.holdout)
    if is_unknown.any() and not is_unknown.all():
        target = target.subset(np.flatnonzero(~is_unknown))
    is_control = method == BASELINE and config.method not in (BASELINE, AUTO)
    given_labels = None if is_control else target.given_labels
    monitor = Monitor(config.validator, held_out, target.labels)
    callbacks: list[keras.callbacks.Callback] = [monitor]
    if folder:
        place = folder / CHECKPOINTS / method
        callbacks.append(RunCheckpoint(place, config.checkpoint_seconds))
    if folder and config.tensorboard and replicas_of(model).is_chief:
        callbacks.append(_tensorboard(folder / "tensorboard" / method))
    with ProgressBar(console, f"Training {method}") as bar:
        model.fit(
            source if task.has_source else None,
            Domain(target.rows, paths=target.paths, given_labels=given_labels),
            epochs=config.epochs,
            steps_per_epoch=config.steps_per_epoch,
            verbose=0,
            callbacks=[*callbacks, bar],
        )
    return examine(method, model, task, monitor.curves)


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
    batches = index_batches(len(rows), ROWS_AT_ONCE)
    return np.concatenate([detector.marks(unit(rows.take(batch))) for batch in batches])


def _scores_to_choose_by(
    candidate: Candidate, posterior: Posterior | None, has_frozen_model: bool
) -> dict[str, float]:
    """A fine-tuned backbone has clusters wherever its pseudo-labels were. Beside a frozen model,
    all are therefore judged by the frozen backbone's clusters.
    """
    if not (has_frozen_model and posterior and candidate.model.settings.pretrained):
        return candidate.validators
    scores = candidate.model.predictor.workers.broadcast_from_chief(
        lambda: frozen_agreement(candidate, posterior)
    )
    return candidate.validators | scores


def _tensorboard(folder: Path) -> keras.callbacks.Callback:
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("`tensorboard` needs another package. Run: pip install tensorboard")
    keep_tensorflow_off_the_gpus()
    return keras.callbacks.TensorBoard(folder, write_graph=False)
