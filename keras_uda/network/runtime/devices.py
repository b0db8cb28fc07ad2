"""Set up the devices that a run asks for. This must come before a framework first uses one."""

import contextlib
import os
from typing import Any

from keras_uda.common.console import SILENT, Console
from keras_uda.common.framework import backend_name, import_keras
from keras_uda.common.workers import Workers
from keras_uda.errors import InputError, warn

_SUPPORTED = {
    "tensorflow": ("single", "mirrored", "multi_worker"),
    "jax": ("single", "data_parallel"),
    "torch": ("single",),
}


class Devices(contextlib.ExitStack):
    """A run's devices, opened when it first needs its framework, and held until it ends.

    Attributes:
        strategy: with `auto` decided. A run that has not opened them has used a single device.
    """

    def __init__(self, strategy: str, cpu_devices: int) -> None:
        super().__init__()
        self._asked: tuple[str, int] | None = strategy, cpu_devices
        self.strategy, self.workers = "single", Workers()

    def open(self, console: Console = SILENT) -> None:
        if self._asked is None:
            return
        import_keras()

        import keras

        from keras_uda.network.runtime.hardware import describe_devices, warn_of_unused_gpu
        from keras_uda.network.runtime.replicas import replicas_of

        self.strategy, scope = open_strategy(*self._asked)
        self._asked = None
        self.enter_context(scope)
        self.workers = replicas = replicas_of(keras.Model())
        if replicas.is_chief:
            console.say(f"Device: {describe_devices(replicas.count)}")
        warn_of_unused_gpu()

    def __exit__(self, *exception: Any) -> Any:
        self._asked = None
        return super().__exit__(*exception)


def open_strategy(name: str, cpu_devices: int) -> tuple[str, Any]:
    """The strategy with `auto` decided, and the scope to make models in."""
    backend = backend_name()
    if name not in ("auto", *_SUPPORTED[backend]) or (backend == "torch" and cpu_devices > 1):
        asked = f"`strategy={name}`" if cpu_devices == 1 else "More than one device"
        raise InputError(
            f"{asked} is not supported on {backend}, which has: {', '.join(_SUPPORTED[backend])}. "
            "Change `strategy` or `backend`."
        )
    opener = {"tensorflow": _on_tensorflow, "jax": _on_jax, "torch": _on_torch}[backend]
    try:
        return opener(name, cpu_devices)
    except RuntimeError as error:
        raise InputError(
            f"Cannot set up the devices: {error}. Start the run before {backend} is used."
        ) from error


def _on_tensorflow(name: str, cpu_devices: int) -> tuple[str, Any]:
    import tensorflow as tf

    if tf.distribute.has_strategy():  # The caller's own.
        return "mirrored" if name == "auto" else name, contextlib.nullcontext()
    if name == "auto" and os.environ.get("TF_CONFIG"):
        raise InputError(
            "TF_CONFIG is set. A cluster listens on every network interface without "
            "authentication, so ask for it with `strategy=multi_worker`, or say `strategy=single`."
        )
    kind = "GPU"
    if cpu_devices > 1:
        kind, parts = "CPU", [tf.config.LogicalDeviceConfiguration()] * cpu_devices
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices(kind)[0], parts)
    if name == "multi_worker":
        return name, _cluster(tf).scope()
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if name == "mirrored" or (name == "auto" and len(devices) > 1):
        return "mirrored", tf.distribute.MirroredStrategy(devices or None).scope()
    return "single", contextlib.nullcontext()


def _cluster(tf: Any) -> Any:
    cure = "It must list the cluster's workers and name this one; see docs/devices.md."
    if not os.environ.get("TF_CONFIG"):
        raise InputError(f"`strategy=multi_worker` needs the TF_CONFIG variable. {cure}")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except ValueError as error:
        raise InputError(f"Cannot use TF_CONFIG: {error}. {cure}") from error


def _on_jax(name: str, cpu_devices: int) -> tuple[str, Any]:
    import jax
    import keras

    if keras.distribution.distribution() is not None:  # The caller's own.
        return "data_parallel", contextlib.nullcontext()
    if cpu_devices > 1:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    devices = keras.distribution.list_devices("cpu" if cpu_devices > 1 else None)
    if name == "data_parallel" or (name == "auto" and len(devices) > 1):
        return "data_parallel", keras.distribution.DataParallel(devices=devices).scope()
    return "single", contextlib.nullcontext()


def _on_torch(name: str, cpu_devices: int) -> tuple[str, Any]:
    import torch

    if name == "auto" and torch.cuda.device_count() > 1:
        warn("On torch only the first GPU is used. For all of them, choose another `backend`.")
    return "single", contextlib.nullcontext()
