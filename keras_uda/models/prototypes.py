"""Class prototypes that follow the target, with the class names as knowledge."""

import dataclasses
import types
from collections.abc import Sequence

import keras
import numpy as np

from keras_uda.data.domain import Domain
from keras_uda.data.prompts import texts_for
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample, sample_with_each_class
from keras_uda.features.texts import reads_text, text_kernel
from keras_uda.labelling import names, prototypes
from keras_uda.labelling.pseudo_labels import unit
from keras_uda.labelling.teaching import mended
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
        rows = sample_with_each_class(source.labels, _MOST_IMAGES)
        others, taught = sample(len(target), _MOST_IMAGES), target.taught
        if taught is not None:
            others = np.union1d(others, np.flatnonzero(taught >= 0))
            taught = taught[others]
        labelled = unit(source.rows.take(rows)), source.labels[rows]
        self.found.names = found = self._names(*labelled)
        hints = found and names.hints(found, *labelled)
        settings, unlabelled = self.settings, unit(target.rows.take(others))
        solution = prototypes.solve(
            *labelled,
            unlabelled,
            self.num_classes,
            hints,
            settings.rounds,
            settings.neighbours,
            taught,
        )
        if taught is not None:
            solution = mended(solution, *labelled, unlabelled, taught)
        self.found.solution = solution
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
        found = self.tested_names(source, labels)
        is_forced = self.settings.names == "yes"
        return found and found._replace(is_trusted=found.is_trusted | is_forced)

    def tested_names(self, source: np.ndarray, labels: np.ndarray) -> names.Names | None:
        """What the class names are worth on these features of length 1, if they are read."""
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
        return names.tested(kernel, source, labels)
