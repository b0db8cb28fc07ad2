"""Methods in which the features learn to foil an adversary, by its reversed gradient."""

import keras
from keras import ops

from keras_uda.data.batches import Batch
from keras_uda.models.adaptation import AdaptationMethod
from keras_uda.models.base import Term
from keras_uda.network.network import float32_sequence
from keras_uda.ops import adversarial
from keras_uda.ops.norms import top_eigenvalue
from keras_uda.ops.tensors import Tensor
from keras_uda.settings import methods

# BSP's penalty grows with the batch, and its weight was published for batches of this size.
_BSP_PAPER_ROWS = 36
_LARGEST_EXACT_MAP, _RANDOM_MAP = 4096, 1024


def _discriminator(model: "DANN | CDAN | MDD", width: int, logits: int = 1) -> keras.Sequential:
    """A new network from rows of `width` to so many logits, through two hidden layers."""
    units = model.settings.discriminator_units
    hidden = [model.dense(units, f"discriminator_{n}", activation="relu") for n in range(2)]
    layers = [keras.Input((width,)), *hidden, model.dense(logits, "discriminator_logit")]
    return float32_sequence(layers, "discriminator")


class DANN(AdaptationMethod):
    """Domain-adversarial training (Ganin et al., 2016). A discriminator learns to tell the domains
    apart, and the features learn to foil it.

    loss = cross_entropy(source) + adversarial_weight * cross_entropy(discriminator, domain)
    """

    settings_class = methods.DANNSettings
    settings: methods.DANNSettings

    def build_training_state(self) -> None:
        super().build_training_state()
        self.discriminator = _discriminator(self, self.feature_width)

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        features = adversarial.reverse_gradient(ops.concatenate([source, target]), batch.progress)
        loss = adversarial.domain_loss(self.discriminator(features))
        return {"adversarial": Term(loss, self.settings.adversarial_weight * batch.adapting)}


class BSP(DANN):
    """Batch spectral penalisation (Chen, Wang, Long and Wang, 2019) is DANN, with no one direction
    left to dominate the features.

    loss = DANN's + spectral_weight * ramp * the square of each domain's largest singular value
    """

    settings_class = methods.BSPSettings
    settings: methods.BSPSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        squares = top_eigenvalue(source) + top_eigenvalue(target)
        weight = self.settings.spectral_weight * adversarial.ramp(batch.progress)
        spectral = Term(squares * _BSP_PAPER_ROWS / source.shape[0], weight)
        return {**super().adaptation_terms(source, target, batch), "spectral": spectral}


class CDAN(AdaptationMethod):
    """Conditional adversarial adaptation, with entropy conditioning (Long et al., 2018). As DANN,
    but the discriminator sees features times predictions, and certain rows count more.

    loss = cross_entropy(source) + adversarial_weight * cross_entropy(discriminator, domain)
    """

    settings_class = methods.AdversarialSettings
    settings: methods.AdversarialSettings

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
        self.discriminator = _discriminator(self, _RANDOM_MAP if sides else width)

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        features = ops.concatenate([source, target])
        predictions = ops.stop_gradient(ops.softmax(self.logits(features, training=False)))
        joint = adversarial.multilinear(features, predictions, tuple(self.projections) or None)
        logits = self.discriminator(adversarial.reverse_gradient(joint, batch.progress))
        loss = adversarial.domain_loss(logits, adversarial.certainty_weights(predictions))
        return {"adversarial": Term(loss, self.settings.adversarial_weight * batch.adapting)}


class MDD(AdaptationMethod):
    """Margin disparity discrepancy (Zhang, Liu, Long and Jordan, 2019). The features foil an
    adversary, which agrees with the classifier on the source and contradicts it on the target.

    loss = cross_entropy(source) + disparity_weight * margin_disparity(classifier, adversary)
    """

    settings_class = methods.MDDSettings
    settings: methods.MDDSettings

    def build_training_state(self) -> None:
        super().build_training_state()
        self.adversary = _discriminator(self, self.feature_width, self.num_classes)

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        settings, features = self.settings, ops.concatenate([source, target])
        with_reversal = adversarial.reverse_gradient(features, batch.progress, settings.reversal)
        of_adversary = self.adversary(with_reversal)
        of_classifier = self.logits(features, training=False)
        disparity = adversarial.margin_disparity(of_classifier, of_adversary, settings.margin)
        return {"disparity": Term(disparity, settings.disparity_weight * batch.adapting)}
