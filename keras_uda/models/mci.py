"""Maximizing conditional independence (Zhai, Ren, Luo and Dai, 2024, Algorithm 1)."""

from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.models.base import Term
from keras_uda.models.clustering import ClusteringMethod
from keras_uda.ops import cond, entropy
from keras_uda.settings.methods import MCISettings


class MCI(ClusteringMethod):
    """Makes the features independent of the domain, given the class.

    loss = cross_entropy(source) + cond_weight * COND + entropy_weight * entropy(target)

    Two more terms can train, and neither is in the paper. `alignment` is MCC's and HSIC's losses,
    in the warm-up of a backbone that trains from scratch. `consistency` is the cross-entropy on the
    pseudo-labels, with `augmentation=strong`.
    """

    settings_class = MCISettings
    settings: MCISettings

    def build_training_state(self) -> None:
        super().build_training_state()
        settings = self.settings
        self.clusters_target = settings.paired_batches or settings.pseudo_labels == "clusters"

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        if self.settings.paired_batches:
            return dict(zip((SOURCE, TARGET), sampler.paired(step), strict=True))
        return super().draw(sampler, step)

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        settings = self.settings
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        source_labels, clusters = batch.labels[SOURCE], batch.labels[TARGET]
        predictions = target_classes = ops.softmax(self.logits(target))
        if settings.pseudo_labels == "clusters":
            one_hot = ops.one_hot(ops.maximum(clusters, 0), self.num_classes)
            target_classes = ops.where(clusters[:, None] >= 0, one_hot, predictions)
        dependence = cond(
            ops.concatenate([source, target]),
            ops.concatenate([ops.one_hot(source_labels, self.num_classes), target_classes]),
            ops.concatenate([ops.zeros_like(source_labels), ops.ones_like(clusters)]),
            settings.epsilon,
            settings.rank,
        )
        return {
            "cross_entropy": self.cross_entropy(source, source_labels),
            "cond": Term(dependence, settings.cond_weight * batch.adapting),
            "entropy": Term(entropy(predictions), settings.entropy_weight * batch.adapting),
            **self.shared_terms(source, target, batch),
        }
