"""Deep adaptation network (Long, Cao, Wang and Jordan, 2015)."""

import keras

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops import mmd
from keras_uda.settings.methods import DANSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class DAN(Method):
    """Brings the domains' features together in the spaces of several kernels.

    loss = cross_entropy(source) + mmd_weight * mmd(source, target)
    """

    settings_class = DANSettings
    settings: DANSettings

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "mmd": Term(mmd(source, target), self.settings.mmd_weight * batch.adapting),
        }
