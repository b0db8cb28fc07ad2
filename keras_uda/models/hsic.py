"""The MCI paper's ablation, with NOCCO in the place of COND."""

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops import entropy, nocco
from keras_uda.settings.methods import HSICSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class HSIC(Method):
    """Makes the features independent of the domain, whatever the class.

    loss = cross_entropy(source) + nocco_weight * NOCCO + entropy_weight * entropy(target)
    """

    settings_class = HSICSettings
    settings: HSICSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        rows = batch.labels[SOURCE]
        domains = ops.concatenate([ops.zeros_like(rows), ops.ones_like(rows)])
        features = ops.concatenate([source, target])
        dependence = nocco(features, domains, self.settings.epsilon, self.settings.rank)
        predictions = ops.softmax(self.logits(target))
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "nocco": Term(dependence, self.settings.nocco_weight * batch.adapting),
            "entropy": Term(entropy(predictions), self.settings.entropy_weight * batch.adapting),
        }
