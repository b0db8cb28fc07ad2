"""Open-set recognition: which target images show none of the known classes.

A threshold from the source does not carry over to another domain. But the target has a yardstick
of its own: an unknown thing scores for its best class as a known thing does for its second best.
An image's *typicality* is 0 there, and 1 for the images that are plainly of a class.
"""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from keras_uda.adapters import Features, Posterior
from keras_uda.adapters.neighbours import nearest_neighbours, unit
from keras_uda.adapters.statistics import MIN_IMAGES_A_MEAN
from keras_uda.common.roles import OF_NO_CLASS, UNLABELLED
from keras_uda.evaluation.reliability.drift import ReferenceDistribution

# An image is like a blank frame above this cosine to it.
_BLANK_COSINE = 0.8
# The difference of cosines that multiplies the odds of an unknown thing by e.
_COSINES = 0.05
# An image of higher log odds is not unknown, but too unusual to be sure of.
UNUSUAL_FROM = -1.0
_NEIGHBOURHOODS_A_CLASS = 3


class Detector(NamedTuple):
    """Judges one image at a time. A model stores it.

    An image is unknown if its cosine to the nearest of `known` is below `floor`, or below its
    product with the nearest of `unknown`; if it is like one of `blanks`; or if it lies far from
    the images that the model was adapted to (Lee et al., 2018).

    Attributes:
        origin: `(d,)`, from where images and centroids are seen.
        known, unknown, blanks: `(d, any)`.
        novelties: `(2,)`: above which an image is unusual, and unknown.
    """

    origin: np.ndarray
    known: np.ndarray
    unknown: np.ndarray
    floor: float
    blanks: np.ndarray | None = None
    novelties: np.ndarray | None = None

    def log_odds(self, rows: Any, usual: ReferenceDistribution | None, xp: Any = np) -> Any:
        """That each row, of length 1, is unknown. `xp` is NumPy, or the `ops` of Keras."""
        offsets = rows - xp.array(self.origin)
        lengths = xp.sqrt(xp.maximum(xp.sum(offsets * offsets, axis=1), 1e-24))

        def nearest(centroids: np.ndarray) -> Any:
            return xp.max(xp.matmul(offsets, xp.array(centroids)), axis=1) / lengths

        unknown = xp.maximum(nearest(self.unknown), self.floor) if self.unknown.size else self.floor
        odds = (unknown - nearest(self.known)) / _COSINES
        if self.blanks is not None:
            odds = xp.maximum(odds, (nearest(self.blanks) - _BLANK_COSINE) / _COSINES)
        if usual is not None and self.novelties is not None:
            unusual, unknown = np.log(self.novelties).tolist()
            beyond = (xp.log(usual.distances(rows, xp)[1]) - unknown) / max(unknown - unusual, 0.05)
            odds = xp.maximum(odds, -UNUSUAL_FROM * beyond)
        return odds

    def marks(self, rows: np.ndarray, usual: ReferenceDistribution | None = None) -> np.ndarray:
        return np.asarray(self.log_odds(rows, usual) > 0)


