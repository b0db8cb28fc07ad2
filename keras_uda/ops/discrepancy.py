"""Distances between the features of two domains."""

from keras import ops

from keras_uda.ops.kernels import GaussianKernel
from keras_uda.ops.tensors import Tensor, as_float, as_matrix

BANDWIDTH_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """The squared maximum mean discrepancy, over several kernels (Long et al., 2015).

        mean k(s, s') + mean k(t, t') - 2 mean k(s, t)

    `k` is the sum of five Gaussian kernels, whose bandwidths run from a quarter to four times the
    mean squared distance between all rows.

    Args:
        source: `(n, width)`.
        target: `(m, width)`.

    >>> round(float(mmd([[0.0], [1.0]], [[1.0], [0.0]])), 5)
    0.0
    """
    source, target = as_matrix("source", source), as_matrix("target", target)
    kernel = GaussianKernel(ops.concatenate([source, target]))
    matrix = multi_kernel(kernel.distances() / kernel.bandwidth)
    signs = signs_of(source, target)
    return ops.sum(signs[:, None] * matrix * signs)


def multi_kernel(distances: Tensor) -> Tensor:
    """The sum of the five kernels, from squared distances in units of the middle bandwidth."""
    return sum(ops.exp(-distances / factor) for factor in BANDWIDTH_FACTORS)


def signs_of(source: Tensor, target: Tensor) -> Tensor:
    """`1 / n` for each source row, and then `-1 / m` for each target row."""
    ones = [ops.ones_like(rows[:, 0]) for rows in (source, target)]
    return ops.concatenate([ones[0] / ops.sum(ones[0]), -ones[1] / ops.sum(ones[1])])


def coral(source: Tensor, target: Tensor) -> Tensor:
    """`|C_source - C_target|^2 / (4 width^2)`, of the covariances (Sun and Saenko, 2016).

    Args:
        source, target: `(n, width)` and `(m, width)`.

    >>> float(coral([[-1.0], [1.0]], [[5.0], [5.0]]))
    1.0
    """
    source, target = as_matrix("source", source), as_matrix("target", target)
    return ops.mean(ops.square(_covariance(source) - _covariance(target))) / 4


def _covariance(rows: Tensor) -> Tensor:
    centred = rows - ops.mean(rows, axis=0)
    return ops.matmul(ops.transpose(centred), centred) / (as_float(ops.shape(rows)[0]) - 1)
