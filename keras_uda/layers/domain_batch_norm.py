"""Batch norm per domain, inside any network."""

from typing import Any

import keras

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.errors import check_choice
from keras_uda.layers.substitution import SubstitutingWrapper
from keras_uda.layers.traversal import batch_norms
from keras_uda.ops.tensors import Tensor


@keras.saving.register_keras_serializable(package="keras_uda")
class DomainBatchNorm(SubstitutingWrapper):
    """Give every batch norm in `layer` one set of moving statistics for each domain.

    The layer's own variables serve the target, so it can be deployed without this wrapper.
    The source's start as copies of them.

    Args:
        layer: any Keras layer or model.
        separate_affine: give each domain its own scale and offset too.

    >>> norm = keras.layers.BatchNormalization(momentum=0.0)
    >>> both = DomainBatchNorm(norm)
    >>> _ = both(keras.ops.full((4, 1), 3.0), domain="target", training=True)
    >>> _ = both(keras.ops.full((4, 1), 8.0), domain="source", training=True)
    >>> norm.moving_mean.numpy().tolist()
    [3.0]
    """

    def __init__(self, layer: keras.Layer, separate_affine: bool = False, **kwargs: Any) -> None:
        super().__init__(layer, **kwargs)
        self.separate_affine = separate_affine

    def originals(self) -> list[keras.Variable]:
        norms = batch_norms(self.layer)
        statistics = [w for norm in norms for w in (norm.moving_mean, norm.moving_variance)]
        wanted = {id(weight) for weight in statistics + self.learned()}
        return [weight for weight in self.layer.weights if id(weight) in wanted]

    def learned(self) -> list[keras.Variable]:
        norms = batch_norms(self.layer) if self.separate_affine else []
        return [w for norm in norms for w in (norm.gamma, norm.beta) if w is not None]

    def call(self, inputs: Tensor, domain: str = TARGET, training: bool | None = None) -> Tensor:
        check_choice("domain", domain, (SOURCE, TARGET))
        if domain == SOURCE:
            return self.call_on_copies(inputs, training=training)
        return self.layer(inputs, training=training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "separate_affine": self.separate_affine}
