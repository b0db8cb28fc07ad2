"""Domain-adversarial training (Ganin et al., 2016)."""

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops.adversarial import domain_loss, reverse_gradient
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.methods import DANNSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class DANN(Method):
    """A discriminator learns to tell the domains apart, and the features learn to foil it.

    loss = cross_entropy(source) + adversarial_weight * cross_entropy(discriminator, domain)
    """

    settings_class = DANNSettings
    settings: DANNSettings

    def build_training_state(self) -> None:
        super().build_training_state()
        self.discriminator = self.make_discriminator(
            self.feature_width, self.settings.discriminator_units
        )

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        return self._terms(source, target, batch)

    def _terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        features = reverse_gradient(ops.concatenate([source, target]), batch.progress)
        adversarial = domain_loss(self.discriminator(features))
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "adversarial": Term(adversarial, self.settings.adversarial_weight * batch.adapting),
        }
