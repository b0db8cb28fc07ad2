"""The entropy of predictions."""

from keras import ops

from keras_uda.ops.tensors import Tensor, as_matrix


def entropy(probabilities: Tensor) -> Tensor:
    """The mean over rows of `-sum(p log p)`, in nats.

    Args:
        probabilities: `(n, classes)`, rows summing to 1. Zeros are safe.

    >>> round(float(entropy([[0.5, 0.5], [1.0, 0.0]])), 3)
    0.347
    """
    return ops.mean(row_entropies(as_matrix("probabilities", probabilities)))


def row_entropies(probabilities: Tensor) -> Tensor:
    return -ops.sum(probabilities * ops.log(ops.maximum(probabilities, 1e-12)), axis=1)


def imbalance(probabilities: Tensor) -> Tensor:
    """`-mean(log(share))` over the classes: least where all are predicted equally often."""
    return -ops.mean(ops.log(ops.mean(probabilities, axis=0) + 1e-6))
