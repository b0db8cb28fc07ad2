"""Conditional adversarial adaptation, with entropy conditioning (Long et al., 2018)."""

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops.adversarial import certainty_weights, domain_loss, multilinear, reverse_gradient
from keras_uda.settings.methods import AdversarialSettings

_LARGEST_EXACT_MAP, _RANDOM_MAP = 4096, 1024


@keras.saving.register_keras_serializable(package="keras_uda")
class CDAN(Method):
    """As DANN, but the discriminator sees features times predictions, and certain rows count more.

    loss = cross_entropy(source) + adversarial_weight * cross_entropy(discriminator, domain)
    """

    settings_class = AdversarialSettings
    settings: AdversarialSettings

    def build_training_state(self) -> None:
        super().build_training_state()
        width = self.feature_width * self.num_classes
        sides = (self.feature_width, self.num_classes) if width > _LARGEST_EXACT_MAP else ()
        self.projections = [
            self.add_weight(
                shape=(side, _RANDOM_MAP),
                initializer=keras.initializers.RandomNormal(0, 1, self.seed_for(f"map {number}")),
                trainable=False,
                autocast=False,
                name=f"projection_{number}",
            )
            for number, side in enumerate(sides)
        ]
        width = _RANDOM_MAP if sides else width
        self.discriminator = self.make_discriminator(width, self.settings.discriminator_units)

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        features = ops.concatenate([source, target])
        predictions = ops.stop_gradient(ops.softmax(self.logits(features, training=False)))
        joint = multilinear(features, predictions, tuple(self.projections) or None)
        logits = self.discriminator(reverse_gradient(joint, batch.progress))
        adversarial = domain_loss(logits, certainty_weights(predictions))
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "adversarial": Term(adversarial, self.settings.adversarial_weight * batch.adapting),
        }
