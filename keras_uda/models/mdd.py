"""Margin disparity discrepancy (Zhang, Liu, Long and Jordan, 2019)."""

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops.adversarial import margin_disparity, reverse_gradient
from keras_uda.settings.methods import MDDSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class MDD(Method):
    """An adversary agrees with the classifier on the source and contradicts it on the target, and
    the features learn to foil it.

    loss = cross_entropy(source) + disparity_weight * margin_disparity(classifier, adversary)
    """

    settings_class = MDDSettings
    settings: MDDSettings

    def build_training_state(self) -> None:
        super().build_training_state()
        self.adversary = self.make_discriminator(
            self.feature_width, self.settings.discriminator_units, self.num_classes
        )

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        settings = self.settings
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        features = ops.concatenate([source, target])
        adversary = self.adversary(reverse_gradient(features, batch.progress, settings.reversal))
        disparity = margin_disparity(
            self.logits(features, training=False), adversary, settings.margin
        )
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "disparity": Term(disparity, settings.disparity_weight * batch.adapting),
        }
