"""All that differs between TensorFlow, JAX and torch."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras

from keras_uda.layers.substitution import run_on_values
from keras_uda.ops.tensors import Tensor

Variables = Sequence[keras.Variable]
Optimizer: TypeAlias = keras.optimizers.Optimizer
Function = Callable[[Any], Any]
Logs = dict[str, Tensor]
Objective = Callable[[], tuple[Tensor, Logs]]
Gradients = tuple[list[Tensor], Logs]
# NVIDIA's first generation with bfloat16, by its compute capability.
_AMPERE = 8


class Backend:
    """Differentiates and compiles functions that read and assign Keras variables."""

    def gradients(self, objective: Objective, trained: Variables, state: Variables) -> Gradients:
        """The gradients of `objective`'s first result, and its second.

        `state` lists every variable that it touches. Its assignments are kept.
        """
        raise NotImplementedError

    def apply(
        self, optimizer: Optimizer, gradients: list[Tensor], trained: Variables, known: Variables
    ) -> None:
        """Update `trained` by every replica's gradients. The optimiser was built for `known`."""
        optimizer.apply(gradients, trained)

    def gather(self, rows: Tensor) -> Tensor:
        """The rows of all replicas, in order, with their gradients."""
        return rows

    def compile(self, function: Function, state: Variables, xla: bool) -> Function:
        """`function`, made fast. It takes and returns nested arrays, and touches only `state`."""
        return function

    def infer(self, function: Function, inputs: Tensor) -> Tensor:
        """Call `function` where no gradient will be asked for."""
        return function(inputs)

    def accelerator_name(self) -> str | None:
        """The name of the accelerator that this backend computes on, if there is one."""
        raise NotImplementedError

    def has_accelerator(self) -> bool:
        return self.accelerator_name() is not None

    def has_fast_bfloat16(self) -> bool:
        """Whether the hardware computes in bfloat16, and this backend is faster for it."""
        raise NotImplementedError

    def least_batch(self) -> int:
        """The fewest rows that are worth running at once."""
        return 1

    # The backend's own kernel for batch norm in training, if Keras's several steps are slower:
    # from `(n, height, width, channels)`, scale, offset and epsilon to the outputs, the batch's
    # mean and its unbiased variance.
    fused_batch_norm: Callable[..., tuple[Tensor, Tensor, Tensor]] | None = None


