"""Deep correlation alignment (Sun and Saenko, 2016)."""

import keras

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops import coral
from keras_uda.settings.methods import CORALSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class CORAL(Method):
    """Gives the domains' features the same covariance.

    loss = cross_entropy(source) + coral_weight * coral(source, target)
    """

    settings_class = CORALSettings
    settings: CORALSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "coral": Term(coral(source, target), self.settings.coral_weight * batch.adapting),
        }
