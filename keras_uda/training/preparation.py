"""All that comes before a run's first step: features, the heads' start, stored activations."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.adapter_inputs import AUGMENTED_IMAGES, augmentation_changes
from keras_uda.common.console import Console
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain, FeatureRows
from keras_uda.data.images import content_digests
from keras_uda.data.labelled_target import with_new_classes
from keras_uda.data.sampling import content_order
from keras_uda.evaluation.probes import sample
from keras_uda.network.activations import ActivationRows, stored_activations, through_last_stages
from keras_uda.network.splitting import cut_of
from keras_uda.network.step import Step
from keras_uda.training.closed_form import Solving
from keras_uda.training.heads import train_heads
from keras_uda.training.inputs import Inputs
from keras_uda.training.loop import Loop
from keras_uda.training.schedule import Progress, Schedule
from keras_uda.training.warm_start import warn_if_source_is_strange


def start(
    model: Step,
    inputs: Inputs,
    schedule: Schedule,
    progress: Progress,
    console: Console,
) -> tuple[Loop | Solving, Domain]:
    """The loop, and the target in the form that is quickest to score."""
    settings, predictor = model.settings, model.predictor
    source, target = inputs.source, inputs.target
    later = {} if model.is_solved else inputs.later_passes()
    is_new = model.steps_trained.numpy() == 0
    starts_with_heads = settings.pretrained and predictor.trainable_part and settings.head_steps
    if is_new:
        model.reset_copies()

    def as_activations(*domains: Domain) -> Sequence[Domain]:
        return domains if later else _stored(model, domains, schedule, progress.seed, console)

    if source is not None and is_new and model.learnt.is_inherited:
        warn_if_source_is_strange(model, source)
    if model.is_solved:
        return Solving(model, source, target, progress, console), target
    if source is None:
        (target,) = as_activations(predictor.cached(target, console, TARGET))
        return Loop(model, None, target, schedule, 0.0, progress, later), target
    reads_target = model.needs_target or target.given_labels is not None

    def both(change: Callable[[Domain, Console, str], Domain]) -> tuple[Domain, Domain]:
        changed = change(source, console, SOURCE)
        if not reads_target:
            return changed, changed
        other = change(target, console, TARGET)
        return with_new_classes(changed, other), other

    first, second = both(predictor.cached)
    read = as_activations(first, second) if reads_target else [*as_activations(first)] * 2
    if is_new and starts_with_heads:
        features = _features_of_views(model, read) or both(predictor.backbone_features)
        train_heads(model, *features, _changes(model, features, console), progress.seed, console)
    warmup = 0.0 if starts_with_heads else getattr(settings, "warmup", 0.0)
    changes = _changes(model, read, console) if predictor.frozen_part else None
    loop = Loop(model, read[0], read[1], schedule, warmup, progress, later, changes)
    return loop, read[1] if reads_target else target


def _changes(model: Step, domains: Sequence[Domain], console: Console) -> np.ndarray | None:
    """How augmentation moves the backbone's features, if the first pseudo-labels will ask."""
    if not (model.settings.pretrained and vars(model.settings).get("backbone_labels")):
        return None
    found: list[np.ndarray | None] = []
    for domain in domains if model.clusters_target else ():
        if isinstance(rows := domain.rows, ActivationRows):
            views = rows.stored.array[:, rows.array[sample(len(rows), AUGMENTED_IMAGES)]]
            found += [unit(view) - unit(views[0]) for view in views[1:]]
        elif isinstance(rows, FeatureRows):
            # The same views under every seed, so that the feature store has them.
            some = domain.subset(content_order(content_digests(rows), 0)[:AUGMENTED_IMAGES])
            found.append(augmentation_changes(model, some, 0, console))
    kept = [each for each in found if each is not None]
    return np.concatenate(kept) if kept else None


def _features_of_views(model: Step, domains: Sequence[Domain]) -> tuple[Domain, Domain] | None:
    """The heads name the target's clusters, and later steps seldom change a name. So it is here
    that an augmentation counts most.
    """
    source, target = domains
    if not (isinstance(source.rows, ActivationRows) and isinstance(target.rows, ActivationRows)):
        return None
    features = through_last_stages(source.rows.stored, model.pooled, model)
    return (
        dataclasses.replace(source, rows=ActivationRows(source.rows.array, features)),
        dataclasses.replace(target, rows=ActivationRows(target.rows.array, features)),
    )


def _stored(
    model: Step, domains: Sequence[Domain], schedule: Schedule, seed: int, console: Console
) -> Sequence[Domain]:
    """A method of the user's may want to see pixels."""
    is_ours = type(model).__module__.startswith("keras_uda.")
    is_wanted = model.settings.finetune == "last" and model.settings.pretrained
    if not (is_wanted and is_ours):
        return domains
    fixed = {id(weight) for weight in model.backbone.non_trainable_weights}
    if (cut := cut_of(model.pooled, fixed | model.held.weights.keys())) is None:
        console.say("The backbone's graph shows no place to cut, so each step runs all of it.")
        return domains
    draws = schedule.steps * schedule.batch_size * len(domains)
    all_rows = [domain.rows for domain in domains]
    stored = stored_activations(all_rows, cut, model, model.augmentation, draws, seed, console)
    return [dataclasses.replace(d, rows=rows) for d, rows in zip(domains, stored, strict=True)]
