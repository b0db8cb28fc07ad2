"""The parts of domain-adversarial training (Ganin et al., 2016; Long et al., 2018)."""

from keras import ops

from keras_uda.ops.information import row_entropies
from keras_uda.ops.tensors import Tensor


def ramp(progress: Tensor) -> Tensor:
    """`2 / (1 + exp(-10 progress)) - 1`, which rises from 0 to nearly 1 over a run."""
    return ops.tanh(5 * progress)


def reverse_gradient(values: Tensor, progress: Tensor, most: float = 1.0) -> Tensor:
    """`values`, with their gradient times `-most * ramp(progress)`."""
    strength = most * ramp(progress)
    fixed = ops.stop_gradient(values)
    return fixed - strength * (values - fixed)


def domain_loss(logits: Tensor, weights: Tensor | None = None) -> Tensor:
    """A discriminator's cross entropy, for as many source as target rows, the source's first.

    `weights`, `(n,)`, are scaled so that each domain counts the same.
    """
    source, target = ops.split(ops.reshape(logits, (-1,)), 2)
    losses = ops.stack([ops.softplus(-source), ops.softplus(target)])
    if weights is None:
        return ops.mean(losses)
    weights = ops.reshape(weights, (2, -1))
    return ops.mean(ops.sum(losses * weights, axis=1) / ops.sum(weights, axis=1))


def certainty_weights(probabilities: Tensor) -> Tensor:
    """`1 + exp(-entropy)` for each row, without gradient."""
    return ops.stop_gradient(1 + ops.exp(-row_entropies(probabilities)))


def multilinear(
    features: Tensor, probabilities: Tensor, projections: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Each row's outer product, flat; or, with two random matrices, a projection of it."""
    if projections is None:
        products = probabilities[:, :, None] * features[:, None, :]
        return ops.reshape(products, (-1, probabilities.shape[1] * features.shape[1]))
    of_features, of_classes = projections
    product = ops.matmul(features, of_features) * ops.matmul(probabilities, of_classes)
    return product / of_features.shape[1] ** 0.5


def margin_disparity(logits: Tensor, rival_logits: Tensor, margin: float) -> Tensor:
    """An adversary's loss for agreeing with the best of `logits` on the source's rows, the first
    half, and for contradicting it on the target's (Zhang et al., 2019).
    """
    best = ops.one_hot(ops.argmax(logits, axis=1), logits.shape[1])
    source, target = ops.split(ops.sum(best * ops.log_softmax(rival_logits), axis=1), 2)
    contradiction = ops.log(ops.minimum(1 - ops.exp(target) + 1e-6, 1.0))
    return -margin * ops.mean(source) - ops.mean(contradiction)


def disagreement(first: Tensor, second: Tensor) -> Tensor:
    """The mean absolute difference of two heads' probabilities (Saito et al., 2018)."""
    return ops.mean(ops.abs(ops.subtract(first, second)))
