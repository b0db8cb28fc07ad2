"""Where a model runs: on one device, under `tf.distribute`, or under JAX's `DataParallel`.

The backbone sees one replica's share of a batch. Its outputs are gathered, and every replica
computes the heads and the losses on the whole batch, so the result is that of one device.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_uda.common.workers import Workers
from keras_uda.data.batches import Batch
from keras_uda.errors import InputError
from keras_uda.network.runtime.backends import Function, Logs, Variables, backend
from keras_uda.network.runtime.modes import Change, changed
from keras_uda.ops.tensors import Tensor

Step = Callable[[Batch], Logs]


class Replicas(Workers):
    """One device. The subclasses spread the same calls over several."""

    count = 1
    # Under tf.distribute Keras divides losses by `count`, and batch norm needs synchronising.
    is_strategy = False

    def __init__(self, model: keras.Model) -> None:
        self.model = model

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

    def compile_step(self, step: Step, state: Variables, changes: Sequence[Change]) -> Step:
        """`step`, as a function of this process's share of the inputs and all the labels."""
        run = self._compile(step, state, changes)
        return lambda batch: run(batch._replace(inputs=self._spread(batch.inputs)))

    def compile_inference(self, function: Function, changes: Sequence[Change]) -> Function:
        """`function`, from this process's share of the rows to the outputs of all rows."""
        run = self._compile(function, self.model.variables, changes)
        return lambda rows: run(self._spread(rows))

    def _compile(self, function: Function, state: Variables, changes: Sequence[Change]) -> Function:
        # Replicas run in threads, so the changes are made here, around them all.
        function = changed(changes)(function)
        # XLA cannot compile the collectives between a strategy's replicas.
        xla = not self.is_strategy and getattr(self.model, "jit_compile", False) is True
        return function if self.model.run_eagerly else backend().compile(function, state, xla)

    def _spread(self, inputs: Any) -> Any:
        """Give each local replica its rows."""
        return inputs


class _DataParallel(Replicas):
    """XLA splits a program that is written for the whole batch, batch norm included."""

    def __init__(self, model: keras.Model, distribution: Any) -> None:
        super().__init__(model)
        self.distribution = distribution
        self.count = distribution.device_mesh.devices.size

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

    def compile_step(self, step: Step, state: Variables, changes: Sequence[Change]) -> Step:
        def on_replicas(batch: Batch) -> Logs:
            return self.strategy.experimental_local_results(self.strategy.run(step, (batch,)))[0]

        return super().compile_step(on_replicas, state, changes)

    def compile_inference(self, function: Function, changes: Sequence[Change]) -> Function:
        def on_replicas(rows: Any) -> Tensor:
            return self.strategy.gather(self.strategy.run(function, (rows,)), axis=0)

        return super().compile_inference(on_replicas, changes)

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
        from torch import distributed

        has_joined = distributed.is_available() and distributed.is_initialized()
        if has_joined and distributed.get_world_size() > 1:
            raise InputError(
                "Several devices are not supported on torch: each process would train alone. "
                "Use one device, or the tensorflow or jax backend."
            )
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
