"""The baseline: no adaptation."""

import keras

from keras_uda.common.roles import SOURCE
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.models.base import Method, Term


@keras.saving.register_keras_serializable(package="keras_uda")
class SourceOnly(Method):
    """Cross entropy on the source. The target, if given, only sets the length of an epoch."""

    needs_target = False

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        return {SOURCE: sampler.shuffled(SOURCE, step)}

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        features = self.encode(batch.inputs[SOURCE], SOURCE)
        return {"cross_entropy": self.cross_entropy(features, batch.labels[SOURCE])}
