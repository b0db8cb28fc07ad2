"""Answer many callers' images in shared batches, with whichever model is the newest."""

import collections
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from keras_uda.classifier.classifier import Classifier
from keras_uda.common.console import SILENT
from keras_uda.common.store import without_store
from keras_uda.data.domain import ArrayRows, Domain, Rows
from keras_uda.data.images import ImageRows, content_digests
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import warn
from keras_uda.serving.log import Log, Seen

_BATCH_SIZE, MAX_CALLERS = 32, 60
# Encoded files, or one array of inputs.
Inputs = Sequence[bytes] | np.ndarray


class BusyError(Exception):
    """The queue is full."""


class Answered(NamedTuple):
    """For one caller: `Classifier.scored`, with zeros for the files that have `faults`."""

    model: Classifier
    scored: np.ndarray
    faults: dict[int, str]


class Served:
    """A model that is ready to answer at once. `name` tells it from the run's other rounds."""

    def __init__(self, model: Classifier, name: str) -> None:
        self.model, self.name, self.expected = model, name, model.expected()
        self.features = model.extractor.for_repeated_calls()
        # No store has these, so they load all that a pass needs.
        shape = [side or 32 for side in self.expected.read_shape or ()]
        self._scored(ArrayRows(np.random.default_rng().integers(256, size=(1, *shape)).astype("f")))

    def answer(self, batch: Sequence[Inputs], log: Log | None) -> list[Answered]:
        """Several callers' files, or one caller's array."""
        if isinstance(first := batch[0], np.ndarray):
            rows = read_unlabelled(first, "input", self.expected).rows
            return [Answered(self.model, self._scored(rows, log), {})]
        files = [np.frombuffer(file, np.uint8) for own in batch for file in own]
        images = read_unlabelled(Domain(ImageRows(files)), "input", self.expected).rows
        assert isinstance(images, ImageRows)
        # Without levels of the model's, 16-bit files find their own, and so must not be mixed.
        if len(batch) > 1 and images.window and images.reading.white_level is None:
            return [self.answer([own], log)[0] for own in batch]
        faults = {row: text.partition(": ")[2] for row, text in images.unreadable().items()}
        scored = np.zeros((len(files), self.model.num_classes + 1), np.float32)
        if len(readable := np.setdiff1d(range(len(files)), list(faults))):
            scored[readable] = self._scored(images.subset(readable), log)
        ends = np.cumsum([0, *map(len, batch)])
        return [
            Answered(
                self.model,
                scored[start:end],
                {int(row - start): text for row, text in faults.items() if start <= row < end},
            )
            for start, end in itertools.pairwise(ends)
        ]

    def _scored(self, rows: Rows, log: Log | None = None) -> np.ndarray:
        parts = (
            self.model.scored_with_outliers(part) for part in self.features.stream(rows, SILENT)
        )
        scored, is_outlier = map(np.concatenate, zip(*parts, strict=True))
        if log:
            files = rows.files if isinstance(rows, ImageRows) else [None] * len(rows)
            log.add(self.name, self.model, Seen(content_digests(rows), files, scored, is_outlier))
        return np.asarray(scored)


class _Request(NamedTuple):
    inputs: Inputs
    future: Future[Answered]


class Batcher:
    """One thread answers. It takes all that has come in meanwhile, so nobody waits for a batch to
    fill. Setting `served` takes effect with the next batch.
    """

    def __init__(self, served: Served, max_queue: int, log: Log | None = None) -> None:
        self.served, self.max_queue, self.log = served, max_queue, log
        self._queue, self._lock = collections.deque[_Request](), threading.Condition()
        self._callers, self._is_open = 0, True
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def waiting(self) -> int:
        with self._lock:
            return sum(len(request.inputs) for request in self._queue)

    def answer(self, inputs: Inputs) -> Answered:
        with self._lock:
            is_full = self.waiting + len(inputs) > self.max_queue or self._callers >= MAX_CALLERS
            if is_full or not self._is_open:
                raise BusyError
            self._queue.append(request := _Request(inputs, Future()))
            self._callers += 1
            self._lock.notify_all()
        try:
            return request.future.result()
        finally:
            with self._lock:
                self._callers -= 1
                self._lock.notify_all()

    def close(self) -> None:
        """Take no more requests, and wait until those that were taken have their answers."""
        with self._lock:
            self._is_open = False
            self._lock.wait_for(lambda: not self._callers)

    def _work(self) -> None:
        # The store would keep the features of every image that was ever sent.
        with without_store():
            while True:
                self._settle(self._next_batch())

    def _next_batch(self) -> list[_Request]:
        with self._lock:
            self._lock.wait_for(lambda: self._queue)
            batch = [self._queue.popleft()]
            while self._queue and sum(len(each.inputs) for each in batch) < _BATCH_SIZE:
                if any(isinstance(each.inputs, np.ndarray) for each in (batch[0], self._queue[0])):
                    break
                batch.append(self._queue.popleft())
            return batch

    def _settle(self, batch: list[_Request]) -> None:
        try:
            answers = self.served.answer([request.inputs for request in batch], self.log)
        except Exception as error:  # It is one caller's fault, and must cost the others nothing.
            if len(batch) == 1:
                return batch[0].future.set_exception(error)
            for request in batch:
                self._settle([request])
        else:
            for request, answered in zip(batch, answers, strict=True):
                request.future.set_result(answered)


def take_up_new_round(
    batcher: Batcher, name: str | None, open_model: Callable[[], Classifier]
) -> None:
    """The former model answers until the new one is ready, and stays if that cannot be opened."""
    if name not in (None, batcher.served.name):
        try:
            batcher.served = Served(open_model(), name or "")
        except Exception as error:
            warn(f"The new round cannot be served yet: {error}")
