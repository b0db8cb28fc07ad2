"""Kernel measures of how much features depend on the domain (Zhai, Ren, Luo and Dai, 2024).

With `K` the Gaussian kernel matrix of the `n` rows of `A`, and `H = I - 1/n`:

    R(A) = G (G + n epsilon I)^-1,    G = H K H
"""

from keras import ops

from keras_uda.errors import check_exact_rows
from keras_uda.ops.kernels import GaussianKernel, identity_like
from keras_uda.ops.precision import matmul, whiten
from keras_uda.ops.tensors import Tensor, as_float, as_int, check_rows


def cond(
    features: Tensor, labels: Tensor, domains: Tensor, epsilon: float, rank: int | None = None
) -> Tensor:
    """The dependence of features `X` on the domain `Z`, given the class `Y`.

        trace(R([Z, Y]) S R([X, Y]) S),    S = I - R(Y)

    Args:
        features: `(n, width)`. The only argument that gets a gradient.
        labels: `(n, classes)`, one-hot or probabilities.
        domains: `(n,)` integers.
        epsilon: the ridge. At 1e-5 float32's rounding costs some percent; below 1e-6, everything.
        rank: approximate each kernel at this rank, in O(rank^2 n) and with no n-by-n matrix.
            Values at different ranks are not comparable.

    >>> labels, domains = [[1, 0], [0, 1], [1, 0], [0, 1]], [0, 0, 1, 1]
    >>> aligned = cond([[0.0], [1.0], [0.0], [1.0]], labels, domains, epsilon=0.01)
    >>> shifted = cond([[0.0], [1.0], [5.0], [6.0]], labels, domains, epsilon=0.01)
    >>> round(float(aligned), 2), float(shifted) > 1
    (0.0, True)
    """
    features, domains = as_float(features), as_int(domains)
    # A gradient through Y would let the classifier lower the loss by spoiling its predictions.
    labels = ops.stop_gradient(as_float(labels))
    check_rows(features=(features, 2), labels=(labels, 2), domains=(domains, 1))
    _check_settings(features, epsilon, rank)
    (features, labels), broken = _made_finite(features, labels)
    kernels = (
        GaussianKernel(ops.concatenate([features, labels], axis=1)),
        GaussianKernel(labels),
        GaussianKernel(labels, domains),
    )
    if rank is None:
        r_x, r_y, r_z = (_smoother(kernel, epsilon) for kernel in kernels)
        s = identity_like(r_y) - r_y
        return ops.sum(matmul(matmul(s, r_z), s) * r_x) + broken
    u_x, u_y, u_z = (_smoother_factor(kernel, epsilon, rank) for kernel in kernels)
    through_labels = matmul(_inner(u_z, u_y), _inner(u_y, u_x))
    return ops.sum(ops.square(_inner(u_z, u_x) - through_labels)) + broken


def nocco(features: Tensor, domains: Tensor, epsilon: float, rank: int | None = None) -> Tensor:
    """The dependence of features `X` on the domain `Z`: `trace(R(Z) R(X))`.

    For two domains the value lies between 0 and 1.

    Args:
        features, domains: `(n, width)`, and `(n,)` integers.
        epsilon, rank: as for `cond`.

    >>> round(float(nocco([[0.0], [0.0], [9.0], [9.0]], [0, 0, 1, 1], epsilon=1e-4)), 2)
    1.0
    """
    features, domains = as_float(features), as_int(domains)
    check_rows(features=(features, 2), domains=(domains, 1))
    _check_settings(features, epsilon, rank)
    (features,), broken = _made_finite(features)
    no_points = ops.zeros_like(as_float(domains))[:, None]
    kernels = GaussianKernel(features), GaussianKernel(no_points, domains)
    if rank is None:
        r_x, r_z = (_smoother(kernel, epsilon) for kernel in kernels)
        return ops.sum(r_z * r_x) + broken
    u_x, u_z = (_smoother_factor(kernel, epsilon, rank) for kernel in kernels)
    return ops.sum(ops.square(_inner(u_z, u_x))) + broken


def _made_finite(*tensors: Tensor) -> tuple[list[Tensor], Tensor]:
    """The tensors and 0, or zeros and NaN if any is not finite.

    Cholesky and its gradient raise on NaN on some backends. This way all return it.
    """
    size = ops.stop_gradient(sum(ops.sum(tensor * tensor) for tensor in tensors))
    return [ops.where(ops.isfinite(size), tensor, 0.0) for tensor in tensors], 0 * size


def _smoother(kernel: GaussianKernel, epsilon: float) -> Tensor:
    """`R`, as `I - ridge (G + ridge I)^-1`: this form keeps its gradient accurate in float32."""
    gram = kernel.rows()
    gram = gram - ops.mean(gram, axis=0)
    gram = gram - ops.mean(gram, axis=1, keepdims=True)
    identity = identity_like(gram)
    ridge = epsilon * as_float(ops.shape(gram)[0])
    inverse_root = whiten(gram + ridge * identity, identity)
    return identity - ridge * matmul(ops.transpose(inverse_root), inverse_root)


def _smoother_factor(kernel: GaussianKernel, epsilon: float, rank: int) -> Tensor:
    """`U` with `R = U' U`, by the Woodbury identity."""
    rows = kernel.points.shape[0]
    factor = kernel.factor(min(rank, rows) if isinstance(rows, int) else rank)
    factor = factor - ops.mean(factor, axis=1, keepdims=True)
    small_gram = _inner(factor, factor)
    ridge = epsilon * as_float(ops.shape(factor)[1])
    return whiten(small_gram + ridge * identity_like(small_gram), factor)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return matmul(left, ops.transpose(right))


def _check_settings(features: Tensor, epsilon: float, rank: int | None) -> None:
    check_exact_rows(features.shape[0], rank)
    if not epsilon > 0:
        raise ValueError(f"`epsilon` must be positive. Received: {epsilon}.")
    if rank is not None and rank < 1:
        raise ValueError(f"`rank` must be None or at least 1. Received: {rank}.")
