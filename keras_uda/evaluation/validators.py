"""Scores that need no target labels. For each, higher is better."""

import warnings
from typing import NamedTuple

import numpy as np

from keras_uda.errors import check_choice
from keras_uda.evaluation.probes import domain_error

# So many rows of each domain are scored.
MAX_TARGET_ROWS, MAX_SOURCE_ROWS = 3000, 1000
_CLUSTERINGS = 3
_CLUSTERED_WIDTH = 64


class Outputs(NamedTuple):
    """What a model makes of some rows: after the backbone, after the neck, and at the end."""

    backbone_features: np.ndarray
    features: np.ndarray
    probabilities: np.ndarray


def cluster_agreement(
    features: np.ndarray, probabilities: np.ndarray, measure: str = "ami"
) -> float:
    """How well the predicted classes match k-means clusters of the target's features.

    Args:
        features: `(n, width)`, best the backbone's: a head's own features agree with it anyway.
        probabilities: `(n, classes)`.
        measure: `ami` (adjusted mutual information) or `v_measure`.

    >>> features = np.eye(2)[np.arange(20) % 2]
    >>> round(cluster_agreement(features, probabilities=features), 3)
    1.0
    """
    check_choice("measure", measure, ("ami", "v_measure"))
    return agreement(clusterings(features, probabilities.shape[1]), probabilities)[measure]


def clusterings(features: np.ndarray, classes: int) -> list[np.ndarray]:
    """Several k-means clusterings by direction. One alone depends too much on its start."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    rows = normalize(np.asarray(features, np.float32) - np.mean(features, axis=0))
    directions, lengths, _ = randomized_svd(rows, _CLUSTERED_WIDTH, random_state=0)
    rows = normalize(directions * lengths)
    with warnings.catch_warnings(action="ignore"):  # Equal rows give fewer clusters, rightly.
        return [
            KMeans(min(classes, len(rows)), n_init=1, random_state=seed).fit_predict(rows)
            for seed in range(_CLUSTERINGS)
        ]


def agreement(clusters: list[np.ndarray], probabilities: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import adjusted_mutual_info_score, v_measure_score

    predicted = probabilities.argmax(axis=1)
    measures = {"ami": adjusted_mutual_info_score, "v_measure": v_measure_score}
    with warnings.catch_warnings(action="ignore"):  # Few rows a class look like regression to it.
        return {
            name: float(np.mean([measure(each, predicted) for each in clusters]))
            for name, measure in measures.items()
        }


def information_maximisation(probabilities: np.ndarray) -> float:
    """The mean prediction's entropy minus the mean entropy, in nats: sure rows, varied classes.

    Args:
        probabilities: `(n, classes)`.

    >>> round(information_maximisation(np.eye(2)), 3)
    0.693
    """
    from scipy.stats import entropy

    return float(entropy(probabilities.mean(axis=0)) - entropy(probabilities, axis=1).mean())


def source_and_domain_score(
    source_accuracy: float, source: np.ndarray, target: np.ndarray
) -> float:
    """The JCL paper's protocol: a low source error, and a high error of a domain classifier.

    The paper does not say how it joins them. This is minus the bound of Ben-David et al. (2010)
    without its constant: `-(source error + 1 - 2 * domain error)`.

    Args:
        source_accuracy: on held-out source rows, from 0 to 1.
        source, target: the domains' features, `(n, width)` and `(m, width)`.

    >>> source = np.random.default_rng(0).normal(size=(40, 2))
    >>> source_and_domain_score(1.0, source, source + 100)
    -1.0
    """
    return source_accuracy - 2 + 2 * domain_error(source, target)


class Validators:
    """Computes every validator at once. A frozen backbone's features are clustered only once."""

    def __init__(self) -> None:
        self.clustered = np.empty(0)
        self.clusters: list[np.ndarray] = []

    def __call__(
        self, target: Outputs, source_features: np.ndarray, source_accuracy: float | None
    ) -> dict[str, float]:
        if not np.array_equal(self.clustered, target.backbone_features):
            self.clustered = target.backbone_features
            self.clusters = clusterings(self.clustered, target.probabilities.shape[1])
        scores = agreement(self.clusters, target.probabilities)
        scores["information"] = information_maximisation(target.probabilities)
        if source_accuracy is not None:
            scores["source_accuracy"] = source_accuracy
            scores["source_and_domain"] = source_and_domain_score(
                source_accuracy, source_features, target.features
            )
        return scores
