"""Joint contrastive learning (Park, Lee, Yoo, Hur and Yoon, 2020, appendix D)."""

from collections.abc import Sequence

import keras
from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.layers import KeyQueue, MomentumEncoder
from keras_uda.models.base import Term
from keras_uda.models.clustering import ClusteringMethod
from keras_uda.network.step import build_copies
from keras_uda.ops import joint_contrastive
from keras_uda.settings.methods import JCLSettings


class JCL(ClusteringMethod):
    """Momentum contrast by class over both domains, the target's classes taken from clusters.

    loss = cross_entropy(source) + contrastive_weight * joint_contrastive(queries, queue)

    Two more terms can train, and neither is in the paper. `alignment` is MCC's and HSIC's losses,
    in the warm-up of a backbone that trains from scratch. `consistency` is the cross-entropy on the
    pseudo-labels, with `augmentation=strong`.
    """

    settings_class = JCLSettings
    settings: JCLSettings

    def build_training_state(self) -> None:
        super().build_training_state()
        settings = self.settings
        self.projection = self.dense(settings.projection_units, "projection")
        self.projection.build((None, self.feature_width))
        *key_encoder, self.key_projection = (
            build_copies(MomentumEncoder(layer, settings.key_momentum, name=f"key_{layer.name}"))
            for layer in (*self.encoder, self.projection)
        )
        self.key_encoder = key_encoder
        self.queue = KeyQueue(settings.queue_size, name="queue")
        self.queue.build((None, settings.projection_units))

    @property
    def clustering_encoder(self) -> Sequence[keras.Layer]:
        return list(self.key_encoder)

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        source, target = sampler.uniform(SOURCE, step), sampler.uniform(TARGET, step)
        draws = {SOURCE: source, TARGET: target, "source_keys": source, "target_keys": target}
        # Uncertain rows would show batch norm the target's skew, which the other draws leave out.
        if not (self.settings.estimate_shares and self.settings.pretrained):
            draws["uncertain"] = sampler.uncertain(step)
        return draws

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        inputs, settings = batch.inputs, self.settings
        source, target = self.encode_both(inputs[SOURCE], inputs[TARGET])
        # Only for the batch norm statistics, which would otherwise know the easy rows alone.
        if "uncertain" in inputs:
            self.update_statistics(inputs["uncertain"], TARGET)
        queries = self.projection(self.dropout(ops.concatenate([source, target]), training=True))
        keys = self.encode_both(inputs["source_keys"], inputs["target_keys"], self.key_encoder)
        labels = ops.concatenate([batch.labels[SOURCE], batch.labels[TARGET]])
        # A queue that is shorter than both batches takes as many keys of each domain.
        half = -(-settings.queue_size // 2)
        keys, key_labels = self.queue(
            self.key_projection(ops.concatenate([each[:half] for each in keys])),
            ops.concatenate([batch.labels[domain][:half] for domain in (SOURCE, TARGET)]),
        )
        contrast = joint_contrastive(queries, labels, keys, key_labels, settings.temperature)
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels[SOURCE]),
            "contrastive": Term(contrast, settings.contrastive_weight),
            **self.shared_terms(source, target, batch),
        }

    def update_state(self) -> None:
        for encoder in (*self.key_encoder, self.key_projection):
            encoder.update()
