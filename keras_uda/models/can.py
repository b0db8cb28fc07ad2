"""Contrastive adaptation network (Kang, Jiang, Yang and Hauptmann, 2019)."""

from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import MAX_PAIRED_CLASSES, Draw, Sampler
from keras_uda.models.base import Term
from keras_uda.models.clustering import ClusteringMethod
from keras_uda.ops.class_discrepancy import contrastive_discrepancy
from keras_uda.ops.tensors import as_float, as_int
from keras_uda.settings.methods import CANSettings


class CAN(ClusteringMethod):
    """Draws each class together across the domains, and pushes different classes apart.

    loss = cross_entropy(source) + discrepancy_weight * contrastive_discrepancy(classes, clusters)
    """

    settings_class = CANSettings
    settings: CANSettings

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        paired, target = sampler.paired(step)
        return {"paired": paired, TARGET: target, SOURCE: sampler.shuffled(SOURCE, step)}

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        paired, target = self.encode_both(batch.inputs["paired"], batch.inputs[TARGET])
        source, labels = self.encode(batch.inputs[SOURCE], SOURCE), batch.labels["paired"]
        # Numbered by their first rows, the batch's few classes cost the same however many exist.
        firsts = ops.argmax(as_int(ops.equal(labels[:, None], labels)), axis=1)
        numbers = ops.cumsum(as_int(ops.equal(firsts, ops.arange(labels.shape[0])))) - 1
        classes = ops.one_hot(ops.take(numbers, firsts), min(MAX_PAIRED_CLASSES, self.num_classes))
        clusters = classes * as_float(ops.equal(batch.labels[TARGET], labels))[:, None]
        predictions = [ops.softmax(self.logits(each, training=False)) for each in (paired, target)]
        discrepancy = sum(
            contrastive_discrepancy(ours, classes, theirs, clusters)
            for ours, theirs in ((paired, target), predictions)
        )
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "discrepancy": Term(discrepancy, self.settings.discrepancy_weight * batch.adapting),
            **self.shared_terms(paired, target, batch),
        }
