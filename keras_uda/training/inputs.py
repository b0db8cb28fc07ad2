"""The two domains that `fit` was given, and their later passes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain, split_off
from keras_uda.data.images import check_readable, scaled_beside, window_in
from keras_uda.data.inputs import read_labelled, read_pair, read_unlabelled
from keras_uda.data.passes import Passes
from keras_uda.errors import InputError
from keras_uda.network.step import Step
from keras_uda.training.validation import Validation


class Inputs:
    """What one call of `fit` was given to learn from.

    Attributes:
        source, target: the first pass of each. The source lacks what `validation` holds out.
        batch_size: that of the source's own batches.
    """

    def __init__(
        self, model: Step, source: Any, target: Any, steps: int | None, validation: Validation
    ) -> None:
        _check_given(model, source, target)
        self.model, self.expected = model, model.expected_in_training
        rank = None if self.expected.shape is None else len(self.expected.shape)
        self.passes = {
            role: Passes(data, role, rank, steps)
            for role, data in ((SOURCE, source), (TARGET, target))
        }
        source, target = (each.next() for each in self.passes.values())
        self.batch_size: int | None = None
        if source is None:
            target = read_unlabelled(target, TARGET, self.expected)
        else:
            source, target, self.batch_size = read_pair(source, target, self.expected)
            source = self.passes[SOURCE].distinct(source)
            if rank is None:  # Later passes have the rank that the source has shown.
                shape = (None,) * len(source.rows.shape)
                self.expected = dataclasses.replace(self.expected, shape=shape)
        self.target: Domain = self.passes[TARGET].distinct(target)
        check_readable(source and source.rows, self.target.rows)
        window = window_in(source) or model.learnt.window
        source = source and scaled_beside(source, window_in(self.target))
        self.target = scaled_beside(self.target, window)
        model.augmentation.check((source or self.target).rows.shape)
        self.first = {SOURCE: source, TARGET: self.target}
        self.source = validation.taken_from(source)
        self.validation = validation

    def later_passes(self) -> dict[str, Iterator[Domain]]:
        """The later passes of each domain whose passes differ by more than their order.

        A frozen backbone's features are computed once, so it gets one pass of a finite dataset.
        """
        found, model = {}, self.model
        for role, passes in self.passes.items():
            is_read = role == SOURCE or model.needs_target
            if is_read and passes.may_vary and (passes.is_endless or not model.is_frozen):
                second = self._read(role)
                if _contents(second) != _contents(self.first[role]):
                    found[role] = self._passes_from(role, self._to_train_on(role, second))
        return found

    def _passes_from(self, role: str, second: Domain) -> Iterator[Domain]:
        yield self.model.predictor.cached(second)
        while True:
            yield self.model.predictor.cached(self._to_train_on(role, self._read(role)))

    def _read(self, role: str) -> Domain:
        passes = self.passes[role]
        if role == SOURCE:
            return passes.distinct(read_labelled(passes.next(), role, self.expected).domain)
        return passes.distinct(read_unlabelled(passes.next(), role, self.expected))

    def _to_train_on(self, role: str, domain: Domain) -> Domain:
        if role == TARGET or not self.validation.held_out_share:
            return domain
        if not np.array_equal(domain.labels, self.first[role].labels):  # type: ignore[arg-type]
            raise InputError(
                "The source has other images, in another order, each time that it is read, so "
                "validation_split cannot keep any out of training. Give validation_data."
            )
        return split_off(domain, self.validation.held_out_share)[0]


def _contents(domain: Domain) -> set[bytes]:
    return set(map(bytes, domain.rows.digests()))


def _check_given(model: Step, source: Any, target: Any) -> None:
    name = type(model).__name__
    if target is None and model.needs_target:
        alone = "" if model.needs_source else ", or fit(target=images) without a source"
        raise InputError(
            f"{name} needs a target domain. Call fit(source, target), "
            f"with a labelled source and an unlabelled target{alone}."
        )
    if source is None and model.needs_source:
        raise InputError(f"{name} needs the source's images. Without, use SHOT or GaussianProcess.")
    if source is None and not model.has_learnt:
        raise InputError(
            f"This {name} has learnt nothing yet. Give it a source, or make it by from_model()."
        )
