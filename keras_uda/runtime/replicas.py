"""Where a model runs: on one device, under `tf.distribute`, or under JAX's `DataParallel`.

The backbone sees one replica's share of a batch. Its outputs are gathered, and every replica
computes the heads and the losses on the whole batch, so the result is that of one device.
"""

import contextlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from keras_uda.data.batches import Batch
from keras_uda.errors import InputError
from keras_uda.ops.tensors import Tensor
from keras_uda.runtime.backends import Logs, Variables, backend

Step = Callable[[Batch], Logs]
# Wraps the function that runs all replicas, once, and not in each replica's own thread.
Mode = Callable[[Callable[[Any], Any]], Callable[[Any], Any]]


class Replicas:
    """One device. The subclasses spread the same calls over several."""

    count = 1
    workers = 1
    worker = 0
    # Under tf.distribute Keras divides losses by `count`, and batch norm needs synchronising.
    is_strategy = False

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def share(self, rows: int) -> slice:
        """The part of a batch that this process reads."""
        size = rows // self.workers
        return slice(self.worker * size, (self.worker + 1) * size)

    def rounded_up(self, rows: int) -> int:
        """The least batch size from `rows` on that the replicas divide."""
        return -(-rows // self.count) * self.count

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where new variables must be made."""
        return contextlib.nullcontext()

    def compile_step(self, step: Step, state: Variables, mode: Mode) -> Step:
        """`step`, as a function of this process's share of the inputs and all the labels."""
        return self._compiled(mode(step), state)

    def compile_inference(
        self, function: Callable[[Tensor], Tensor], mode: Mode
    ) -> Callable[[Any], Tensor]:
        """`function`, from this process's share of the rows to the outputs of all rows."""
        return self._compiled(mode(function), self.model.variables)

    def exchange(self, message: bytes) -> list[bytes]:
        """Every worker's message, the chief's first. All workers must call it together."""
        return [message]

    def alone(self, action: Callable[[], Any]) -> Any:
        """Do what the other workers take no part in."""
        if self.workers == 1:
            return action()
        # Keras's saving makes scratch variables, and in the strategy's scope each would be sent
        # to the other workers. A scope belongs to its thread.
        with ThreadPoolExecutor(1) as outside:
            return outside.submit(action).result()

    def from_chief(self, produce: Callable[[], bytes]) -> bytes:
        """What `produce` gives on the chief, which alone calls it. Its refusal reaches all."""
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
        return np.any(
            [np.frombuffer(each, bool) for each in self.exchange(marks.tobytes())], axis=0
        )

    def _compiled(self, function: Callable[[Any], Any], state: Variables) -> Callable[[Any], Any]:
        if self.model.run_eagerly:
            return function
        return backend().compile(function, state, getattr(self.model, "jit_compile", 0) is True)


class _DataParallel(Replicas):
    """XLA splits a program that is written for the whole batch, batch norm included."""

    def __init__(self, model: keras.Model, distribution: Any) -> None:
        super().__init__(model)
        self.distribution = distribution
        self.count = distribution.device_mesh.devices.size

    def compile_step(self, step: Step, state: Variables, mode: Mode) -> Step:
        run = super().compile_step(step, state, mode)
        return lambda batch: run(batch._replace(inputs=self._spread(batch.inputs)))

    def compile_inference(
        self, function: Callable[[Tensor], Tensor], mode: Mode
    ) -> Callable[[Any], Tensor]:
        run = super().compile_inference(function, mode)
        return lambda rows: run(self._spread(rows))

    def _spread(self, inputs: Any) -> Any:
        import jax

        def place(rows: np.ndarray) -> Tensor:
            layout = self.distribution.get_data_layout(rows.shape)
            return jax.device_put(rows, layout.backend_layout)

        return keras.tree.map_structure(place, inputs)


class _Strategy(Replicas):
    is_strategy = True

    def __init__(self, model: keras.Model, strategy: Any) -> None:
        super().__init__(model)
        self.strategy = strategy
        self.count = strategy.num_replicas_in_sync
        numbers = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        local = [int(number) for number in strategy.experimental_local_results(numbers)]
        self.local_count = len(local)
        self.workers, self.worker = self.count // len(local), local[0] // len(local)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope()

    def compile_step(self, step: Step, state: Variables, mode: Mode) -> Step:
        def on_replicas(batch: Batch) -> Logs:
            return self.strategy.experimental_local_results(self.strategy.run(step, (batch,)))[0]

        run = self._compiled(mode(on_replicas), state)
        return lambda batch: run(batch._replace(inputs=self._spread(batch.inputs)))

    def compile_inference(
        self, function: Callable[[Tensor], Tensor], mode: Mode
    ) -> Callable[[Any], Tensor]:
        def on_replicas(rows: Any) -> Tensor:
            return self.strategy.gather(self.strategy.run(function, (rows,)), axis=0)

        run = self._compiled(mode(on_replicas), ())
        return lambda rows: run(self._spread(rows))

    def exchange(self, message: bytes) -> list[bytes]:
        if self.workers == 1:
            return [message]
        # Collectives take no bytes, so these travel as whole numbers, behind their count.
        framed = len(message).to_bytes(8, "little") + message + bytes(-len(message) % 8)
        words = np.frombuffer(framed, "<i8")
        parts = self._per_replica([words, *[words[:0]] * (self.local_count - 1)])
        stream, messages = self.strategy.gather(parts, axis=0).numpy().tobytes(), []
        for _ in range(self.workers):
            size = int.from_bytes(stream[:8], "little")
            messages.append(stream[8 : 8 + size])
            stream = stream[8 + size + -size % 8 :]
        return messages

    def _compiled(self, function: Callable[[Any], Any], state: Variables) -> Callable[[Any], Any]:
        # XLA cannot compile the collectives between replicas.
        return function if self.model.run_eagerly else backend().compile(function, state, False)

    def _spread(self, inputs: Any) -> Any:
        return keras.tree.map_structure(
            lambda rows: self._per_replica(np.split(rows, self.local_count)), inputs
        )

    def _per_replica(self, parts: Sequence[np.ndarray]) -> Any:
        import tensorflow as tf

        return self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(parts[context.replica_id_in_sync_group % len(parts)])
        )


