"""A method of your own: pull the domains' mean features together. See docs/extending.md."""

import dataclasses

import keras
from keras import ops
from vectors import make_backbone, make_domains

from keras_uda.models import Method, Term
from keras_uda.settings import AdaptationSettings, setting


@dataclasses.dataclass(frozen=True)
class MeansSettings(AdaptationSettings):
    gap_weight: float = setting(0.1, "The weight of the gap between the domains' means.")


@keras.saving.register_keras_serializable(package="my_project")
class Means(Method):
    settings_class = MeansSettings

    def loss_terms(self, batch):
        source, target = self.encode_both(batch.inputs["source"], batch.inputs["target"])
        gap = ops.sum(ops.square(ops.mean(source, axis=0) - ops.mean(target, axis=0)))
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels["source"]),
            "gap": Term(gap, self.settings.gap_weight * batch.adapting),
        }


if __name__ == "__main__":
    source, (target, target_labels) = make_domains()
    # A loss has helped only if it beats the same run with its weight at zero.
    for weight in (0.0, 0.1):
        model = Means(
            make_backbone(), 4, gap_weight=weight, batch_norm="shared", hidden_units=(32,), seed=0
        )
        model.fit(source, target, verbose=0)
        _, accuracy = model.evaluate(target, target_labels, verbose=0)
        print(f"gap_weight={weight}: {accuracy:.1%}")