class _TensorFlow(Backend):
    def gradients(self, objective: Objective, trained: Variables, state: Variables) -> Gradients:
        import tensorflow as tf

        values = [variable.value for variable in trained]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values)
            loss, logs = objective()
        gradients = tape.gradient(loss, values, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], logs

    def apply(
        self, optimizer: Optimizer, gradients: list[Tensor], trained: Variables, known: Variables
    ) -> None:
        import tensorflow as tf

        context = tf.distribute.get_replica_context()
        if context.num_replicas_in_sync > 1:
            # Each replica has differentiated the whole loss, and the optimiser sums over them.
            gradients = [gradient / context.num_replicas_in_sync for gradient in gradients]
            if _inspects_gradients(optimizer):
                # It does that before its sum. So give one replica the sum, and the others zeros,
                # which are NaN wherever the sum is not finite.
                is_first = tf.cast(context.replica_id_in_sync_group == 0, tf.float32)
                gradients = [total * is_first for total in context.all_reduce("sum", gradients)]
        optimizer.apply(gradients, trained)

    def gather(self, rows: Tensor) -> Tensor:
        import tensorflow as tf

        context = tf.distribute.get_replica_context()
        if context is None or context.num_replicas_in_sync == 1:
            return rows
        shape = (rows.shape[0] * context.num_replicas_in_sync, *rows.shape[1:])
        # A function's own input, as cached features are, lies on no device, and a gather needs one.
        return tf.ensure_shape(context.all_gather(tf.identity(rows), axis=0), shape)

    def compile(self, function: Function, state: Variables, xla: bool) -> Function:
        import tensorflow as tf

        # TensorFlow counts traces by code object, and would take many models for one that retraces.
        own = functools.partial(lambda inputs: function(inputs))
        return tf.function(own, jit_compile=xla, autograph=False)

    def accelerator_name(self) -> str | None:
        import tensorflow as tf

        for device in tf.config.get_visible_devices():
            if device.device_type != "CPU":
                details = tf.config.experimental.get_device_details(device)
                return str(details.get("device_name", device.device_type))
        return None

    def has_fast_bfloat16(self) -> bool:
        import tensorflow as tf

        if gpus := tf.config.get_visible_devices("GPU"):
            details = map(tf.config.experimental.get_device_details, gpus)
            return all(each.get("compute_capability", (0,))[0] >= _AMPERE for each in details)
        return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and _cpu_has_bfloat16()

    def least_batch(self) -> int:
        # With oneDNN, a lone image gets a reference convolution that is hundreds of times slower.
        return 1 if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" else 2

    def fused_batch_norm(
        self, images: Tensor, scale: Tensor, offset: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        import tensorflow as tf

        return tuple(tf.compat.v1.nn.fused_batch_norm(images, scale, offset, epsilon=epsilon))


class _Jax(Backend):
    def gradients(self, objective: Objective, trained: Variables, state: Variables) -> Gradients:
        import jax

        def pure(values: list[Tensor]) -> tuple[Tensor, Any]:
            given = dict(zip(map(id, trained), values, strict=True))
            current = [given.get(id(variable), variable.value) for variable in state]
            (loss, logs), updates = run_on_values(objective, state, current)
            return loss, (logs, updates)

        gradients, (logs, updates) = jax.grad(pure, has_aux=True)([v.value for v in trained])
        _assign(state, updates)
        return gradients, logs

    def apply(
        self, optimizer: Optimizer, gradients: list[Tensor], trained: Variables, known: Variables
    ) -> None:
        # Loss scaling branches, and JAX allows no assignment inside a branch.
        given = dict(zip(map(id, trained), gradients, strict=True))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Gradients do not exist")
            weights, state = optimizer.stateless_apply(
                [v.value for v in optimizer.variables],
                [given.get(id(v)) for v in known],
                [v.value for v in known],
            )
        _assign([*known, *optimizer.variables], dict(enumerate([*weights, *state])))

    def compile(self, function: Function, state: Variables, xla: bool) -> Function:
        import jax

        @jax.jit
        def pure(values: list[Tensor], inputs: Any) -> tuple[Any, dict[int, Tensor]]:
            return run_on_values(lambda: function(inputs), state, values)

        def run(inputs: Any) -> Any:
            outputs, updates = pure([variable.value for variable in state], inputs)
            _assign(state, updates)
            return outputs

        return run

    def accelerator_name(self) -> str | None:
        import jax

        return None if jax.default_backend() == "cpu" else str(jax.devices()[0].device_kind)

    def has_fast_bfloat16(self) -> bool:
        import jax

        device = jax.devices()[0]
        capability = str(getattr(device, "compute_capability", "0")).split(".")[0]
        return device.platform == "tpu" or (capability.isdecimal() and int(capability) >= _AMPERE)


class _Torch(Backend):
    def gradients(self, objective: Objective, trained: Variables, state: Variables) -> Gradients:
        import torch

        loss, logs = objective()
        values = [variable.value for variable in trained]
        gradients = torch.autograd.grad(loss, values, allow_unused=True, materialize_grads=True)
        return list(gradients), {name: value.detach() for name, value in logs.items()}

    def infer(self, function: Function, inputs: Tensor) -> Tensor:
        import torch

        with torch.no_grad():
            return function(inputs)

    def accelerator_name(self) -> str | None:
        import torch

        device = keras.ops.zeros(1).device
        if device.type == "cpu":
            return None
        return str(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type)

    def has_fast_bfloat16(self) -> bool:
        import torch

        if torch.cuda.is_available():
            return bool(torch.cuda.get_device_capability()[0] >= _AMPERE)
        return not self.has_accelerator() and _cpu_has_bfloat16()

    def fused_batch_norm(
        self, images: Tensor, scale: Tensor, offset: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        import torch

        mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)
        outputs = torch.nn.functional.batch_norm(
            images.permute(0, 3, 1, 2), mean, variance, scale, offset, True, 1.0, epsilon
        )
        return outputs.permute(0, 2, 3, 1), mean, variance


def _cpu_has_bfloat16() -> bool:
    """Only Linux says. Elsewhere the answer is no, and `precision` can be set by hand."""
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def _inspects_gradients(optimizer: keras.optimizers.Optimizer) -> bool:
    clips = optimizer.clipnorm or optimizer.global_clipnorm or optimizer.clipvalue
    return bool(clips) or isinstance(optimizer, keras.optimizers.LossScaleOptimizer)


def _assign(variables: Variables, updates: dict[int, Tensor]) -> None:
    for index, value in updates.items():
        variables[index].assign(value)


@functools.cache
def backend() -> Backend:
    """The adapter for the backend that Keras runs on."""
    return {"tensorflow": _TensorFlow, "jax": _Jax, "torch": _Torch}[keras.backend.backend()]()
