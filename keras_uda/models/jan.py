"""Joint adaptation network (Long, Zhu, Wang and Jordan, 2017)."""

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops.adversarial import ramp
from keras_uda.ops.class_discrepancy import joint_mmd
from keras_uda.settings.methods import JANSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class JAN(Method):
    """As DAN, but over features and predictions together.

    loss = cross_entropy(source) + joint_mmd_weight * ramp * joint_mmd(source, target)
    """

    settings_class = JANSettings
    settings: JANSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        ours, theirs = (ops.softmax(self.logits(each)) for each in (source, target))
        distance = joint_mmd(source, ours, target, theirs)
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "joint_mmd": Term(distance, self.settings.joint_mmd_weight * ramp(batch.progress)),
        }
