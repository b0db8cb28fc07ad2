"""Maximum classifier discrepancy (Saito, Watanabe, Ushiku and Harada, 2018)."""

from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term, Update
from keras_uda.ops.adversarial import disagreement
from keras_uda.ops.information import imbalance
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.methods import MCDSettings


class MCD(Method):
    """Two classifiers learn to disagree on the target, and the features to reconcile them.

    everything:      cross_entropy(source) + balance_weight * imbalance(target), of both
    the classifiers: the same - discrepancy_weight * disagreement(target)
    the features:    discrepancy_weight * disagreement(target), `reconcilings` times
    """

    settings_class = MCDSettings
    settings: MCDSettings

    def build_training_state(self) -> None:
        super().build_training_state()
        self.rival = self.dense(self.num_classes, "rival")
        self.rival.build((None, self.feature_width))

    def updates(self, batch: Batch) -> list[Update]:
        return [
            Update(self.loss_terms),
            Update(self._maximising, [self.classifier, self.rival]),
            *[Update(self._minimising, self.encoder)] * self.settings.reconcilings,
        ]

    def loss_terms(self, batch: Batch, discrepancy_weight: Tensor = 0.0) -> dict[str, Term]:
        source, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        heads, predictions = (self.logits, self._rival_logits), self._predictions(target)
        losses = [self.cross_entropy(source, batch.labels[SOURCE], head).value for head in heads]
        balance_weight = self.settings.balance_weight * batch.adapting
        return {
            "cross_entropy": Term(sum(losses)),
            "balance": Term(sum(map(imbalance, predictions)), balance_weight),
            "discrepancy": Term(disagreement(*predictions), discrepancy_weight),
        }

    def _maximising(self, batch: Batch) -> dict[str, Term]:
        return self.loss_terms(batch, -self.settings.discrepancy_weight * batch.adapting)

    def _minimising(self, batch: Batch) -> dict[str, Term]:
        if self._batch_norm_rule == "shared":  # Its statistics must go on seeing both domains.
            _, target = self.encode_both(batch.inputs[SOURCE], batch.inputs[TARGET])
        else:
            target = self.encode(batch.inputs[TARGET], TARGET)
        weight = self.settings.discrepancy_weight * batch.adapting
        return {"discrepancy": Term(disagreement(*self._predictions(target)), weight)}

    def _rival_logits(self, features: Tensor) -> Tensor:
        return self.rival(self.dropout(features, training=True))

    def _predictions(self, features: Tensor) -> list[Tensor]:
        return [ops.softmax(head(features)) for head in (self.logits, self._rival_logits)]
