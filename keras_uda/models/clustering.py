"""What the methods that cluster the target have in common."""

from keras import ops

from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops import class_confusion, nocco
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.base import ClusteringSettings
from keras_uda.settings.baselines import HSICSettings, MCCSettings

# NOCCO is cubic in its rows.
_MOST_ALIGNED_ROWS = 128


class ClusteringMethod(Method):
    settings: ClusteringSettings

    def warmup_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        """Features that have seen only the source's labels put much of the target, of all classes,
        into one or two clusters, and pseudo-labels would keep it there.
        """
        settings = self.settings
        if settings.pretrained or not (self.predictor.tail and settings.alignment_weight):
            return {}
        first, second = source[:_MOST_ALIGNED_ROWS], target[:_MOST_ALIGNED_ROWS]
        domains = ops.concatenate([ops.zeros_like(first[:, 0]), ops.ones_like(second[:, 0])])
        dependence = nocco(
            ops.concatenate([first, second]), ops.cast(domains, "int32"), HSICSettings.epsilon
        )
        confusion = class_confusion(self.logits(target), MCCSettings.temperature)
        alignment = (confusion + HSICSettings.nocco_weight * dependence) * (1 - batch.adapting)
        return {"alignment": Term(alignment, settings.alignment_weight)}
