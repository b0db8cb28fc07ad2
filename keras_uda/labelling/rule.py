"""Which clusters give the pseudo-labels, at each point of a run."""

import numpy as np

from keras_uda.labelling import prototypes
from keras_uda.labelling.propagation import is_dense, propagated
from keras_uda.labelling.pseudo_labels import (
    Clusters,
    agreement,
    certain_labels,
    find_clusters,
    nearest_neighbours,
    unit,
)
from keras_uda.labelling.teaching import mended
from keras_uda.labelling.votes import softmax
from keras_uda.labelling.whitening import whitened
from keras_uda.roles import UNLABELLED
from keras_uda.settings.base import ClusteringSettings

# Where a class is several kinds of thing, the backbone's clusters follow the kinds and the head's
# the classes. The head's are then right, and up to 0.88 the two may still agree.
_MIN_AGREEMENT = 0.9


class LabelRule:
    """From rows that hold a backbone's features and then the head's `width`, to pseudo-labels."""

    def __init__(
        self,
        settings: ClusteringSettings,
        source_labels: np.ndarray,
        width: int,
        is_frozen: bool,
        taught: np.ndarray | None = None,
    ) -> None:
        self.is_frozen, self.taught = is_frozen, taught
        self.settings, self.source_labels, self.width = settings, source_labels, width
        self.estimates_shares = settings.estimate_shares and bool(settings.pretrained)
        self.neighbours: np.ndarray | None = None
        self.backbone_clusters: Clusters | None = None
        self.solution: prototypes.Solution | None = None

    def __call__(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        labels = self._labels(source, target, progress)
        return labels if self.taught is None else np.where(self.taught >= 0, self.taught, labels)

    def _labels(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        settings, width, is_frozen = self.settings, self.width, self.is_frozen
        share = settings.certain_share + (settings.final_share - settings.certain_share) * progress
        if self.estimates_shares:
            rows = unit(target[:, :-width])
            if self.solution is None or not is_frozen:
                labelled = unit(source[:, :-width]), self.source_labels
                count = self.source_labels.max() + 1
                self.solution = prototypes.solve(*labelled, rows, count, taught=self.taught)
                if self.taught is not None:
                    self.solution = mended(self.solution, *labelled, rows, self.taught)
            # K-means would cut a large class up, and fill the absent classes with the pieces.
            if self.solution.is_narrow or self.solution.is_taught:
                return _solved_labels(self.solution, rows, share)
        # Neighbours come from the backbone, which has had less time to learn a wrong label.
        if settings.neighbours and (self.neighbours is None or not is_frozen):
            self.neighbours = nearest_neighbours(target[:, :-width], settings.neighbours)
        clusters = self._clusters(source[:, -width:], target[:, -width:])
        if is_frozen and settings.pretrained and progress < settings.backbone_labels:
            self.backbone_clusters = self.backbone_clusters or self._clusters(
                *whitened(source[:, :-width], self.source_labels, target[:, :-width])
            )
            if agreement(self.backbone_clusters.classes, clusters.classes) >= _MIN_AGREEMENT:
                clusters = self.backbone_clusters
        may_hop = not settings.pretrained and is_dense(len(target), self.source_labels)
        if settings.hops and may_hop and self.neighbours is not None:
            clusters = propagated(target[:, :-width], clusters, self.neighbours, settings.hops)
        return certain_labels(clusters, share, settings.certain_distance)

    def _clusters(self, source: np.ndarray, target: np.ndarray) -> Clusters:
        return find_clusters(source, self.source_labels, target, self.neighbours)


def _solved_labels(solution: prototypes.Solution, rows: np.ndarray, share: float) -> np.ndarray:
    if solution.follows == prototypes.NOTHING and not solution.is_taught:
        return np.full(len(rows), UNLABELLED)
    votes = softmax(rows @ solution.kernel + solution.bias)
    clusters = Clusters(votes.argmax(axis=1), votes.max(axis=1), np.zeros(len(rows)))
    return certain_labels(clusters, share)
