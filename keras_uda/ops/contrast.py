"""The joint contrastive loss (Park, Lee, Yoo, Hur and Yoon, 2020, equation 4)."""

from keras import ops

from keras_uda.ops.tensors import Tensor, as_float, as_int, check_rows, unit_rows

# Finite, so that a query without negatives has a gradient of 0 and not NaN.
_MASKED = -1e9


def joint_contrastive(
    queries: Tensor, query_labels: Tensor, keys: Tensor, key_labels: Tensor, temperature: float
) -> Tensor:
    """Pull each query towards the keys of its class, and away from those of other classes.

        s(q, k)    = cosine(q, k) / temperature
        pair(q, p) = -log(exp s(q, p) / (exp s(q, p) + sum of exp s(q, k), k of another class))

    The result is the mean, over the queries that have a positive `p`, of their mean `pair`;
    0 if none has. Unlike in SupCon, the other positives are not in the denominator.

    Args:
        queries: `(n, width)`.
        query_labels: `(n,)` integers. A query labelled -1 is left out.
        keys: `(m, width)`.
        key_labels: `(m,)` integers. A key labelled -1 is an empty slot.
        temperature: positive.

    >>> keys = [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]
    >>> round(float(joint_contrastive([[2.0, 0.0]], [0], keys, [0, 1, -1], temperature=1.0)), 3)
    0.313
    """
    queries, keys = as_float(queries), as_float(keys)
    query_labels, key_labels = as_int(query_labels), as_int(key_labels)
    check_rows(queries=(queries, 2), query_labels=(query_labels, 1))
    check_rows(keys=(keys, 2), key_labels=(key_labels, 1))
    if not temperature > 0:
        raise ValueError(f"`temperature` must be positive. Received: {temperature}.")

    filled = key_labels >= 0
    keys = ops.where(filled[:, None], keys, 0.0)
    scores = ops.matmul(unit_rows(queries) / temperature, ops.transpose(unit_rows(keys)))
    same = ops.equal(query_labels[:, None], key_labels)
    positives = as_float(ops.logical_and(same, filled))
    negatives = ops.logical_and(ops.logical_not(same), filled)

    rivals = ops.logsumexp(ops.where(negatives, scores, _MASKED), axis=1, keepdims=True)
    pairs = ops.softplus(rivals - scores)
    counts = ops.sum(positives, axis=1)
    per_query = ops.sum(pairs * positives, axis=1) / ops.maximum(counts, 1.0)
    return ops.sum(per_query) / ops.maximum(ops.sum(as_float(counts > 0)), 1.0)
