"""Which clusters give the pseudo-labels, at each point of a run."""

import dataclasses

import numpy as np
from scipy.special import softmax

from keras_uda.adapters import Features, Posterior
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import nearest_neighbours, unit
from keras_uda.adapters.prior import PriorBuilder
from keras_uda.data.sampling import target_sample
from keras_uda.settings.base import ClusteringSettings
from keras_uda.training.pseudo_labels import clustering
from keras_uda.training.pseudo_labels.clustering import Clusters, certain_labels, with_given
from keras_uda.training.pseudo_labels.mixture import anchored_mixture, is_dense, propagated

# A network's last layer alone needs a firmer prior than the several depths that `adapt` reads.
_PRIOR = PriorBuilder(ridge=3.0, invariance=1000.0)


def default_adapter(estimates_shares: bool) -> GaussianProcessAdapter:
    """Without `estimates_shares`, it takes the target's classes to be equally common."""
    adapter = GaussianProcessAdapter()
    return adapter if estimates_shares else dataclasses.replace(adapter, even_odds=np.inf)


class LabelRule:
    """From rows that hold a backbone's features and then the head's `width`, to pseudo-labels.

    On a pretrained backbone that is frozen, the default method's regression names the classes. It
    tells a shift from unequal class shares, which k-means cannot. `anchored_mixture` then refines
    its labels. Any other backbone's labels come from the head's clusters.

    Args:
        changes: how augmentation moves the backbone's features; see `Features`.
    """

    def __init__(
        self,
        settings: ClusteringSettings,
        source_labels: np.ndarray,
        width: int,
        is_frozen: bool,
        given_labels: np.ndarray | None = None,
        changes: np.ndarray | None = None,
    ) -> None:
        self.is_frozen, self.given_labels, self.changes = is_frozen, given_labels, changes
        self.settings, self.source_labels, self.width = settings, source_labels, width
        self.seed = settings.seed or 0
        self.neighbours: np.ndarray | None = None
        self.solved: Clusters | None = None

    def __call__(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        if not self._uses_backbone(progress):
            return with_given(self._clustered(source, target, progress), self.given_labels)
        if self.solved is None or not self.is_frozen:
            self.solved = self._solve(source[:, : -self.width], target[:, : -self.width])
        return self.solved_labels(progress)

    def is_fixed(self, progress: float) -> bool:
        """Whether, after one call, `solved_labels` gives the same as another would."""
        return self.is_frozen and self._uses_backbone(progress)

    def solved_labels(self, progress: float) -> np.ndarray:
        assert self.solved is not None
        return with_given(certain_labels(self.solved, self._share(progress)), self.given_labels)

    def _uses_backbone(self, progress: float) -> bool:
        settings = self.settings
        # K-means would not hear the given labels.
        is_taught = self.given_labels is not None and settings.estimate_shares
        is_due = self.is_frozen and progress < settings.backbone_labels
        return bool(settings.pretrained) and (is_taught or is_due)

    def _share(self, progress: float) -> float:
        first, last = self.settings.certain_share, self.settings.final_share
        return first + (last - first) * progress

    def _clustered(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        settings, width, is_frozen = self.settings, self.width, self.is_frozen
        # Neighbours come from the backbone, which has had less time to learn a wrong label.
        if settings.neighbours and (self.neighbours is None or not is_frozen):
            self.neighbours = nearest_neighbours(target[:, :-width], settings.neighbours, self.seed)
        clusters = clustering.find_clusters(
            source[:, -width:], self.source_labels, target[:, -width:], self.neighbours
        )
        may_hop = not settings.pretrained and is_dense(len(target), self.source_labels)
        if settings.hops and may_hop and self.neighbours is not None:
            clusters = propagated(target[:, :-width], clusters, self.neighbours, settings.hops)
        return certain_labels(clusters, self._share(progress), settings.certain_distance)

    def _solve(self, source: np.ndarray, target: np.ndarray) -> Clusters:
        settings, labels, given = self.settings, self.source_labels, self.given_labels
        adapter = dataclasses.replace(default_adapter(settings.estimate_shares), prior=_PRIOR)
        # The mixture takes the place of self-training, but it would not hear given labels.
        if given is None:
            adapter = dataclasses.replace(adapter, rounds=0)
        probabilities, posterior = solved_probabilities(
            adapter, target, given, self.seed, source=(source, labels), changes=self.changes
        )
        # Without a shift the source's own labels are better evidence than any cluster.
        if given is None and posterior.shift:
            probabilities = anchored_mixture(
                unit(source),
                labels,
                unit(target),
                probabilities,
                self.changes,
                settings.neighbours,
                self.seed,
                posterior.evenness,
            )
        distances = np.zeros(len(target))
        return Clusters(probabilities.argmax(axis=1), probabilities.max(axis=1), distances)


def solved_probabilities(
    adapter: GaussianProcessAdapter,
    target: np.ndarray,
    given_labels: np.ndarray | None,
    seed: int,
    source: tuple[np.ndarray, np.ndarray] | None = None,
    head_logits: np.ndarray | None = None,
    changes: np.ndarray | None = None,
) -> tuple[np.ndarray, Posterior]:
    """Fit an adapter to a labelled source or a head. Returns the probabilities and the fit."""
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
        features = Features(target[rows], count, given, unit(source[0]), source[1], changes)
    posterior = adapter.fit(features, rng)
    return softmax(posterior.head(target, head_logits).astype(float), axis=1), posterior
