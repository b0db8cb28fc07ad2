"""Class prototypes that follow the target, with the class names as knowledge."""

import dataclasses
import types
from collections.abc import Sequence

import keras
import numpy as np

from keras_uda.data.domain import Domain
from keras_uda.data.prompts import texts_for
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.features.texts import reads_text, text_kernel
from keras_uda.labelling import names, prototypes
from keras_uda.labelling.pseudo_labels import unit
from keras_uda.models.base import Method
from keras_uda.ops import entropy
from keras_uda.ops.tensors import Tensor
from keras_uda.roles import SOURCE
from keras_uda.settings.prototypes import PrototypeSettings

# Means and a covariance settle long before this, and memory stays bounded.
_MOST_IMAGES = 50_000


@keras.saving.register_keras_serializable(package="keras_uda")
class Prototypes(Method):
    """A linear classifier on a frozen backbone, solved for in seconds. Its logged loss is the
    entropy of its predictions.

    It assumes no equal class shares, and takes up the class names if the backbone reads text and
    the source shows that they deserve it.
    """

    settings_class = PrototypeSettings
    settings: PrototypeSettings
    is_solved = True

    def build_training_state(self) -> None:
        super().build_training_state()
        self.source_shift = self.add_weight(
            shape=(self.feature_width,), initializer="zeros", trainable=False, name="source_shift"
        )
        # What the latest `fit` found. In a plain object, which Keras does not track.
        self.found = types.SimpleNamespace(names=None, solution=None)

    def solve(self, source: Domain, target: Domain) -> dict[str, float]:
        assert source.labels is not None
        if self.class_weights is not None:
            raise InputError("prototypes weighs every class alike, and takes no class_weight.")
        rows, others = (sample(len(domain), _MOST_IMAGES) for domain in (source, target))
        rows = np.union1d(rows, np.unique(source.labels, return_index=True)[1])
        labelled = unit(source.rows.take(rows)), source.labels[rows]
        self.found.names = found = self._names(*labelled)
        hints = found and names.hints(found, *labelled)
        settings, unlabelled = self.settings, unit(target.rows.take(others))
        self.found.solution = solution = prototypes.solve(
            *labelled, unlabelled, self.num_classes, hints, settings.rounds, settings.neighbours
        )
        variables = self.classifier.kernel, self.classifier.bias, self.source_shift
        values = solution.kernel, solution.bias, solution.shift
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value.astype(np.float32))
        self.learnt = dataclasses.replace(self.learnt, target_shares=solution.shares.tolist())
        logits = unlabelled @ solution.kernel + solution.bias
        return {"loss": float(entropy(keras.ops.softmax(logits.astype(np.float32))))}

    def stage_outputs(
        self, inputs: Tensor, domain: str, encoder: Sequence[keras.Layer] | None = None
    ) -> list[Tensor]:
        pooled, features = super().stage_outputs(inputs, domain, encoder)
        return [pooled, features + self.source_shift if domain == SOURCE else features]

    def _names(self, source: np.ndarray, labels: np.ndarray) -> names.Names | None:
        settings = self.settings
        if settings.names == "no":
            return None
        if not (reads_text(self.backbone) and self.class_names):
            if settings.names == "yes" or settings.prompts:
                raise InputError(
                    "`names` and `prompts` need class names, and siglip_b16 as a `backbone`."
                )
            return None
        kernel = text_kernel(self.backbone, texts_for(self.class_names, settings.prompts))
        found = names.tested(kernel, source, labels)
        return found._replace(is_trusted=found.is_trusted | (settings.names == "yes"))
