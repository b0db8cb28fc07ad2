"""The processes of a run, as far as they exchange messages. Imports no framework."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from keras_uda.errors import InputError


class Workers:
    """One process. A cluster's subclass has more, and exchanges messages between them."""

    workers = 1
    worker = 0

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def exchange(self, message: bytes) -> list[bytes]:
        """Every worker's message, the chief's first. All workers must call it together."""
        return [message]

    def alone(self, action: Callable[[], Any]) -> Any:
        """Call `action` outside the distribution strategy, without the other workers."""
        if self.workers == 1:
            return action()
        # Keras's saving makes scratch variables, and in the strategy's scope each would be sent
        # to the other workers. A scope belongs to its thread.
        with ThreadPoolExecutor(1) as outside:
            return outside.submit(action).result()

    def from_chief(self, produce: Callable[[], bytes]) -> bytes:
        """Call `produce` on the chief alone, and send its result, or its error, to all workers."""
        if self.workers == 1:
            return produce()
        try:
            message = b"+" + produce() if self.is_chief else b""
        except (InputError, OSError) as error:
            message = b"-" + str(error).encode()
        message = self.exchange(message)[0]
        if message.startswith(b"-"):
            raise InputError(message[1:].decode())
        return message[1:]

    def broadcast_from_chief(self, produce: Callable[[], Any]) -> Any:
        """`from_chief`, for what JSON can hold."""
        return json.loads(self.from_chief(lambda: json.dumps(produce()).encode()))

    def on_any(self, marks: np.ndarray) -> np.ndarray:
        """Which entries of a boolean vector are set on any worker."""
        messages = self.exchange(marks.tobytes())
        return np.any([np.frombuffer(each, bool) for each in messages], axis=0)
