"""The entropic transport criterion of independence (Liu, Pal and Harchaoui, 2022)."""

from keras import ops

from keras_uda.ops.kernels import GaussianKernel
from keras_uda.ops.tensors import Tensor, as_float

_MAX_ITERATIONS, _TOLERANCE = 1000, 1e-4


def etic(source: Tensor, target: Tensor, smoothing: float) -> Tensor:
    """`OT(P, Q) - OT(P, P) / 2 - OT(Q, Q) / 2`, for as many source as target rows.

    `P` holds each row with its domain, and `Q` each row with both domains. The cost is the squared
    distance of the rows plus that of the domains, each divided by its mean.
    """
    kernel = GaussianKernel(as_float(ops.concatenate([source, target])))
    rows = kernel.distances() / ops.stop_gradient(kernel.bandwidth)
    ours, theirs = ops.zeros_like(rows[: source.shape[0], 0]), ops.ones_like(rows[:, 0])
    own = ops.concatenate([ours, ours + 1])
    both = ops.concatenate([0 * theirs, theirs])

    def transport(first: Tensor, second: Tensor) -> Tensor:
        copies = [domains.shape[0] // rows.shape[0] for domains in (first, second)]
        return _transport(ops.tile(rows, copies) + 2 * ops.abs(first[:, None] - second), smoothing)

    return transport(own, both) - (transport(own, own) + transport(both, both)) / 2


def _transport(costs: Tensor, smoothing: float) -> Tensor:
    """Between equal weights, by Sinkhorn's method. The best coupling is the cost's gradient, so
    none has to pass through the loop.
    """
    fixed = ops.stop_gradient(costs)
    scores = -fixed / smoothing

    def potential(others: Tensor, axis: int) -> Tensor:
        sums = ops.logsumexp(scores + ops.expand_dims(others, 1 - axis), axis=axis)
        return ops.log(float(scores.shape[axis])) - sums

    def improve(columns: Tensor, _change: Tensor) -> tuple[Tensor, Tensor]:
        improved = potential(potential(columns, 1), 0)
        return improved, ops.max(ops.abs(improved - columns))

    columns, _ = ops.while_loop(
        lambda _columns, change: change > _TOLERANCE,
        improve,
        (ops.zeros_like(scores[0]), ops.ones(())),
        maximum_iterations=_MAX_ITERATIONS,
    )
    columns = ops.stop_gradient(columns)
    rows = potential(columns, 1)
    coupling = ops.exp(scores + rows[:, None] + columns)
    return smoothing * (ops.mean(rows) + ops.mean(columns)) + ops.mean(coupling * (costs - fixed))
