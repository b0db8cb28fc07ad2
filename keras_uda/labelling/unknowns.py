"""Which target images show none of the source's classes, judged before anything adapts to them.

A threshold from the source does not carry over to another domain. But the target has a yardstick
of its own: an unknown thing fits its best class as badly as a known thing fits its second best.
An image's *fit* is 0 there, and 1 for the images that are plainly of a class.
"""

from typing import NamedTuple

import numpy as np

from keras_uda.labelling import geometry
from keras_uda.labelling.asking import groups
from keras_uda.labelling.pseudo_labels import nearest_neighbours, unit
from keras_uda.labelling.votes import class_means
from keras_uda.labelling.whitening import shared_directions, whitening_of

_WIDTH, _RIDGE, _NEIGHBOURS, _MIN_IMAGES = 256, 1.0, 10, 10
# The lower of two kinds of image is unknown if it fits this badly on average. So is a tight group.
MAX_FIT = 0.2
# How far the classes stand out, as a share of how they do on the source. Under the first, fits say
# little. Under the second, names, which bear a shift better than features, show nothing known.
MIN_CONTRAST, _NOTHING_KNOWN = 0.5, 0.3
_IMAGES_A_GROUP, _MAX_GROUPS, _SHORTEST_CENTRE = 10, 32, 0.6
_FLOOR_FIT, _FLOOR_SHARE = 0.3, 0.002


class Fits(NamedTuple):
    """Of each image, its fit and whether its neighbours lie closer than most images' do.

    Attributes:
        split: the fit that parts the images best into two kinds.
        contrast: how far the classes stand out, as a share of how they do on the source.
    """

    values: np.ndarray
    is_tight: np.ndarray
    split: float
    contrast: float


class Detector(NamedTuple):
    """Centres, `(width, n)`, as seen from `origin`. An image is unknown if its product with the
    nearest of `known` is below `floor`, or below that with the nearest of `unknown`.
    """

    origin: np.ndarray
    known: np.ndarray
    unknown: np.ndarray
    floor: float


def suspects(found: Fits, has_names: bool, are_expected: bool) -> np.ndarray:
    """Whether each image is unknown."""
    is_low = found.values < found.split
    if has_names and found.contrast < _NOTHING_KNOWN:
        return np.ones_like(is_low)
    if are_expected or not is_low.any():
        return is_low
    if found.contrast < MIN_CONTRAST:
        return np.zeros_like(is_low)
    if found.values[is_low].mean() < MAX_FIT:
        return np.asarray(is_low & (found.values < 2 * MAX_FIT))
    # Poor pictures of known things fit badly too, but each in its own way.
    return np.asarray((found.values < MAX_FIT) & found.is_tight)


def fits(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, hints: np.ndarray | None
) -> Fits:
    """`hints`, `(width, classes)`, is the classifier that trusted names make."""
    present, labels = np.unique(labels, return_inverse=True)
    if len(target) < _MIN_IMAGES or len(present) < 2:
        return Fits(np.ones(len(target)), np.zeros(len(target), bool), 0.0, 1.0)
    basis = shared_directions(source, target, _WIDTH)
    classes = geometry.classes_of(source @ basis, labels, len(present))
    whitening = whitening_of(classes.scatter, _RIDGE)
    centres = unit(classes.means @ whitening).T

    def cosines(rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
        return np.asarray(unit((rows - origin) @ whitening) @ centres)

    rows = target @ basis
    votes = np.eye(len(present), dtype=np.float32)[cosines(rows, classes.middle).argmax(axis=1)]
    # Each class has one vote on the shift, or a large one would be taken for it.
    trust = geometry.trust_in(votes.sum(axis=0))
    shifts = class_means(rows, votes) - classes.means - classes.middle
    origin = classes.middle + trust @ shifts / (trust.sum() + 1)
    views = [(cosines(source @ basis, classes.middle), cosines(rows, origin))]
    if hints is not None:
        views.append((source @ hints[:, present], target @ hints[:, present]))
    # In units of how far the best class leads on the source.
    scores = np.mean([theirs / _lead(ours) for ours, theirs in views], axis=0)
    return _fits_of(scores, rows, target)


def fits_by_head(logits: np.ndarray, target: np.ndarray) -> Fits:
    """The same from a trained head's logits. Without a source, the contrast is not known."""
    if len(target) < _MIN_IMAGES:
        return Fits(np.ones(len(target)), np.zeros(len(target), bool), 0.0, 1.0)
    rows = target @ shared_directions(target[:0], target, _WIDTH)
    return _fits_of(logits - logits.mean(axis=1, keepdims=True), rows, target)._replace(contrast=1)


def _fits_of(scores: np.ndarray, rows: np.ndarray, target: np.ndarray) -> Fits:
    neighbours = nearest_neighbours(rows, min(_NEIGHBOURS, len(rows) // _MIN_IMAGES))
    second, best = _best_two(scores)[neighbours].mean(axis=1).T
    split = _split(best)
    null, full = second[best >= split].mean(), best[best >= split].mean()
    span = max(full - null, 1e-9)
    directions = unit(target - target.mean(axis=0))
    nearness = sum(np.sum(directions * directions[each], axis=1) for each in neighbours.T)
    is_tight = np.asarray(nearness >= np.median(nearness))
    return Fits((best - null) / span, is_tight, float((split - null) / span), float(span))


def detector(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, classes: np.ndarray
) -> Detector:
    """What judges one image at a time as `classes` does the target's: -1 there is unknown."""
    one_hot = np.eye(max(labels.max(), classes.max()) + 1, dtype=np.float32)
    is_known, origin = classes >= 0, (source.mean(axis=0) + target.mean(axis=0)) / 2
    rows = unit(target - origin)
    # The source's mean counts as one image, so that an absent class keeps a place.
    known = unit(one_hot[labels].T @ unit(source - origin))
    known = unit(known + one_hot[classes[is_known]].T @ rows[is_known])
    known, floor = known[known.any(axis=1) | ~known.any()], -1.0
    if is_known.any() and len(known) > 1:
        second, best = _best_two(rows[is_known] @ known.T).T
        unfit = second.mean() + _FLOOR_FIT * (best.mean() - second.mean())
        floor = float(min(unfit, np.quantile(best, _FLOOR_SHARE) - 0.01))
    others = rows[~is_known]
    count = min(-(-len(others) // _IMAGES_A_GROUP), _MAX_GROUPS)
    centres = unit(groups(others, count)[1]) if count else others
    if count and is_known.any():
        # A loose group's centre would draw in known images too. Shorter, it takes only its share.
        odds = np.maximum((rows @ known.T).max(axis=1), 0) / (rows @ centres.T).max(axis=1).clip(
            1e-6
        )
        last, following = np.sort(odds)[len(others) - 1 : len(others) + 1]
        centres = centres * np.clip((last + following) / 2, _SHORTEST_CENTRE, 1)
    return Detector(origin, known.T, centres.T, floor)


def _best_two(scores: np.ndarray) -> np.ndarray:
    return np.partition(scores, -2, axis=1)[:, -2:]


def _lead(scores: np.ndarray) -> float:
    return max(float(np.diff(_best_two(scores)).mean()), 1e-9)


def _split(values: np.ndarray) -> float:
    """Otsu's threshold: half way between the means of the two groups that differ most."""
    sums, counts = np.cumsum(np.sort(values), dtype=float), np.arange(1, len(values))
    low, high = sums[:-1] / counts, (sums[-1] - sums[:-1]) / counts[::-1]
    best = np.argmax(counts * counts[::-1] * (high - low) ** 2)
    return min(float(low[best] + high[best]) / 2, float(values.max()))
