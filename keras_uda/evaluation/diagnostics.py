"""How far apart two domains' features are, by the measures of the MCI and JCL papers."""

from collections.abc import Callable

import numpy as np

from keras_uda.evaluation.probes import balanced, domain_error, probe_errors

_EPSILON = 1e-2
_MAX_EXACT_ROWS, _RANK, _MAX_ROWS = 1024, 256, 50_000
_CLASS_SIZES = (4, 8, 16, 32, 64)


def domain_dependence(source: np.ndarray, target: np.ndarray) -> float:
    """NOCCO between the features and the domain: 0 where they are independent, and at most 1.

    It takes equally many rows of each domain, and above 1,024 of each it uses rank 256.
    Values for different numbers of rows are not comparable.

    Args:
        source, target: features, `(n, width)` and `(m, width)`.

    >>> source = np.random.default_rng(0).normal(size=(40, 2))
    >>> round(domain_dependence(source, source), 3), domain_dependence(source, source + 100) > 0.8
    (0.0, True)
    """
    from keras_uda.ops import nocco

    rows, domains = balanced(source, target, _MAX_ROWS)
    rank = _RANK if len(rows) > 2 * _MAX_EXACT_ROWS else None
    return float(nocco(rows, domains, _EPSILON, rank))


def a_distance(source: np.ndarray, target: np.ndarray) -> float:
    """`2 (1 - 2 error)` of a linear domain classifier: 0 for alike, 2 for fully separable.

    Args:
        source, target: features, `(n, width)` and `(m, width)`.

    >>> source = np.random.default_rng(0).normal(size=(40, 2))
    >>> a_distance(source, source + 100)
    2.0
    """
    return 2 * (1 - 2 * domain_error(source, target))


def per_class(
    measure: Callable[[np.ndarray, np.ndarray], float],
    source: np.ndarray,
    source_labels: np.ndarray,
    target: np.ndarray,
    target_labels: np.ndarray,
) -> dict[int, float]:
    """`domain_dependence` or `a_distance` within each class that has 4 rows in both domains.

    `target_labels` may be predicted ones. A class gives at most 64 rows a domain.

    Args:
        measure: one of those two functions.
        source, target: features, `(n, width)` and `(m, width)`.
        source_labels, target_labels: integers, `(n,)` and `(m,)`.

    >>> labels = np.arange(40) % 2
    >>> features = np.eye(2)[labels]
    >>> per_class(a_distance, features, labels, features + 9, labels)
    {0: 2.0, 1: 2.0}
    """
    values = {}
    for label in np.unique(source_labels).tolist():
        sides = source[source_labels == label], target[target_labels == label]
        # A few fixed sizes, since JAX compiles anew for each.
        if sizes := [size for size in _CLASS_SIZES if size <= min(map(len, sides))]:
            values[label] = measure(*np.split(balanced(*sides, sizes[-1])[0], 2))
    return values


def ideal_joint_error(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray, target_labels: np.ndarray
) -> float:
    """The source error plus the target error of one linear classifier, fitted on both.

    This needs true target labels. Rows labelled -1 are left out.

    Args:
        source, target: features, `(n, width)` and `(m, width)`.
        source_labels, target_labels: integers, `(n,)` and `(m,)`.

    >>> labels = np.arange(40) % 2
    >>> features = np.eye(2)[labels]
    >>> ideal_joint_error(features, labels, features, labels)
    0.0
    """
    known = target_labels >= 0
    wrong = probe_errors(
        np.concatenate([source, target[known]]),
        np.concatenate([source_labels, target_labels[known]]),
    )
    return float(wrong[: len(source)].mean() + wrong[len(source) :].mean())


def embed(features: np.ndarray) -> np.ndarray:
    """A t-SNE map of the rows, `(n, 2)`.

    Args:
        features: `(n, width)`.

    >>> embed(np.eye(5)).shape
    (5, 2)
    """
    from sklearn.manifold import TSNE

    if len(features) < 2:
        return np.zeros((len(features), 2))
    # Equal rows crash t-SNE's tree, so each is moved by a hair.
    random = np.random.default_rng(0)
    rows = features / (features.std() + 1e-12) + 1e-4 * random.normal(size=features.shape)
    start = "pca" if min(rows.shape) > 1 else "random"
    perplexity = min(30, (len(rows) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=500, init=start, random_state=0)
    return np.asarray(tsne.fit_transform(rows))
