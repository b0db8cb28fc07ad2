"""Methods that take no steps: an adapter solves for a linear classifier on a frozen backbone."""

from collections.abc import Sequence

import keras
import numpy as np
from scipy.special import softmax

from keras_uda.adapters import LinearHead
from keras_uda.adapters.patches import PatchPooling
from keras_uda.classifier.adapter_inputs import adapter_for, extract
from keras_uda.common.console import Console
from keras_uda.common.roles import SOURCE
from keras_uda.data.domain import Domain
from keras_uda.data.images import content_digests
from keras_uda.data.sampling import content_order, source_sample, target_sample
from keras_uda.errors import InputError
from keras_uda.models.base import Method
from keras_uda.network.extractors import classifier_of
from keras_uda.ops import entropy
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.migrations import without_class_shares
from keras_uda.settings.solved import PrototypeSettings, SolvedSettings


class GaussianProcess(Method):
    """The default of `adapt`; see docs/method.md. Its logged loss is its predictions' entropy.

    It learns from whichever it has of a source, a trained model's head, the class names and labels
    of the target, and adapts as far as the shift that it measures calls for.
    """

    settings_class = SolvedSettings
    settings: SolvedSettings
    is_solved = True
    needs_source = False

    def build_training_state(self) -> None:
        super().build_training_state()
        self.source_shift = self.add_weight(
            shape=(self.feature_width,), initializer="zeros", trainable=False, name="source_shift"
        )

    def solve(self, source: Domain | None, target: Domain, console: Console) -> dict[str, float]:
        if self.class_weights is not None:
            raise InputError(
                f"{type(self).__name__} weighs every class alike, and takes no class_weight."
            )
        source = source and source.subset(source_sample(source, self.seed))
        order = content_order(content_digests(target.rows), self.seed)
        target = target.subset(target_sample(order, target.given_labels))
        features = extract(classifier_of(self), source, target, console)
        posterior = adapter_for(self.settings).fit(features, np.random.default_rng(self.seed))
        self.take(posterior.head, posterior.source_shift, features.pooling)
        self.remembered.source = posterior.statistics
        self.learnt = self.learnt.after_solving(features, self.settings)
        return {"loss": float(entropy(softmax(posterior.logits, axis=1)))}

    def take(
        self, head: LinearHead, source_shift: np.ndarray | None, pooling: PatchPooling | None
    ) -> None:
        """Become the classifier that an adapter has fitted to this model's features."""
        kernel, bias, logit_kernel, patch_kernel = head
        # An inherited neck has the former head's logits behind the backbone's features.
        more = self.feature_width - len(kernel)
        kernel = np.pad(kernel, [(0, more), (0, 0)])
        if logit_kernel is not None:
            old_kernel, old_bias = self.classifier.get_weights()
            old_bias = without_class_shares(old_bias, self.learnt.target_shares)
            kernel, bias = kernel + old_kernel @ logit_kernel, bias + old_bias @ logit_kernel
        self.classifier.set_weights([np.float32(kernel), np.float32(bias)])
        if self.patch_head is not None and pooling:
            # `extract` has given the former head this pooling.
            former = self.patch_head.kernel.numpy()
            kept = 0 * former if logit_kernel is None else former @ logit_kernel
            self.patch_head.take(pooling, kept if patch_kernel is None else kept + patch_kernel)
        if source_shift is not None:
            self.source_shift.assign(np.pad(source_shift, (0, more)))

    def stage_outputs(
        self, inputs: Tensor, domain: str, encoder: Sequence[keras.Layer] | None = None
    ) -> list[Tensor]:
        pooled, features = super().stage_outputs(inputs, domain, encoder)
        return [pooled, features + self.source_shift if domain == SOURCE else features]


class Prototypes(GaussianProcess):
    """`GaussianProcess` with class means that follow the target's clusters, in the place of a
    regression on the pseudo-labels.
    """

    settings_class = PrototypeSettings
    settings: PrototypeSettings
