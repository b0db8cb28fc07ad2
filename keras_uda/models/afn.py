"""Stepwise adaptive feature norm (Xu, Li, Yang and Lin, 2019)."""

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops import entropy
from keras_uda.ops.norms import norm_step
from keras_uda.settings.methods import AFNSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class AFN(Method):
    """Lengthens the features of both domains a little at each step. `norm` is always logged as 2.

    loss = cross_entropy(source) + norm_weight * norm + entropy_weight * entropy(target)
    """

    settings_class = AFNSettings
    settings: AFNSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        settings = self.settings
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        norm, predictions = norm_step(source) + norm_step(target), ops.softmax(self.logits(target))
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "norm": Term(norm, settings.norm_weight * batch.adapting),
            "entropy": Term(entropy(predictions), settings.entropy_weight * batch.adapting),
        }
