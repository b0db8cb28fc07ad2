"""Spare a frozen backbone: compute its features once, and work on those."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from keras_uda.data.domain import Domain, FeatureRows
from keras_uda.training.inference import Inference

if TYPE_CHECKING:
    from keras_uda.models.base import Method


class FrozenFeatures:
    """The backbone's present features of a domain, through the cache on disk."""

    def __init__(self, model: "Method", verbose: int) -> None:
        self.model = model
        self.verbose = verbose
        self.extract = Inference(lambda inputs: model.pooled(inputs, training=False), model)

    def of(self, domain: Domain) -> Domain:
        if isinstance(domain.rows, FeatureRows):
            return domain
        title = f"Computing the features of {len(domain)} rows, once" if self.verbose else None
        rows = self.extract.cached(domain.rows, self.model.backbone, title)
        return dataclasses.replace(domain, rows=rows)


def predictor(
    model: "Method", domain: Domain, features: FrozenFeatures
) -> Callable[[], np.ndarray]:
    """A function that gives the model's probabilities for a domain, sparing a frozen backbone."""
    if model.settings.finetune == "none":
        domain, inference = features.of(domain), Inference(model.classify, model)
    else:
        inference = Inference(model, model)
    return lambda: inference.all(domain.rows)
