"""Which clusters give the pseudo-labels, at each point of a run."""

import numpy as np
from scipy.special import softmax

from keras_uda.adapters import Features
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import nearest_neighbours, unit
from keras_uda.data.sampling import MIN_CLASS_RATIO, effective_class_ratio, target_sample
from keras_uda.pseudo_labels.clustering import Clusters, certain_labels, find_clusters
from keras_uda.pseudo_labels.propagation import is_dense, propagated
from keras_uda.pseudo_labels.whitening import whitened
from keras_uda.settings.base import ClusteringSettings

# Where a class is several kinds of thing, the backbone's clusters follow the kinds and the head's
# the classes. The head's are then right, though Cohen's kappa of the two may be nearly this high.
_MIN_KAPPA = 0.9


class LabelRule:
    """From rows that hold a backbone's features and then the head's `width`, to pseudo-labels."""

    def __init__(
        self,
        settings: ClusteringSettings,
        source_labels: np.ndarray,
        width: int,
        is_frozen: bool,
        given_labels: np.ndarray | None = None,
    ) -> None:
        self.is_frozen, self.given_labels = is_frozen, given_labels
        self.settings, self.source_labels, self.width = settings, source_labels, width
        self.estimates_shares = settings.estimate_shares and bool(settings.pretrained)
        self.seed = settings.seed or 0
        self.neighbours: np.ndarray | None = None
        self.backbone_clusters: Clusters | None = None
        self.solved: Clusters | None = None

    def __call__(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        labels, given = self._labels(source, target, progress), self.given_labels
        return labels if given is None else np.where(given >= 0, given, labels)

    def _labels(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        from sklearn.metrics import cohen_kappa_score

        settings, width, is_frozen = self.settings, self.width, self.is_frozen
        share = settings.certain_share + (settings.final_share - settings.certain_share) * progress
        if self.estimates_shares:
            if self.solved is None or not is_frozen:
                self.solved = self._solve(source[:, :-width], target[:, :-width])
            counts = np.bincount(self.solved.classes), np.bincount(self.source_labels)
            # K-means would cut a large class up, and fill the absent classes with the pieces.
            if self.given_labels is not None or effective_class_ratio(*counts) < MIN_CLASS_RATIO:
                return certain_labels(self.solved, share)
        # Neighbours come from the backbone, which has had less time to learn a wrong label.
        if settings.neighbours and (self.neighbours is None or not is_frozen):
            self.neighbours = nearest_neighbours(target[:, :-width], settings.neighbours, self.seed)
        clusters = self._clusters(source[:, -width:], target[:, -width:])
        if is_frozen and settings.pretrained and progress < settings.backbone_labels:
            self.backbone_clusters = self.backbone_clusters or self._clusters(
                *whitened(source[:, :-width], self.source_labels, target[:, :-width])
            )
            first, second = self.backbone_clusters.classes, clusters.classes
            if np.array_equal(first, second) or cohen_kappa_score(first, second) >= _MIN_KAPPA:
                clusters = self.backbone_clusters
        may_hop = not settings.pretrained and is_dense(len(target), self.source_labels)
        if settings.hops and may_hop and self.neighbours is not None:
            clusters = propagated(target[:, :-width], clusters, self.neighbours, settings.hops)
        return certain_labels(clusters, share, settings.certain_distance)

    def _solve(self, source: np.ndarray, target: np.ndarray) -> Clusters:
        probabilities = solved_probabilities(
            GaussianProcessAdapter(),
            target,
            self.given_labels,
            self.seed,
            source=(source, self.source_labels),
        )
        return Clusters(
            probabilities.argmax(axis=1), probabilities.max(axis=1), np.zeros(len(target))
        )

    def _clusters(self, source: np.ndarray, target: np.ndarray) -> Clusters:
        return find_clusters(source, self.source_labels, target, self.neighbours)


def solved_probabilities(
    adapter: GaussianProcessAdapter,
    target: np.ndarray,
    given_labels: np.ndarray | None,
    seed: int,
    source: tuple[np.ndarray, np.ndarray] | None = None,
    head_logits: np.ndarray | None = None,
) -> np.ndarray:
    """What an adapter makes of all of a target's features, from a labelled source or a head."""
    rng, target = np.random.default_rng(seed), unit(target)
    rows = target_sample(rng.permutation(len(target)), given_labels)
    given = None if given_labels is None else given_labels[rows]
    if source is None:
        assert head_logits is not None
        features = Features(
            target[rows], head_logits.shape[1], given, head_logits=head_logits[rows]
        )
    else:
        count = 1 + max(source[1].max(), -1 if given is None else given.max())
        features = Features(target[rows], count, given, unit(source[0]), source[1])
    logits = adapter.fit(features, rng).head(target, head_logits)
    return np.asarray(softmax(logits.astype(float), axis=1))
