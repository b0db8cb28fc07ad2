"""Methods that regularise each domain's features or predictions, and never compare the two."""

from keras import ops

from keras_uda.data.batches import Batch
from keras_uda.models.adaptation import AdaptationMethod
from keras_uda.models.base import Term
from keras_uda.ops import class_confusion, entropy
from keras_uda.ops.norms import norm_step
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.methods import AFNSettings, MCCSettings


class MCC(AdaptationMethod):
    """Minimum class confusion (Jin, Wang, Long and Wang, 2020) keeps the classifier from wavering
    between classes on the target.

    loss = cross_entropy(source) + confusion_weight * class_confusion(target)
    """

    settings_class = MCCSettings
    settings: MCCSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        confusion = class_confusion(self.logits(target), self.settings.temperature)
        return {"confusion": Term(confusion, self.settings.confusion_weight * batch.adapting)}


class AFN(AdaptationMethod):
    """Stepwise adaptive feature norm (Xu, Li, Yang and Lin, 2019) lengthens the features of both
    domains a little at each step. `norm` is always logged as 2.

    loss = cross_entropy(source) + norm_weight * norm + entropy_weight * entropy(target)
    """

    settings_class = AFNSettings
    settings: AFNSettings

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        norm, predictions = norm_step(source) + norm_step(target), ops.softmax(self.logits(target))
        return {
            "norm": Term(norm, self.settings.norm_weight * batch.adapting),
            "entropy": Term(entropy(predictions), self.settings.entropy_weight * batch.adapting),
        }
