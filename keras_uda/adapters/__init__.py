"""Classifiers for the target that are solved for on frozen features, in NumPy alone.

To add one, write a dataclass with `fit(features, rng)` and add it to `ADAPTERS`. It then has a
line in `keras-uda benchmark --budgets`.
"""

from keras_uda.adapters.base import Adapter, Features, LinearHead, Posterior
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.probes import CentredLogistic, LinearProbe
from keras_uda.adapters.prototypes import PrototypeAdapter

__all__ = ["ADAPTERS", "Adapter", "Features", "LinearHead", "Posterior"]

ADAPTERS: dict[str, type[Adapter]] = {
    "gaussian_process": GaussianProcessAdapter,
    "prototypes": PrototypeAdapter,
    "linear_probe": LinearProbe,
    "centred_logistic": CentredLogistic,
}
