"""Class prototypes that follow the target's clusters, by soft k-means."""

import dataclasses

import numpy as np

from keras_uda.adapters.base import Features
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter, Smoother
from keras_uda.adapters.neighbours import nearest_neighbours, propagate


@dataclasses.dataclass(frozen=True)
class PrototypeAdapter(GaussianProcessAdapter):
    """The default method, with the nearest class mean in the place of its last regression.

    Attributes:
        neighbours: so many nearest images share in an image's pseudo-label.
    """

    pseudo_label_weight: float = 0.5
    neighbours: int = 5

    def smoother(self, features: Features) -> Smoother:
        gram = features.joint_gram
        neighbours = features.cached(
            ("neighbours", self.neighbours),
            lambda: nearest_neighbours(features.target, self.neighbours),
        )

        def smooth(soft: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            shared = propagate(soft, neighbours, 0.5)
            # Each image's product with each class's mean, which is taken without that image.
            products = gram @ shared - gram.diagonal()[:, None] * shared
            slopes = np.sum(products * soft, axis=0) / (np.sum(products**2, axis=0) + 1e-9)
            return products * slopes, shared * slopes

        return smooth
