"""Batch spectral penalisation (Chen, Wang, Long and Wang, 2019)."""

import keras

from keras_uda.data.batches import Batch
from keras_uda.models.base import Term
from keras_uda.models.dann import DANN
from keras_uda.ops.norms import top_eigenvalue
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.baselines import BSPSettings


@keras.saving.register_keras_serializable(package="keras_uda")
class BSP(DANN):
    """DANN, with no one direction left to dominate the features.

    loss = DANN's + spectral_weight * the square of each domain's largest singular value
    """

    settings_class = BSPSettings
    settings: BSPSettings

    def _terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        penalty = top_eigenvalue(source) + top_eigenvalue(target)
        return {
            **super()._terms(source, target, batch),
            "spectral": Term(penalty, self.settings.spectral_weight * batch.adapting),
        }
