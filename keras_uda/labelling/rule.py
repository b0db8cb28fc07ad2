"""Which clusters give the pseudo-labels, at each point of a run."""

from typing import Literal

import numpy as np

from keras_uda.data.sampling import is_skewed
from keras_uda.labelling import prototypes
from keras_uda.labelling.propagation import LEAST_ROWS_A_CLASS, propagated
from keras_uda.labelling.pseudo_labels import (
    Clusters,
    agreement,
    certain_labels,
    find_clusters,
    nearest_neighbours,
    unit,
)
from keras_uda.labelling.votes import softmax
from keras_uda.labelling.whitening import whitened
from keras_uda.roles import UNLABELLED
from keras_uda.settings.base import ClusteringSettings

# Where a class is several kinds of thing, the backbone's clusters follow the kinds and the head's
# the classes. The head's are then right, and up to 0.88 the two may still agree.
_LEAST_AGREEMENT = 0.9


class LabelRule:
    """From rows that hold a backbone's features and then the head's `width`, to pseudo-labels."""

    def __init__(
        self, settings: ClusteringSettings, source_labels: np.ndarray, width: int, is_frozen: bool
    ) -> None:
        self.is_frozen = is_frozen
        self.settings, self.source_labels, self.width = settings, source_labels, width
        self.estimates_shares = settings.estimate_shares and bool(settings.pretrained)
        self.neighbours: np.ndarray | None = None
        self.backbone_clusters: Clusters | None = None
        self.skewed_clusters: Clusters | Literal[False] | None = False

    def __call__(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        settings, width, is_frozen = self.settings, self.width, self.is_frozen
        share = settings.certain_share + (settings.final_share - settings.certain_share) * progress
        if self.estimates_shares:
            if self.skewed_clusters is False or not is_frozen:
                self.skewed_clusters = self._if_skewed(source[:, :-width], target[:, :-width])
            if self.skewed_clusters:
                return certain_labels(self.skewed_clusters, share)
        # Neighbours come from the backbone, which has had less time to learn a wrong label.
        if settings.neighbours and (self.neighbours is None or not is_frozen):
            self.neighbours = nearest_neighbours(target[:, :-width], settings.neighbours)
        clusters = self._clusters(source[:, -width:], target[:, -width:])
        if is_frozen and settings.pretrained and progress < settings.backbone_labels:
            self.backbone_clusters = self.backbone_clusters or self._clusters(
                *whitened(source[:, :-width], self.source_labels, target[:, :-width])
            )
            if agreement(self.backbone_clusters.classes, clusters.classes) >= _LEAST_AGREEMENT:
                clusters = self.backbone_clusters
        is_dense = len(target) >= LEAST_ROWS_A_CLASS * len(np.unique(self.source_labels))
        if settings.hops and is_dense and self.neighbours is not None and not settings.pretrained:
            clusters = propagated(target[:, :-width], clusters, self.neighbours, settings.hops)
        return certain_labels(clusters, share, settings.certain_distance)

    def _clusters(self, source: np.ndarray, target: np.ndarray) -> Clusters:
        return find_clusters(source, self.source_labels, target, self.neighbours)

    def _if_skewed(self, source: np.ndarray, target: np.ndarray) -> Clusters | None:
        """K-means would cut a large class up, and fill the absent classes with the pieces."""
        counts, target = np.bincount(self.source_labels), unit(target)
        solution = prototypes.solve(unit(source), self.source_labels, target, len(counts))
        nothing = np.zeros(len(target))
        if solution.follows == prototypes.NOTHING:
            return Clusters(np.full(len(target), UNLABELLED), nothing, nothing)
        if not is_skewed(solution.shares, counts) or solution.follows != prototypes.CLUSTERS:
            return None
        votes = softmax(target @ solution.kernel + solution.bias)
        return Clusters(votes.argmax(axis=1), votes.max(axis=1), nothing)
