"""Source hypothesis transfer (Liang, Hu and Feng, 2020)."""

from keras import ops

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.batches import Batch
from keras_uda.data.sampling import Draw, Sampler
from keras_uda.models.base import Method, Term, Update
from keras_uda.ops import entropy
from keras_uda.ops.tensors import as_float
from keras_uda.settings.methods import SHOTSettings

_SMOOTHING = 0.1
# The draw's name where the target lacks classes.
_NARROW = "narrow_target"
_MIN_CLASS_RATIO = 0.75


def _lacks_classes(sampler: Sampler) -> bool:
    """By each domain's effective number of classes: the inverse of the Simpson index."""
    source, target = (
        sum(len(rows) ** 2 for rows in members.values()) / sum(map(len, members.values())) ** 2
        for members in (sampler.members[SOURCE], sampler.members[TARGET])
    )
    return source / target < _MIN_CLASS_RATIO


class SHOT(Method):
    """Keeps the classifier fixed, and moves the target's features to it. It needs no source once it
    has learnt one: `SHOT.from_model(model).fit(target=images)`.

    loss = entropy_weight * entropy - diversity_weight * entropy(mean prediction)
           + pseudo_label_weight * cross_entropy(pseudo-labels)
    """

    settings_class = SHOTSettings
    settings: SHOTSettings
    needs_source = False
    clusters_target = True

    def draw(self, sampler: Sampler, step: int) -> dict[str, Draw]:
        if not sampler.members[TARGET]:  # There are no pseudo-labels during the warm-up.
            return {SOURCE: sampler.shuffled(SOURCE, step)}
        is_narrow = sampler.follows_shares and _lacks_classes(sampler)
        return {_NARROW if is_narrow else TARGET: sampler.shuffled(TARGET, step)}

    def updates(self, batch: Batch) -> list[Update]:
        # A fixed classifier could not learn a class that the user's labels add.
        has_labels = SOURCE in batch.inputs or self.has_given_labels
        return [Update(self.loss_terms, None if has_labels else self.encoder)]

    def loss_terms(self, batch: Batch) -> dict[str, Term]:
        settings, (name,) = self.settings, batch.inputs
        names = "cross_entropy", "entropy", "diversity", "pseudo_label"
        terms = dict.fromkeys(names, Term(ops.zeros(())))
        # Batch norm would take a narrow target's skew for the shift.
        features = self.encode(batch.inputs[name], TARGET, training=name != _NARROW)
        labels, logits = batch.labels[name], self.logits(features, training=False)
        if name == SOURCE:
            plain, even = self.cross_entropy(features, labels).value, ops.log_softmax(logits)
            smoothed = (1 - _SMOOTHING) * plain - _SMOOTHING * ops.mean(even)
            return terms | {"cross_entropy": Term(smoothed)}
        predictions, on = ops.softmax(logits), as_float(batch.progress >= settings.settling)
        waits = not (settings.pretrained or self.has_given_labels)
        trusts = on * as_float(batch.progress >= settings.labels_from * waits)
        losses = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        return terms | {
            "entropy": Term(entropy(predictions), settings.entropy_weight * on),
            "diversity": Term(
                -entropy(ops.mean(predictions, axis=0, keepdims=True)),
                settings.diversity_weight * on * (name != _NARROW),
            ),
            "pseudo_label": Term(ops.mean(losses), settings.pseudo_label_weight * trusts),
        }
