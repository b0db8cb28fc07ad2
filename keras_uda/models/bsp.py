"""Batch spectral penalisation (Chen, Wang, Long and Wang, 2019)."""

import keras

from keras_uda.data.batches import Batch
from keras_uda.models.base import Term
from keras_uda.models.dann import DANN
from keras_uda.ops.adversarial import ramp
from keras_uda.ops.norms import top_eigenvalue
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.methods import BSPSettings

# The penalty grows with the batch, and its weight was published for batches of this size.
_PAPER_ROWS = 36


@keras.saving.register_keras_serializable(package="keras_uda")
class BSP(DANN):
    """DANN, with no one direction left to dominate the features.

    loss = DANN's + spectral_weight * ramp * the square of each domain's largest singular value
    """

    settings_class = BSPSettings
    settings: BSPSettings

    def _terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        penalty = (top_eigenvalue(source) + top_eigenvalue(target)) * _PAPER_ROWS / source.shape[0]
        weight = self.settings.spectral_weight * ramp(batch.progress)
        return {
            **super()._terms(source, target, batch),
            "spectral": Term(penalty, weight),
        }
