"""Read a dataset again during training, so that its random augmentation is drawn afresh."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_uda.data.domain import Domain
from keras_uda.data.streams import Stream, as_part, as_stream, class_names_of

# An endless dataset is read an epoch at a time, but in no smaller pieces: they are clustered.
MIN_PASS_ROWS = 1024


class Passes:
    """One of `fit`'s two arguments, as often as it is asked for.

    Args:
        row_rank: that of one input row, if it is known.
        steps: `steps_per_epoch`, without which an endless dataset has no passes.
    """

    def __init__(self, data: Any, role: str, row_rank: int | None, steps: int | None) -> None:
        self.data, self.role, self.steps = data, role, steps
        # A finite dataset is handed on as it is, so the rank of its rows need not be known yet.
        self.stream = as_stream(data, role, row_rank or 0)
        self.is_endless = bool(self.stream and self.stream.is_endless and steps)
        if self.is_endless and row_rank is None:
            self.stream = as_stream(data, role, None)
        # A generator is used up by its first pass.
        self.may_vary = self.is_endless or bool(self.stream and not isinstance(data, Iterator))
        self.count = 0

    def next(self) -> Any:
        """The next pass, in a form that `read_parts` takes."""
        self.count += 1
        if self.is_endless:
            assert self.stream is not None
            batches = self._piece(iter(self.stream.batches))
            return Stream(batches, self.stream.batched, True, False, class_names_of(self.data))
        if self.count > 1 and hasattr(self.data, "on_epoch_end"):
            self.data.on_epoch_end()
        return self.data

    def _piece(self, batches: Iterator[Any]) -> Iterator[Any]:
        rows = steps = 0
        while rows < MIN_PASS_ROWS or steps < (self.steps or 0):
            yield (batch := next(batches))
            rows, steps = rows + max(len(as_part(batch, self.role).inputs), 1), steps + 1

    def distinct(self, domain: Domain) -> Domain:
        """A piece of an endless dataset may go round its images several times."""
        if not self.is_endless:
            return domain
        first = np.unique(domain.rows.digests(), axis=0, return_index=True)[1]
        return domain if len(first) == len(domain) else domain.subset(np.sort(first))
