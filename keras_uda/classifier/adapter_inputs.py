"""Pass two domains through a model's backbone, and gather the arrays that an adapter takes."""

import numpy as np

from keras_uda.adapters import Adapter, Features, GaussianProcessAdapter, PrototypeAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.zero_shot import ZeroShot, skill_of, zero_shot_accuracy
from keras_uda.classifier.answers import Classifier
from keras_uda.classifier.texts import text_kernel
from keras_uda.common.console import SILENT, Console
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.augmentation import DistortedRows
from keras_uda.data.domain import ArrayRows, Domain, FeatureRows
from keras_uda.data.prompts import texts_for
from keras_uda.errors import InputError
from keras_uda.settings import Settings
from keras_uda.settings.migrations import without_class_shares
from keras_uda.settings.solved import PrototypeSettings, SolvedSettings

# So many images of a domain pass the backbone a second time, distorted.
AUGMENTED_IMAGES = 96
# The grey level of each, and the deviation of its noise.
_BLANK_FRAMES = (0, 0), (128, 0), (255, 0), (8, 3), (247, 3)


def adapter_for(settings: Settings) -> Adapter:
    assert isinstance(settings, SolvedSettings)
    if isinstance(settings, PrototypeSettings):
        return PrototypeAdapter(rounds=settings.rounds, neighbours=settings.neighbours)
    return GaussianProcessAdapter(rounds=settings.rounds)


def extract(
    model: Classifier, source: Domain | None, target: Domain, console: Console = SILENT
) -> Features:
    """The domains are read as the model reads them, and are samples in random order.

    A model that has learnt takes part with its head, unless a source replaces it and it has no
    statistics to say where it learnt. Only a method with a `names` setting reads class names and
    augments.
    """
    statistics, is_solved = model.remembered.source, hasattr(model.settings, "names")
    rows = labels = changes = logits = None
    if source is not None:
        source = model.predictor.backbone_features(source, console, SOURCE)
        rows, labels = unit(_all_rows(source)), source.labels
        changes = augmentation_changes(model, source, model.seed, console) if is_solved else None
    target = model.predictor.backbone_features(target, console, TARGET)
    if statistics is not None or (source is None and model.has_learnt):
        logits = model.predictor.logits(target.rows)
        logits = without_class_shares(logits, model.learnt.target_shares)
    return Features(
        unit(_all_rows(target)),
        model.num_classes,
        target.given_labels,
        rows,
        labels,
        changes,
        zero_shot_of(model, rows, labels) if is_solved else None,
        logits,
        statistics,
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
    towers = model.predictor.text_towers
    if not (any(handle for _, handle in towers) and model.class_names):
        if use == "yes" or prompts:
            raise InputError("`names` and `prompts` need class names, and a SigLIP `backbone`.")
        return None
    skill = 1.0
    if use != "yes" and source is None and model.has_learnt and not prompts:
        skill = model.learnt.names_skill
    if not skill:
        return None
    kernel = text_kernel(towers, texts_for(model.class_names, prompts))
    if use != "yes" and source is not None and labels is not None:
        skill = skill_of(zero_shot_accuracy(kernel, source, labels), len(np.unique(labels)))
    return ZeroShot(kernel, skill)


def augmentation_changes(
    model: Classifier, source: Domain, seed: int, console: Console
) -> np.ndarray | None:
    """How distortion moves the first of a domain's features. `None` if they are not of pictures."""
    assert isinstance(source.rows, FeatureRows)
    images, rows = source.rows.origin, np.arange(min(AUGMENTED_IMAGES, len(source)))
    if len(images.shape) != 3 or images.shape[2] not in (1, 3):
        return None
    views = DistortedRows(images.subset(rows), source.rows.digests()[rows], seed)
    changed = model.predictor.backbone_features(Domain(views), console, "augmented images")
    return unit(_all_rows(changed)) - unit(source.rows.take(rows))


def blank_features(model: Classifier, target: Domain) -> np.ndarray:
    """Those of even frames, with and without a sensor's noise. Only pictures have any."""
    rows = target.rows.origin if isinstance(target.rows, FeatureRows) else target.rows
    if len(rows.shape) != 3 or rows.shape[2] not in (1, 3):
        return np.zeros((0, 1), np.float32)
    noise = np.random.default_rng(0).normal(size=rows.shape)
    frames = np.stack([level + deviation * noise for level, deviation in _BLANK_FRAMES])
    frames = frames.clip(0, 255).astype(np.uint8)
    passed = model.predictor.backbone_features(Domain(ArrayRows(frames)), SILENT, "blank frames")
    return unit(_all_rows(passed))


def _all_rows(domain: Domain) -> np.ndarray:
    return domain.rows.take(np.arange(len(domain)))
