"""Class prototypes that follow the target, with the class names as knowledge."""

import dataclasses
import types
from collections.abc import Sequence

import keras
import numpy as np

from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.data.prompts import texts_for
from keras_uda.data.taught import with_new_classes
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample, sample_with_each_class
from keras_uda.features.texts import reads_text, text_kernel
from keras_uda.labelling import names, prototypes
from keras_uda.labelling.following import follow_head, without_shares
from keras_uda.labelling.prototypes import MEANS
from keras_uda.labelling.pseudo_labels import unit
from keras_uda.labelling.summaries import stand_ins
from keras_uda.labelling.teaching import mended
from keras_uda.labelling.votes import softmax
from keras_uda.models.base import Method
from keras_uda.ops import entropy
from keras_uda.ops.tensors import Tensor
from keras_uda.roles import SOURCE
from keras_uda.settings.prototypes import PrototypeSettings

# Means and a covariance settle long before this, and memory stays bounded.
_MAX_IMAGES = 50_000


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
    needs_source = False

    def build_training_state(self) -> None:
        super().build_training_state()
        self.source_shift = self.add_weight(
            shape=(self.feature_width,), initializer="zeros", trainable=False, name="source_shift"
        )
        # What the latest `fit` found. In a plain object, which Keras does not track.
        self.found = types.SimpleNamespace(names=None, solution=None)

    def solve(self, source: Domain | None, target: Domain) -> dict[str, float]:
        if self.class_weights is not None:
            raise InputError("prototypes weighs every class alike, and takes no class_weight.")
        is_summarised = source is None and self.remembered.source is not None
        if source is None and (summary := self.remembered.source):
            rows, labels = stand_ins(summary)
            source = with_new_classes(Domain(ArrayRows(rows), labels), target)
        if source is None and (self.settings.names == "yes" or self.settings.prompts):
            raise InputError(
                "`names` and `prompts` need the `source`, or a model that has a summary of it."
            )
        some, taught = sample(len(target), _MAX_IMAGES), target.taught
        if taught is not None:
            some = np.union1d(some, np.flatnonzero(taught >= 0))
            taught = taught[some]
        features = target.rows.take(some)
        # An inherited neck has the former head's logits behind the backbone's features.
        more = self.feature_width - features.shape[1]
        solution = None if source is None else self._from_source(source, unit(features), taught)
        # Matching the means alone would take a skew for the shift. The head is the safer guide.
        if solution is None or (is_summarised and solution.follows == MEANS and taught is None):
            kernel, bias = self.classifier.get_weights()
            logits, bias = (
                without_shares(each, self.learnt.target_shares)
                for each in (self.predictor.logits(ArrayRows(features)), bias)
            )
            settings = self.settings
            found = follow_head(
                unit(features), logits, taught, settings.rounds, settings.neighbours
            )
            solution, votes = found.solution, found.votes
            kernel = np.pad(found.kernel, [(0, more), (0, 0)]) + found.head_weight * kernel
            bias = found.bias + found.head_weight * bias
        else:
            kernel, bias = np.pad(solution.kernel, [(0, more), (0, 0)]), solution.bias
            votes = softmax(unit(features) @ solution.kernel + bias)
        self.found.solution = solution
        variables = self.classifier.kernel, self.classifier.bias, self.source_shift
        values = kernel, bias, np.pad(solution.shift, (0, more))
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value.astype(np.float32))
        self.learnt = dataclasses.replace(self.learnt, target_shares=solution.shares.tolist())
        return {"loss": float(entropy(votes.astype(np.float32)))}

    def _from_source(
        self, source: Domain, target: np.ndarray, taught: np.ndarray | None
    ) -> prototypes.Solution:
        assert source.labels is not None
        rows = sample_with_each_class(source.labels, _MAX_IMAGES)
        labelled = unit(source.rows.take(rows)), source.labels[rows]
        self.found.names = found = self._names(*labelled)
        hints = found and names.hints(found, *labelled)
        rounds, neighbours = self.settings.rounds, self.settings.neighbours
        solution = prototypes.solve(
            *labelled, target, self.num_classes, hints, rounds, neighbours, taught
        )
        return solution if taught is None else mended(solution, *labelled, target, taught)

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
