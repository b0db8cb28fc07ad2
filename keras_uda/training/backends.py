"""All that differs between TensorFlow, JAX and torch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_uda.layers.substitution import run_on_values
from keras_uda.ops.tensors import Tensor

Variables = Sequence[keras.Variable]
Logs = dict[str, Tensor]
Objective = Callable[[], tuple[Tensor, Logs]]


class Backend:
    """Differentiates and compiles functions that read and assign Keras variables."""

    def gradients(
        self, objective: Objective, trained: Variables, state: Variables
    ) -> tuple[list[Tensor], Logs]:
        """The gradients of `objective`'s first result, and its second.

        `state` lists every variable that it touches. Its assignments are kept.
        """
        raise NotImplementedError

    def compile(
        self, function: Callable[[Any], Any], state: Variables, xla: bool
    ) -> Callable[[Any], Any]:
        """`function`, made fast. It takes and returns nested arrays, and touches only `state`."""
        return function

    def infer(self, function: Callable[[Any], Any], inputs: Tensor) -> Tensor:
        """Call `function` where no gradient will be asked for."""
        return function(inputs)

    def has_accelerator(self) -> bool:
        raise NotImplementedError


class _TensorFlow(Backend):
    def gradients(
        self, objective: Objective, trained: Variables, state: Variables
    ) -> tuple[list[Tensor], Logs]:
        import tensorflow as tf

        values = [variable.value for variable in trained]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values)
            loss, logs = objective()
        gradients = tape.gradient(loss, values, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], logs

    def compile(
        self, function: Callable[[Any], Any], state: Variables, xla: bool
    ) -> Callable[[Any], Any]:
        import tensorflow as tf

        return tf.function(lambda inputs: function(inputs), jit_compile=xla, autograph=False)

    def has_accelerator(self) -> bool:
        import tensorflow as tf

        return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


class _Jax(Backend):
    def gradients(
        self, objective: Objective, trained: Variables, state: Variables
    ) -> tuple[list[Tensor], Logs]:
        import jax

        def pure(values: list[Tensor]) -> tuple[Tensor, Any]:
            given = dict(zip(map(id, trained), values, strict=True))
            current = [given.get(id(variable), variable.value) for variable in state]
            (loss, logs), updates = run_on_values(objective, state, current)
            return loss, (logs, updates)

        gradients, (logs, updates) = jax.grad(pure, has_aux=True)([v.value for v in trained])
        _assign(state, updates)
        return gradients, logs

    def compile(
        self, function: Callable[[Any], Any], state: Variables, xla: bool
    ) -> Callable[[Any], Any]:
        import jax

        @jax.jit
        def pure(values: list[Tensor], inputs: Any) -> tuple[Any, dict[int, Tensor]]:
            return run_on_values(lambda: function(inputs), state, values)

        def run(inputs: Any) -> Any:
            outputs, updates = pure([variable.value for variable in state], inputs)
            _assign(state, updates)
            return outputs

        return run

    def has_accelerator(self) -> bool:
        import jax

        return bool(jax.default_backend() != "cpu")


class _Torch(Backend):
    def gradients(
        self, objective: Objective, trained: Variables, state: Variables
    ) -> tuple[list[Tensor], Logs]:
        import torch

        loss, logs = objective()
        values = [variable.value for variable in trained]
        gradients = torch.autograd.grad(loss, values, allow_unused=True, materialize_grads=True)
        return list(gradients), {name: value.detach() for name, value in logs.items()}

    def infer(self, function: Callable[[Any], Any], inputs: Tensor) -> Tensor:
        import torch

        with torch.no_grad():
            return function(inputs)

    def has_accelerator(self) -> bool:
        return bool(keras.ops.zeros(1).device.type != "cpu")


def _assign(variables: Variables, updates: dict[int, Tensor]) -> None:
    for index, value in updates.items():
        variables[index].assign(value)


@functools.cache
def backend() -> Backend:
    """The adapter for the backend that Keras runs on."""
    return {"tensorflow": _TensorFlow, "jax": _Jax, "torch": _Torch}[keras.backend.backend()]()
