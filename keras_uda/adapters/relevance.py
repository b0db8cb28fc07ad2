"""Weigh the parts of the features by the evidence of some labels.

Each part is a linear kernel of a Gaussian process. Their weights are those of the largest marginal
likelihood under a log-normal prior: automatic relevance determination (MacKay, 1992).
"""

import numpy as np
from scipy import linalg, optimize

from keras_uda.adapters.patches import PARTS

# Before any evidence: the whole image's features, and then each of `PARTS`.
PRIOR_WEIGHTS = np.array([0.35, 0.05, 0.35, 0.1, 0.15])
# Of their logarithms under the prior, and then of the noise's.
_DEVIATIONS = np.array([1.5, 1.5, 1.5, 1.5, 1.5, 1.0])
# The cost is cubic in the labels, and more of them move the weights little.
MAX_LABELS = 150


def by_column(weights: np.ndarray, width: int) -> np.ndarray:
    """For each of `width` pooled features of the patches, its part's weight."""
    columns = np.empty(width, np.float32)
    for part, weight in zip(PARTS, weights[1:], strict=True):
        columns[part] = weight
    return columns


def weigh(
    gram: np.ndarray, pooled: np.ndarray, targets: np.ndarray, noise: float = 0.1
) -> tuple[np.ndarray, float]:
    """The parts' weights, which sum to 1, and the variance of the noise beside them.

    Args:
        gram, pooled: of `m` images, the whole features' kernel and the patches' pooled features.
        targets: `(m, k)`, to regress. Each row sums to 0.
        noise: its median under the prior.
    """
    count, freedom = len(targets), targets.shape[1] - 1
    kernels = np.array([gram, *(pooled[:, p] @ pooled[:, p].T for p in PARTS), np.eye(count)])
    start, deviations = np.log(np.r_[PRIOR_WEIGHTS, noise]), _DEVIATIONS
    # Centred one-hot labels then have variance 1 in each direction in which they can vary.
    targets = targets * np.sqrt(freedom + 1)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        factor = linalg.cho_factor(np.tensordot(np.exp(logs), kernels, 1) + 1)
        precision, away = linalg.cho_solve(factor, np.eye(count)), (logs - start) / deviations
        solved = precision @ targets
        value = np.sum(solved * targets) + 2 * freedom * np.log(factor[0].diagonal()).sum()
        slopes = np.exp(logs) * np.tensordot(kernels, freedom * precision - solved @ solved.T, 2)
        return (value + away @ away) / 2, slopes / 2 + away / deviations

    bounds = np.column_stack([start - 4 * deviations, start + 4 * deviations])
    found = np.exp(optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-4).x)
    return found[:-1] / found[:-1].sum(), float(found[-1] / found[:-1].sum())
