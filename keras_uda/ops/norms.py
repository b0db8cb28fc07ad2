"""Losses on the size of a batch's features."""

from keras import ops

from keras_uda.ops.tensors import Tensor, as_float

# They raise a matrix to the power 4,096, which leaves its top eigenvalue alone.
_SQUARINGS = 12


def norm_step(features: Tensor) -> Tensor:
    """The mean of `(length - sg(length) - 1)^2` (Xu et al., 2019). It is always 1, and its gradient
    lengthens every row.
    """
    lengths = ops.sqrt(ops.maximum(ops.sum(ops.square(as_float(features)), axis=1), 1e-12))
    return ops.mean(ops.square(lengths - ops.stop_gradient(lengths) - 1))


def top_eigenvalue(features: Tensor) -> Tensor:
    """The square of the largest singular value (Chen et al., 2019).

    The backends' own decompositions fail on NaN, or have no gradient where two values are equal.
    """
    features = as_float(features)
    gram = ops.matmul(features, ops.transpose(features))
    projector = _of_trace_one(ops.stop_gradient(gram))
    for _ in range(_SQUARINGS):
        projector = _of_trace_one(ops.matmul(projector, projector))
    return ops.sum(projector * gram)


def _of_trace_one(matrix: Tensor) -> Tensor:
    return matrix / ops.maximum(ops.trace(matrix), 1e-30)
