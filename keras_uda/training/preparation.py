"""All that comes before a run's first step: the features, and the heads' own training."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from keras_uda.classifier.adapter_inputs import AUGMENTED_IMAGES, augmentation_changes
from keras_uda.common.console import Console
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Domain, FeatureRows
from keras_uda.data.images import content_digests
from keras_uda.data.labelled_target import with_new_classes
from keras_uda.data.sampling import content_order
from keras_uda.network.clones import clone_of, copy_heads
from keras_uda.network.extractors import NetworkExtractor
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.network.step import Step
from keras_uda.training.inputs import Inputs
from keras_uda.training.loop import Loop
from keras_uda.training.progress import ProgressBar
from keras_uda.training.schedule import Progress, Schedule


def make_loop(
    inputs: Inputs, schedule: Schedule, progress: Progress, console: Console
) -> tuple[Loop, Domain]:
    """The loop, and the target in the form that is quickest to score."""
    model, settings, predictor = inputs.model, inputs.model.settings, inputs.model.predictor
    source, target, later = inputs.source, inputs.target, inputs.later_passes()
    if source is None:
        target = predictor.cached(target, console, TARGET)
        return Loop(model, None, target, schedule, 0.0, progress, later), target

    reads_target = model.needs_target or target.given_labels is not None

    def both(encode: Callable[[Domain, Console, str], Domain]) -> tuple[Domain, Domain]:
        of_source = encode(source, console, SOURCE)
        if not reads_target:
            return of_source, of_source
        of_target = encode(target, console, TARGET)
        return with_new_classes(of_source, of_target), of_target

    domains = both(predictor.cached)
    starts_with_heads = settings.pretrained and settings.head_steps and not model.is_frozen
    if starts_with_heads and not model.steps_trained.numpy():
        _train_heads(model, *both(predictor.backbone_features), progress.seed, console)
    warmup = 0.0 if starts_with_heads else getattr(settings, "warmup", 0.0)
    changes = _changes(model, domains, console) if model.is_frozen else None
    loop = Loop(model, *domains, schedule, warmup, progress, later, changes)
    return loop, domains[1] if reads_target else target


def _train_heads(model: Step, source: Domain, target: Domain, seed: int, console: Console) -> None:
    """Train on the backbone's features first, since a random head's gradients would damage it."""
    changes = _changes(model, (source, target), console)
    identity = keras.Sequential([keras.Input(source.rows.shape), keras.layers.Identity()])
    heads = clone_of(model, identity, "none", min_steps=model.settings.head_steps)
    copy_heads(model, heads)
    heads.class_weights, heads.is_training_heads = model.class_weights, True
    heads.compile()
    batch_size = replicas_of(heads).rounded_up(heads.settings.batch_size)
    schedule = Schedule.plan(max(len(source), len(target)), batch_size, heads.settings.min_steps)
    progress = Progress(seed, np.full(len(target), UNLABELLED))
    warmup = getattr(heads.settings, "warmup", 0.0)
    loop = Loop(heads, source, target, schedule, warmup, progress, changes=changes)
    with ProgressBar(console, "Training the heads first") as shown:
        shown.watch(source, target, progress)
        length = {"epochs": schedule.epochs, "steps": schedule.steps_per_epoch}
        loop.run(keras.callbacks.CallbackList([shown], model=heads, **length))
    copy_heads(heads, model)


def _changes(model: Step, domains: Sequence[Domain], console: Console) -> np.ndarray | None:
    """How augmentation moves the backbone's features, if the first pseudo-labels will ask."""
    settings, found = model.settings, []
    uses_backbone = settings.pretrained and vars(settings).get("backbone_labels")
    if not (uses_backbone and model.clusters_target):
        return None
    for domain in (each for each in domains if isinstance(each.rows, FeatureRows)):
        # The same views under every seed, so that the feature store has them.
        some = domain.subset(content_order(content_digests(domain.rows), 0)[:AUGMENTED_IMAGES])
        if (moved := augmentation_changes(NetworkExtractor(model), some, 0, console)) is not None:
            found.append(moved)
    return np.concatenate(found) if found else None
