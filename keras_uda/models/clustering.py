"""What the methods that cluster the target have in common."""

from keras import ops

from keras_uda.common.roles import TARGET
from keras_uda.data.batches import Batch
from keras_uda.models.base import Method, Term
from keras_uda.ops import class_confusion, nocco
from keras_uda.ops.tensors import Tensor, as_int
from keras_uda.settings.base import ClusteringSettings
from keras_uda.settings.methods import HSICSettings, MCCSettings

# NOCCO is cubic in its rows.
_MAX_ALIGNED_ROWS = 128


class ClusteringMethod(Method):
    """A method that gets pseudo-labels, in `batch.labels["target"]`, once the warm-up is over.

    Args:
        backbone, num_classes, class_names, name, neck, reads_patches: as for `Method`.
        **settings: fields of `ClusteringSettings`.

    Example:
        `PseudoLabels`, in docs/extending.md.
    """

    settings_class = ClusteringSettings
    settings: ClusteringSettings
    clusters_target = True

    def shared_terms(self, source: Tensor, target: Tensor, batch: Batch) -> dict[str, Term]:
        """`alignment` and `consistency`, where the settings call for them."""
        settings, terms = self.settings, {}
        if settings.alignment_weight and not (settings.pretrained or self.is_frozen):
            alignment = self._alignment(source, target) * (1 - batch.adapting)
            terms["alignment"] = Term(alignment, settings.alignment_weight)
        if settings.augmentation == "strong":
            # A distorted view must get the class that clustering gave the image as it is.
            weight = settings.consistency_weight
            terms["consistency"] = self.pseudo_label_term(target, batch, weight)
        return terms

    def pseudo_label_term(self, target: Tensor, batch: Batch, weight: float) -> Term:
        """The cross-entropy of the target's features. An uncertain row adds nothing."""
        labels = batch.labels[TARGET]
        losses = ops.sparse_categorical_crossentropy(
            ops.maximum(labels, 0), self.logits(target), from_logits=True
        )
        return Term(ops.mean(ops.where(labels >= 0, losses, 0.0)), weight * batch.adapting)

    def _alignment(self, source: Tensor, target: Tensor) -> Tensor:
        """Features that have seen only the source's labels put much of the target, of all classes,
        into one or two clusters, and pseudo-labels would keep it there.
        """
        first, second = source[:_MAX_ALIGNED_ROWS], target[:_MAX_ALIGNED_ROWS]
        domains = ops.concatenate([ops.zeros_like(first[:, 0]), ops.ones_like(second[:, 0])])
        dependence = nocco(ops.concatenate([first, second]), as_int(domains), HSICSettings.epsilon)
        confusion = class_confusion(self.logits(target), MCCSettings.temperature)
        return confusion + HSICSettings.nocco_weight * dependence
