"""The linear algebra that makes clusters round."""

import numpy as np

_MAX_FITTED_ROWS = 4096


def principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """`(d, at most count)`: those of centred rows, from a sample of them."""
    from sklearn.utils.extmath import randomized_svd

    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MAX_FITTED_ROWS]]
    return np.asarray(randomized_svd(rows, min(count, *rows.shape), n_iter=2, random_state=0)[2].T)


def within_covariance(rows: np.ndarray, soft_labels: np.ndarray, means: np.ndarray) -> np.ndarray:
    """`(d, d)`: that of the rows about the `means` of their classes."""
    return np.asarray((rows.T @ rows - (means.T * soft_labels.sum(axis=0)) @ means) / len(rows))


def whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The inverse square root, with a ridge in proportion to the mean variance."""
    variances, directions = np.linalg.eigh(covariance)
    variances = variances.clip(0)  # Rounding leaves negative ones where rows do not vary.
    return np.asarray(directions / np.sqrt(variances + ridge * variances.mean() + 1e-9))
