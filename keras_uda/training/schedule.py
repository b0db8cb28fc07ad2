"""How long a run is, and how far it has come."""

import dataclasses
import math

import numpy as np

from keras_uda.errors import InputError

# Each epoch clusters once, and one or two clusterings leave no time to correct a wrong one.
MIN_DEFAULT_EPOCHS = 5


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}. Received: {value!r}.")


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long a run is, and in what pieces."""

    epochs: int
    steps_per_epoch: int
    batch_size: int
    initial_epoch: int

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @classmethod
    def plan(
        cls,
        rows: int,
        batch_size: int,
        min_steps: int,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        initial_epoch: int = 0,
    ) -> "Schedule":
        """Fill in what the user left open, for a larger domain of `rows`."""
        if steps_per_epoch is None:
            steps_per_epoch = math.ceil(rows / batch_size)
        check_count("steps_per_epoch", steps_per_epoch, least=1)
        if epochs is None:
            epochs = max(MIN_DEFAULT_EPOCHS, math.ceil(min_steps / steps_per_epoch))
        check_count("epochs", epochs, least=1)
        check_count("initial_epoch", initial_epoch, least=0)
        return cls(epochs, steps_per_epoch, batch_size, initial_epoch)


@dataclasses.dataclass
class Progress:
    """With the model's and the optimiser's variables, all that a run needs to go on.

    Attributes:
        seed: of the batches.
        epoch: the first epoch that has not ended.
        step: the first step that has not run, counted over all epochs.
        totals: each logged value, summed over that epoch's steps so far.
        history: the logs of the epochs that have ended.
    """

    seed: int
    pseudo_labels: np.ndarray
    epoch: int = 0
    step: int = 0
    totals: dict[str, float] = dataclasses.field(default_factory=dict)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    finished: bool = False
