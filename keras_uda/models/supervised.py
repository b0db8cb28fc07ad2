"""Methods that learn from labelled images alone."""

from keras_uda.common.roles import SOURCE
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.models.base import Method, Term
from keras_uda.network.optimizers import cosine_decay
from keras_uda.settings.methods import FineTuneSettings


class SourceOnly(Method):
    """Cross entropy on the source. The target, if given, only sets the length of an epoch."""

    needs_target = False

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        return {SOURCE: sampler.shuffled(SOURCE, step)}

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        features = self.encode(batch.inputs[SOURCE], SOURCE)
        return {"cross_entropy": self.cross_entropy(features, batch.labels[SOURCE])}


class FineTune(Method):
    """Linear probing and then fine-tuning (Kumar et al., 2022). It trains the backbone on the
    source and on the target's labelled images, every class alike.

    loss = cross_entropy(both, with label_smoothing)
    """

    needs_target = False
    rate_decay = staticmethod(cosine_decay)
    settings_class = FineTuneSettings
    settings: FineTuneSettings

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        return {SOURCE: sampler.uniform(SOURCE, step)}

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        features, labels = self.encode(batch.inputs[SOURCE], SOURCE), batch.labels[SOURCE]
        smoothing = self.settings.label_smoothing
        return {"cross_entropy": self.cross_entropy(features, labels, smoothing=smoothing)}
