"""What most of the baselines have in common."""

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops.tensors import Tensor


class AdaptationMethod(Method):
    """A method whose loss is the source's cross-entropy plus its own `adaptation_terms`."""

    def adaptation_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        """The method's own terms, from the features of both domains."""
        raise NotImplementedError

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        terms = self.adaptation_terms(source, target, batch)
        return {"cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]), **terms}
