"""Independence by entropic transport (Liu, Pal and Harchaoui, 2022), as the MCI paper uses it."""

import keras

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops.transport import etic
from keras_uda.settings.methods import ETICSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class ETIC(Method):
    """Makes the features independent of the domain, as HSIC does, by a transport cost.

    loss = cross_entropy(source) + transport_weight * etic(source, target)
    """

    settings_class = ETICSettings
    settings: ETICSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        dependence = etic(source, target, self.settings.smoothing)
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "transport": Term(dependence, self.settings.transport_weight * batch.adapting),
        }
