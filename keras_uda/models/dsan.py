"""Deep subdomain adaptation (Zhu et al., 2020)."""

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops.class_discrepancy import local_mmd
from keras_uda.settings.methods import DSANSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class DSAN(Method):
    """As DAN, but within each class, which the target's predictions stand in for.

    loss = cross_entropy(source) + local_mmd_weight * tanh(5 progress) * local_mmd(source, target)
    """

    settings_class = DSANSettings
    settings: DSANSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        labels = ops.one_hot(batch.labels[SOURCE], self.num_classes)
        predictions = ops.softmax(self.logits(target, training=False))
        weight = self.settings.local_mmd_weight * ops.tanh(5 * batch.progress)
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "local_mmd": Term(local_mmd(source, labels, target, predictions), weight),
        }
