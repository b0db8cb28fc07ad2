"""Minimum class confusion (Jin, Wang, Long and Wang, 2020)."""

from keras import ops

from keras_uda.ops.adversarial import certainty_weights
from keras_uda.ops.tensors import Tensor, as_matrix


def class_confusion(logits: Tensor, temperature: float) -> Tensor:
    """How much of each class's probability falls on rows that it shares with other classes.

        P = softmax(logits / temperature)       w = 1 + exp(-entropy of each row of P)
        C = P' diag(w) P, each row scaled to sum to 1
        loss = (sum of C off its diagonal) / classes

    Args:
        logits: `(n, classes)`.
        temperature: positive.

    >>> round(float(class_confusion([[0.0, 0.0]], temperature=2.5)), 3)
    0.5
    """
    probabilities = ops.softmax(as_matrix("logits", logits) / temperature)
    weighted = probabilities * certainty_weights(probabilities)[:, None]
    # A row of C sums to the class's weighted probability, so the matrix need not be built.
    own = ops.sum(weighted * probabilities, axis=0) / ops.maximum(ops.sum(weighted, axis=0), 1e-12)
    return 1 - ops.mean(own)
