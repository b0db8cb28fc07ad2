"""Minimum class confusion (Jin, Wang, Long and Wang, 2020)."""

import keras

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops import class_confusion
from keras_uda.settings.methods import MCCSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class MCC(Method):
    """Keeps the classifier from wavering between classes on the target.

    loss = cross_entropy(source) + confusion_weight * class_confusion(target)
    """

    settings_class = MCCSettings
    settings: MCCSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        confusion = class_confusion(self.logits(target), self.settings.temperature)
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "confusion": Term(confusion, self.settings.confusion_weight * batch.adapting),
        }
