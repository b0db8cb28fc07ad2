"""K-means on the unit sphere."""

from keras import ops

from keras_uda.ops.tensors import Tensor, as_int, as_matrix, unit_rows


def class_centres(features: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """The direction of each class's mean unit feature; zero for a class without rows."""
    return unit_rows(ops.segment_sum(unit_rows(features), as_int(labels), num_classes))


def spherical_kmeans(
    features: Tensor, centres: Tensor, max_iterations: int = 100
) -> tuple[Tensor, Tensor, Tensor]:
    """Cluster rows by direction, until no row changes its cluster.

    Args:
        features: `(n, width)`.
        centres: `(k, width)`, where to start. An empty cluster keeps its starting centre,
            and a centre of zeros never gets a row.
        max_iterations: the most times that the centres move.

    Returns:
        Each row's cluster `(n,)`, its distance `(1 - cosine) / 2` from that cluster's
        centre `(n,)`, and the centres `(k, width)`, of length 1.

    >>> clusters, _, _ = spherical_kmeans([[9, 1], [1, 4], [2, 0]], [[1, 0], [0, 1]])
    >>> [int(cluster) for cluster in clusters]
    [0, 1, 0]
    """
    features, centres = as_matrix("features", features), as_matrix("centres", centres)
    features, start = unit_rows(features), unit_rows(centres)
    usable = ops.any(ops.not_equal(start, 0), axis=1)

    def cosines(centres: Tensor) -> Tensor:
        return ops.where(usable, ops.matmul(features, ops.transpose(centres)), -2.0)

    def move(clusters: Tensor, _centres: Tensor, _changed: Tensor) -> tuple[Tensor, ...]:
        sums = ops.segment_sum(features, clusters, start.shape[0])
        occupied = ops.any(ops.not_equal(sums, 0), axis=1, keepdims=True)
        centres = ops.where(occupied, unit_rows(sums), start)
        nearest = ops.argmax(cosines(centres), axis=1)
        return nearest, centres, ops.any(ops.not_equal(nearest, clusters))

    clusters, centres, _ = ops.while_loop(
        lambda _clusters, _centres, changed: changed,
        move,
        (ops.argmax(cosines(start), axis=1), start, ops.array(True)),
        maximum_iterations=max_iterations,
    )
    return clusters, ops.clip((1 - ops.max(cosines(centres), axis=1)) / 2, 0.0, 1.0), centres
