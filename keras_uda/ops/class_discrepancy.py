"""Distances between two domains that take the classes into account."""

from keras import ops

from keras_uda.ops.discrepancy import BANDWIDTH_FACTORS, multi_kernel, signs_of
from keras_uda.ops.kernels import GaussianKernel, identity_like
from keras_uda.ops.tensors import Tensor, as_float

_PREDICTIONS_DEVIATION = 0.92
_MIN_BANDWIDTH = 1e-5


def joint_mmd(
    source: Tensor, source_predictions: Tensor, target: Tensor, target_predictions: Tensor
) -> Tensor:
    """`mmd` over features and predictions together (Long et al., 2017). It may fall below 0.

    The kernel is the mean of `mmd`'s five, times a Gaussian one on the predictions. So it is at
    most 1, as the paper's product of two Gaussian kernels is. No row meets itself.
    """
    features = GaussianKernel(ops.concatenate([source, target]))
    predictions = GaussianKernel(ops.concatenate([source_predictions, target_predictions]))
    matrix = multi_kernel(features.distances() / ops.stop_gradient(features.bandwidth))
    matrix *= ops.exp(-predictions.distances() / (2 * _PREDICTIONS_DEVIATION**2))
    matrix /= len(BANDWIDTH_FACTORS)
    signs = signs_of(source, target)
    pairs = signs[:, None] * signs * (1 - identity_like(matrix))
    # Within a domain there are n (n - 1) pairs, and not n^2.
    return ops.sum(matrix * ops.where(pairs > 0, pairs / (1 - ops.abs(signs)), pairs))


def local_mmd(source: Tensor, labels: Tensor, target: Tensor, predictions: Tensor) -> Tensor:
    """`mmd` within each class, the target's rows weighed by their predictions (Zhu et al., 2020).

    `labels` are one-hot. The mean is over the classes that are both a label and a best prediction,
    and is 0 without one.
    """
    kernel, predictions = GaussianKernel(ops.concatenate([source, target])), as_float(predictions)
    rows = as_float(ops.shape(kernel.lengths)[0])
    bandwidth = ops.stop_gradient(kernel.bandwidth) * rows / (rows - 1)
    matrix = multi_kernel(kernel.distances() / bandwidth)
    signs = ops.concatenate([_shares(labels), -ops.stop_gradient(_shares(predictions))])
    best = ops.one_hot(ops.argmax(predictions, axis=1), predictions.shape[1])
    is_shared = ops.max(as_float(labels), axis=0) * ops.max(best, axis=0)
    return _mean_where(ops.sum(signs * ops.matmul(matrix, signs), axis=0), is_shared)


def contrastive_discrepancy(
    source: Tensor, source_classes: Tensor, target: Tensor, target_classes: Tensor
) -> Tensor:
    """The mean `mmd` from each source class to the same target class, minus that to the others
    (Kang et al., 2019). Each pair of classes has its own bandwidth.

    The classes are one-hot, or all zeros for a row of none. Only those of both domains count.
    """
    count = source.shape[0]
    distances = GaussianKernel(ops.concatenate([source, target])).distances()
    blocks = distances[:count, :count], distances[count:, count:], distances[:count, count:]
    ours, theirs = as_float(source_classes), as_float(target_classes)
    sizes = ops.sum(ours, axis=0)[:, None] + ops.sum(theirs, axis=0)
    sums = (
        ops.sum(ours * ops.matmul(blocks[0], ours), axis=0)[:, None]
        + ops.sum(theirs * ops.matmul(blocks[1], theirs), axis=0)
        + 2 * _between(ours, blocks[2], theirs)
    )
    pairs = ops.maximum(sizes * (sizes - 1), 1.0)
    scales = 1 / ops.stop_gradient(ops.maximum(sums / pairs, _MIN_BANDWIDTH))
    across = multi_kernel(blocks[2] * _between(ops.transpose(ours), scales, ops.transpose(theirs)))
    discrepancies = (
        _within(blocks[0], ours, scales)
        + ops.transpose(_within(blocks[1], theirs, ops.transpose(scales)))
        - 2 * _between(_shares(ours), across, _shares(theirs))
    )
    is_shared = ops.max(ours, axis=0) * ops.max(theirs, axis=0)
    both, same = is_shared[:, None] * is_shared, identity_like(scales)
    return _mean_where(discrepancies, both * same) - _mean_where(discrepancies, both * (1 - same))


def _within(distances: Tensor, classes: Tensor, scales: Tensor) -> Tensor:
    """`[c, e]`: the mean kernel within class `c`, at the scale of the pair `(c, e)`."""
    shares = _shares(classes)
    kernels = multi_kernel(distances[:, :, None] * ops.matmul(classes, scales)[:, None])
    partners = ops.matmul(classes, ops.transpose(shares))
    return ops.matmul(ops.transpose(shares), ops.sum(partners[:, :, None] * kernels, axis=1))


def _between(left: Tensor, matrix: Tensor, right: Tensor) -> Tensor:
    return ops.matmul(ops.transpose(left), ops.matmul(matrix, right))


def _shares(columns: Tensor) -> Tensor:
    columns = as_float(columns)
    return columns / ops.maximum(ops.sum(columns, axis=0), 1e-12)


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return ops.sum(values * mask) / ops.maximum(ops.sum(mask), 1.0)
