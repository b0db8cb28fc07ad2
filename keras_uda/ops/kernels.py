"""The Gaussian kernel whose bandwidth is the mean squared distance, whole or in low rank."""

from keras import ops

from keras_uda.ops.precision import matmul, whiten
from keras_uda.ops.tensors import Tensor, as_float, as_matrix

# A pivot that explains less than this is lost in float32's rounding.
_SMALLEST_PIVOT = 1e-5


class GaussianKernel:
    """The kernel between rows of `[points, one_hot(groups)]`.

    The one-hot columns are never built, so the number of groups need not be known.
    """

    def __init__(self, points: Tensor, groups: Tensor | None = None) -> None:
        # Subtracting a row first makes a constant column exactly zero. The mean alone leaves
        # rounding noise, which the bandwidth would blow up to full size.
        points = points - ops.stop_gradient(points[:1])
        self.points = points - ops.mean(points, axis=0)
        self.groups = groups
        self.lengths = ops.sum(self.points * self.points, axis=1)
        mean_distance = 2 * ops.mean(self.lengths)
        if groups is not None:
            mean_distance = mean_distance + 2 * _share_of_unequal_pairs(groups)
        self.bandwidth = ops.where(mean_distance > 1e-18, mean_distance, 1.0)

    def rows(self, indices: Tensor | None = None) -> Tensor:
        """The rows of the kernel matrix at `indices`, or all of them."""
        return ops.exp(-self.distances(indices) / self.bandwidth)

    def distances(self, indices: Tensor | None = None) -> Tensor:
        """The squared distances from the rows at `indices`, or from all, to all rows."""

        def chosen(values: Tensor) -> Tensor:
            return values if indices is None else ops.take(values, indices, axis=0)

        products = matmul(chosen(self.points), ops.transpose(self.points))
        distances = ops.maximum(chosen(self.lengths)[:, None] + self.lengths - 2 * products, 0.0)
        if self.groups is not None:
            unequal = ops.not_equal(chosen(self.groups)[:, None], self.groups)
            distances = distances + 2 * as_float(unequal)
        return distances

    def factor(self, rank: int) -> Tensor:
        """`F`, of shape `(rank, n)`, such that `F' F` approximates the kernel matrix.

        This is the pivoted incomplete Cholesky factor. It is rebuilt from its pivots in one
        solve, so that the gradient need not pass through the loop that chose them.
        """
        pivots, used = self._pivots(rank)
        rows = self.rows(pivots) * used[:, None]
        corner = ops.take(rows, pivots, axis=1) * used + ops.diag(1 - used + _SMALLEST_PIVOT)
        return whiten(corner, rows)

    def _pivots(self, rank: int) -> tuple[Tensor, Tensor]:
        """The greedy pivots, and 1 for each that still had something to explain."""
        kernel = GaussianKernel(ops.stop_gradient(self.points), self.groups)

        # A kernel of hard labels or of domains is explained after one pivot for each.
        def has_more_to_explain(count: Tensor, residual: Tensor, *_: Tensor) -> Tensor:
            return ops.logical_and(count < rank, ops.max(residual) > 10 * _SMALLEST_PIVOT)

        def add_pivot(
            count: Tensor, residual: Tensor, factor: Tensor, pivots: Tensor
        ) -> tuple[Tensor, ...]:
            pivot = ops.reshape(ops.argmax(residual), (1,))
            explained = matmul(ops.transpose(ops.take(factor, pivot, axis=1)), factor)
            row = (kernel.rows(pivot) - explained) * ops.rsqrt(ops.max(residual))
            current = ops.equal(ops.arange(rank), count)
            return (
                count + 1,
                residual - row[0] * row[0],
                ops.where(current[:, None], row, factor),
                ops.where(current, pivot, pivots),
            )

        ones = ops.ones_like(kernel.lengths)
        start = ops.zeros((), "int32"), ones, ops.zeros((rank, 1)) * ones, ops.zeros(rank, "int32")
        count, _, _, pivots = ops.while_loop(has_more_to_explain, add_pivot, start)
        return ops.stop_gradient(pivots), ops.stop_gradient(as_float(ops.arange(rank) < count))


def gaussian_kernel(points: Tensor) -> Tensor:
    """`exp(-D / mean(D))`, where `D` holds the squared distances between all rows.

    Args:
        points: `(n, width)`.

    Returns:
        `(n, n)`. All ones if the rows are equal.

    >>> [round(float(value), 3) for value in gaussian_kernel([[0.0], [3.0]])[0]]
    [1.0, 0.135]
    """
    return GaussianKernel(as_matrix("points", points)).rows()


def identity_like(matrix: Tensor) -> Tensor:
    positions = ops.arange(ops.shape(matrix)[0])
    return as_float(ops.equal(positions[:, None], positions))


def _share_of_unequal_pairs(groups: Tensor) -> Tensor:
    ordered = ops.sort(groups)
    sizes = ops.searchsorted(ordered, groups, side="right") - ops.searchsorted(ordered, groups)
    return 1 - ops.mean(as_float(sizes)) / as_float(ops.shape(groups)[0])
