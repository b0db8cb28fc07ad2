"""SGD and Adam with two learning rates, a decay of both, and coupled weight decay.

The schedule is a factor on `learning_rate`, which so stays a plain number that Keras's callbacks
can read and set.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_uda.ops.tensors import Tensor
from keras_uda.settings import Settings


def inverse_decay(progress: Tensor) -> Tensor:
    """The share of the first learning rate that is left at `progress`, from 0 to 1."""
    return ops.power(1 + 10 * progress, -0.75)


def cosine_decay(progress: Tensor) -> Tensor:
    """A share that rises for a tenth of the run, and ends at 0 (Loshchilov and Hutter, 2017)."""
    return ops.minimum(0.05 + 9.5 * progress, 1.0) * (1 + ops.cos(math.pi * progress)) / 2


class TwoRates(keras.optimizers.Optimizer):
    """A mixin for a stock optimiser. Its loop sets `rate_shares` and `rate_decay` once, and
    `progress` each step.
    """

    def __init__(self, coupled_decay: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coupled_decay = coupled_decay
        self.rate_shares: Sequence[float] = ()
        self.rate_decay: Callable[[Tensor], Tensor] = inverse_decay
        self.progress = self.add_variable((), name="progress")

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if self.coupled_decay:
            # Keras's own weight decay bypasses the momentum, and is ten times weaker for it.
            gradient = gradient + self.coupled_decay * ops.convert_to_tensor(variable)
        # The way that Keras documents for a subclass to find a variable's own state.
        share = self.rate_shares[self._get_variable_index(variable)]
        rate = ops.convert_to_tensor(learning_rate) * share * self.rate_decay(self.progress)
        super().update_step(gradient, variable, rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "coupled_decay": self.coupled_decay}


@keras.saving.register_keras_serializable(package="keras_uda")
class TwoRateSGD(TwoRates, keras.optimizers.SGD):
    pass


@keras.saving.register_keras_serializable(package="keras_uda")
class TwoRateAdam(TwoRates, keras.optimizers.Adam):
    pass


def make_optimizer(settings: Settings) -> TwoRates:
    if settings.optimizer == "sgd":
        return TwoRateSGD(settings.weight_decay, learning_rate=settings.learning_rate, momentum=0.9)
    return TwoRateAdam(settings.weight_decay, learning_rate=settings.learning_rate)


def portable_config(config: dict[str, Any]) -> dict[str, Any]:
    """On torch, Keras names a stock optimiser by a module that only loads where torch does."""
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {
        k: portable_config(value) if isinstance(value, dict) else value
        for k, value in config.items()
    }