def replicas_of(model: keras.Model) -> Replicas:
    """The replicas that `model` was made for, or a refusal of what is not supported."""
    name, distribution = keras.backend.backend(), keras.distribution.distribution()
    if distribution is not None:
        is_data_parallel = isinstance(distribution, keras.distribution.DataParallel)
        if name != "jax" or not is_data_parallel or distribution.num_processes > 1:
            raise InputError(
                f"{type(distribution).__name__} on {name} is not supported here. Use DataParallel "
                "on jax in one process, or tf.distribute on tensorflow."
            )
        return _DataParallel(model, distribution)
    if name == "torch":
        _refuse_torch_distributed()
    if name == "tensorflow" and (strategy := _strategy_of(model)):
        return _Strategy(model, strategy)
    return Replicas(model)


def _strategy_of(model: keras.Model) -> Any:
    import tensorflow as tf

    strategy = model.distribute_strategy
    # Their variables are mirrored even on one device, and must be updated through the strategy.
    supported = tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy
    if not isinstance(strategy, supported):
        if strategy.num_replicas_in_sync == 1:
            return None
        raise InputError(
            f"{type(strategy).__name__} is not supported. "
            "Use MirroredStrategy or MultiWorkerMirroredStrategy."
        )
    for weight in model.weights:
        if not strategy.extended.variable_created_in_scope(weight.value):
            raise InputError(
                f"The weight {weight.path} was made outside the strategy's scope. "
                "Make both the backbone and the method inside `with strategy.scope():`."
            )
    return strategy


def _refuse_torch_distributed() -> None:
    import torch.distributed as distributed

    joined = distributed.is_available() and distributed.is_initialized()
    if joined and distributed.get_world_size() > 1:
        raise InputError(
            "Several devices are not supported on torch: each process would train alone. "
            "Use one device, or the tensorflow or jax backend."
        )