@dataclasses.dataclass(frozen=True)
class OpenSet:
    """
    Attributes:
        neighbours: an image's scores are averaged over at most so many, and as many make a group.
        max_typicality: `auto` marks the less typical of the target's two kinds if its mean is below
            this, and else the single images below half of it.
        min_margin: below this lead of the typical images' best score, typicality says little.
        min_names_lead: below half of that margin, nothing is known if the best name also leads by
            less than this share of its lead on the source.
        min_names_skill: from which on names are trusted so far.
        label_noise: of an answer that says whether an image is of a known class.
        floor_typicality: a later image below this is unknown, unless known images were too.
        novel_shares: of the images like the target's, these shares are unusual and unknown.
    """

    neighbours: int = 10
    max_typicality: float = 0.3
    min_margin: float = 0.35
    min_names_lead: float = 0.5
    min_names_skill: float = 0.7
    label_noise: float = 0.1
    floor_typicality: float = 0.3
    novel_shares: tuple[float, float] = (0.1, 0.015)

    def screen(self, posterior: Posterior, mode: str) -> np.ndarray:
        """Whether each target image is unknown. `mode` is `auto`, `yes` or `no`."""
        features, labels = posterior.features, posterior.features.labels
        is_unknown = np.zeros(len(labels), bool)
        if mode != "no" and len(labels) >= self.neighbours and posterior.has_classes:
            is_unknown = self._corrected(self._suspects(posterior, mode == "yes"), features)
        return np.where(labels == UNLABELLED, is_unknown, labels == OF_NO_CLASS)

    def _suspects(self, posterior: Posterior, are_expected: bool) -> np.ndarray:
        features = posterior.features
        # A neighbourhood must lie well within a class, or known and unknown things blur together.
        neighbourhoods = max(self.neighbours, _NEIGHBOURHOODS_A_CLASS * features.num_classes)
        count = min(self.neighbours, len(features.target) // neighbourhoods)
        near = features.cached(
            ("neighbours", count), lambda: nearest_neighbours(features.target, count)
        )
        # Without its mean score, a target's large class would look like no class at all.
        second, best = _best_two(posterior.scores + posterior.drift)[near].mean(axis=1).T
        is_low = best < _otsu_threshold(best)
        null = second[~is_low].mean()
        margin = max(best[~is_low].mean() - null, 1e-9)
        # Some classes score lower than others, but still lead their own second best.
        typicality = (best - np.minimum(null, second)) / margin

        if margin < self.min_margin / 2 and self._no_name_fits(features):
            return np.ones_like(is_low)
        if are_expected or not is_low.any():
            return np.asarray(is_low)
        if margin < self.min_margin:
            return np.zeros_like(is_low)
        if typicality[is_low].mean() < self.max_typicality:
            return np.asarray(is_low)
        return np.asarray(typicality < self.max_typicality / 2)

    def _no_name_fits(self, features: Features) -> bool:
        names, source = features.zero_shot, features.source
        if names is None or source is None or names.skill < self.min_names_skill:
            return False
        origin = source.mean(axis=0) @ names.kernel
        scores = (rows @ names.kernel - origin for rows in (source, features.target))
        at_home, here = (np.mean(each.max(axis=1) - each.mean(axis=1)) for each in scores)
        return bool(here < self.min_names_lead * at_home)

    def _corrected(self, is_unknown: np.ndarray, features: Features) -> np.ndarray:
        """The suspicions are the prior mean of a Gaussian process, which the given labels move."""
        rows = np.flatnonzero(features.labels != UNLABELLED)
        residuals = (features.labels[rows] == OF_NO_CLASS) - is_unknown[rows].astype(float)
        covariance = features.gram[:, rows] + 1
        noise = self.label_noise * np.eye(len(rows))
        moved = covariance @ linalg.solve(covariance[rows] + noise, residuals, assume_a="pos")
        return np.asarray(is_unknown + moved > 0.5)

    def detector(
        self, features: Features, predicted: np.ndarray, rng: np.random.Generator
    ) -> Detector:
        """The nearest-centroid rule that reproduces `features.is_unknown` for single images."""
        one_hot = np.eye(features.num_classes, dtype=np.float32)
        is_known = features.is_known
        origin = features.target_mean
        known = np.zeros((features.num_classes, len(origin)), np.float32)
        if (statistics := features.source_statistics or features.head_statistics) is not None:
            origin = (origin + statistics.balanced_mean) / 2
            # The source's mean counts as one image, so that an absent class keeps a place.
            present = np.flatnonzero(statistics.counts)
            known[present] = unit(statistics.means[present] - origin)
        rows = unit(features.target - origin)
        known = unit(known + one_hot[predicted[is_known]].T @ rows[is_known])
        counts = np.bincount(predicted[is_known], minlength=len(known)).astype(float)
        if statistics is not None:
            counts[present] += statistics.counts[present]
        # A model stores these, and one image's centroid would be its features.
        for label in np.flatnonzero((counts > 0) & (counts < MIN_IMAGES_A_MEAN)):
            nearest = rows[np.argsort(-rows @ known[label])[:MIN_IMAGES_A_MEAN]]
            known[label] += nearest.mean(axis=0)
        known = unit(known)
        known, floor = known[known.any(axis=1) | ~known.any()], -1.0
        if is_known.any() and len(known) > 1:
            second, best = _best_two(rows[is_known] @ known.T).T
            atypical = second.mean() + self.floor_typicality * (best.mean() - second.mean())
            floor = float(min(atypical, np.quantile(best, _LOWEST) - _FLOOR_GAP))
        count = min(-(-np.sum(~is_known) // self.neighbours), _MAX_GROUPS)
        unknown = unit(k_means(rows[~is_known], count, rng)[1]) if count else rows[:0]
        if count and is_known.any():
            # A loose group's centroid would draw in known images too. Shortened, it takes as many
            # images as the group has.
            odds = np.maximum(rows @ known.T, 0).max(axis=1) / (rows @ unknown.T).max(1).clip(1e-6)
            edge = np.sort(odds)[np.sum(~is_known) - 1 :][:2].mean()
            unknown = unknown * np.clip(edge, _SHORTEST_CENTROID, 1)
        origin, known, unknown = (each.astype(np.float32) for each in (origin, known, unknown))
        return Detector(origin, known.T, unknown.T, floor)

    def with_novelty(
        self, detector: Detector, features: Features, novelties: np.ndarray, blanks: np.ndarray
    ) -> Detector:
        """The detector that also marks what is unlike the target, and blank frames.

        Args:
            novelties: of the target's images, each held out. A small target has none.
            blanks: `(any, d)`: the features of blank frames. Those that have a class stay known.
        """
        labelled = [features.target[features.labels >= 0]]
        labelled += [] if features.source is None else [features.source]
        blanks = unit(blanks - detector.origin)
        cosines = np.concatenate([unit(rows - detector.origin) @ blanks.T for rows in labelled])
        blanks = blanks[cosines.max(axis=0, initial=-1) < _BLANK_COSINE]
        levels = 1 - np.array(self.novel_shares)
        return detector._replace(
            blanks=blanks.T if len(blanks) else None,
            # By this method, a new image exceeds a quantile as often as its level says.
            novelties=np.quantile(novelties, levels, method="weibull") if len(novelties) else None,
        )


# The floor stays a little below all but this share of the known images.
_LOWEST, _FLOOR_GAP = 0.002, 0.01
_MAX_GROUPS, _SHORTEST_CENTROID = 32, 0.6


def k_means(
    rows: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and the groups' centroids."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Equal rows give fewer groups, rightly.
        found = KMeans(count, n_init=1, random_state=rng.integers(2**31)).fit(rows)
    return found.labels_, found.cluster_centers_


def _best_two(scores: np.ndarray) -> np.ndarray:
    return np.partition(scores, -2, axis=1)[:, -2:]


def _otsu_threshold(values: np.ndarray) -> float:
    """Half way between the means of the two groups that differ most (Otsu, 1979)."""
    sums, counts = np.cumsum(np.sort(values), dtype=float), np.arange(1, len(values))
    low, high = sums[:-1] / counts, (sums[-1] - sums[:-1]) / counts[::-1]
    best = np.argmax(counts * counts[::-1] * (high - low) ** 2)
    return min(float(low[best] + high[best]) / 2, float(values.max()))
