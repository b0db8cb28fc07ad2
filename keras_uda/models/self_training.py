"""Self-training (Lee, 2013), as the control of the methods that use pseudo-labels."""

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.models.base import Term
from keras_uda.models.clustering import ClusteringMethod
from keras_uda.settings.methods import SelfTrainingSettings


class SelfTraining(ClusteringMethod):
    """Learns the pseudo-labels that JCL and MCI get, and nothing more. One of their losses has
    helped only as far as it beats this.

    loss = cross_entropy(source) + pseudo_label_weight * cross_entropy(target, pseudo-labels)
    """

    settings_class = SelfTrainingSettings
    settings: SelfTrainingSettings

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        return {domain: sampler.uniform(domain, step) for domain in (SOURCE, TARGET)}

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        weight = self.settings.pseudo_label_weight
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "pseudo_label": self.pseudo_label_term(target, batch, weight),
            **self.shared_terms(source, target, batch),
        }
