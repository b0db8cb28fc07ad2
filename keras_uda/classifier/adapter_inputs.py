"""Pass two domains through a model's backbone, and gather the arrays that an adapter takes."""

import dataclasses

import numpy as np

from keras_uda.adapters import ADAPTERS, Adapter, Features, Posterior
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.patches import fit_pooling
from keras_uda.adapters.prior import PriorBuilder
from keras_uda.adapters.zero_shot import ZeroShot, skill_of, zero_shot_accuracy
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.extractor import Extractor, origin_of, patches_of
from keras_uda.classifier.texts import text_kernel
from keras_uda.common.console import SILENT, Console
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.common.threads import sparing_a_core
from keras_uda.data.augmentation import DistortedRows
from keras_uda.data.domain import ArrayRows, Domain, FeatureRows, Rows
from keras_uda.data.prompts import texts_for
from keras_uda.data.sampling import generator
from keras_uda.errors import InputError, check_choice
from keras_uda.evaluation.reliability.open_set import OpenSet
from keras_uda.settings import GAUSSIAN_PROCESS, PROTOTYPES, Settings
from keras_uda.settings.solved import PrototypeSettings, SolvedSettings

# So many images of a domain pass the backbone a second time, distorted; fewer if they have tiles.
AUGMENTED_IMAGES, _MIN_AUGMENTED = 96, 16
# The grey level of each, and the deviation of its noise.
_BLANK_FRAMES = (0, 0), (128, 0), (255, 0), (8, 3), (247, 3)


def adapter_for(settings: Settings | None, name: str | None = None) -> Adapter:
    """One of `ADAPTERS`, by default the method's own, with the settings that it has fields for."""
    name = name or (PROTOTYPES if isinstance(settings, PrototypeSettings) else GAUSSIAN_PROCESS)
    check_choice("adapter", name, ADAPTERS)
    own = vars(settings) if isinstance(settings, SolvedSettings) else {}
    shared = own.keys() & {"rounds", "neighbours"} & vars(adapter := ADAPTERS[name]()).keys()
    return dataclasses.replace(adapter, **{name: own[name] for name in shared})  # type: ignore[type-var]


def fit_adapter(
    adapter: Adapter, features: Features, seed: int, unknown: str, is_pretrained: bool
) -> Posterior:
    """The adapter's posterior, with the things of no known class kept out of it."""
    rng = generator(seed, "adapter", 0)
    # To a backbone that knows the source alone, a shift looks like an unknown thing.
    mode = unknown if is_pretrained or unknown == "yes" else "no"
    with sparing_a_core():
        posterior = adapter.fit(features.relabelled(is_unknown=None), rng)
        is_unknown = OpenSet().screen(posterior, mode)
        if is_unknown.any():
            posterior = adapter.fit(features.relabelled(is_unknown=is_unknown), rng)
    return posterior


def extract(
    model: Classifier,
    source: Domain | None,
    target: Domain,
    console: Console = SILENT,
    with_patches: bool = True,
) -> Features:
    """The domains are read as the model reads them, and are samples in random order.

    A model that has learnt takes part with its head, unless a source replaces it and it has no
    statistics to say where it learnt. Only a method that takes no steps reads class names and
    augments.
    """
    extractor, seed = model.extractor, model.settings.seed or 0
    rows, labels, changes = None, None, None
    if source is not None:
        source = extractor.of(source, console, SOURCE)
        rows, labels = unit_rows(source.rows), source.labels
        if model.is_solved:
            changes = augmentation_changes(extractor, source, seed, console)
    target = extractor.of(target, console, TARGET)
    names = zero_shot_of(model, rows, labels) if model.is_solved else None
    features = Features(
        unit_rows(target.rows), model.num_classes, target.given_labels, rows, labels, changes, names
    )
    if model.reads_patches and with_patches:
        pooling, pooled = fit_pooling(patches_of(target.rows), generator(seed, "patches", 0))
        of_source = None if source is None else pooling.of_rows(patches_of(source.rows))
        features = dataclasses.replace(
            features, pooling=pooling, target_patches=pooled, source_patches=of_source
        )
    if model.statistics is None and not (source is None and extractor.has_learnt):
        return features
    kernel, prior = None, PriorBuilder()
    if features.pooling:
        sameness = 1 - prior.strength(prior.shift_from(model.statistics, features))
        kernel = extractor.refit_patch_head(target.rows, features, sameness)
    return dataclasses.replace(
        features,
        head_logits=extractor.inherited_logits(target.rows),
        head_statistics=model.statistics,
        head_patch_kernel=kernel,
    )


def zero_shot_of(
    model: Classifier, source: np.ndarray | None, labels: np.ndarray | None
) -> ZeroShot | None:
    """The class names' skill is measured on the source, or else remembered from an earlier one.

    Names that are all there is are taken at their word.
    """
    use, prompts = model.settings.names, model.settings.prompts  # type: ignore[attr-defined]
    if use == "no":
        return None
    towers = model.extractor.text_towers
    if not (any(handle for _, handle in towers) and model.class_names):
        if use == "yes" or prompts:
            raise InputError("`names` and `prompts` need class names, and a SigLIP `backbone`.")
        return None
    skill = 1.0
    if use != "yes" and source is None and model.extractor.has_learnt and not prompts:
        skill = model.learnt.names_skill
    if not skill or (use != "yes" and labels is not None and len(np.unique(labels)) < 2):
        return None
    kernel = text_kernel(towers, texts_for(model.class_names, prompts))
    if use != "yes" and source is not None and labels is not None:
        skill = skill_of(zero_shot_accuracy(kernel, source, labels), len(np.unique(labels)))
    return ZeroShot(kernel, skill)


def augmentation_changes(
    extractor: Extractor, source: Domain, seed: int, console: Console
) -> np.ndarray | None:
    """How distortion moves the first of a domain's features. `None` if they are not of pictures."""
    assert isinstance(source.rows, FeatureRows)
    count = max(AUGMENTED_IMAGES // (extractor.grid.views if extractor.grid else 1), _MIN_AUGMENTED)
    images, rows = source.rows.origin, np.arange(min(count, len(source)))
    if not _are_pictures(images):
        return None
    views = DistortedRows(images.subset(rows), source.rows.digests()[rows], seed)
    changed = extractor.all(views, console, "augmented images")
    return unit_rows(changed) - unit(source.rows.take(rows))


def blank_features(extractor: Extractor, images: Rows) -> np.ndarray:
    """The features of plain frames of these images' size, with and without sensor noise."""
    if not _are_pictures(images := origin_of(images)):
        return np.zeros((0, 1), np.float32)
    noise = np.random.default_rng(0).normal(size=images.shape)
    frames = np.stack([level + deviation * noise for level, deviation in _BLANK_FRAMES])
    return unit_rows(extractor.all(ArrayRows(frames.clip(0, 255).astype(np.uint8))))


def unit_rows(rows: Rows) -> np.ndarray:
    return unit(rows.take(np.arange(len(rows))))


def _are_pictures(rows: Rows) -> bool:
    return len(rows.shape) == 3 and rows.shape[2] in (1, 3)
