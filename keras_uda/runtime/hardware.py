"""What a run computes on, in words."""

import os
import platform
import re
from pathlib import Path

import keras

from keras_uda.console import counted
from keras_uda.runtime.backends import backend


def describe_devices(replicas: int) -> str:
    """Such as `2 x NVIDIA A100, on jax`."""
    name = backend().accelerator_name() or f"{_processor()} ({counted(_cores(), 'core')})"
    return f"{f'{replicas} x ' * (replicas > 1)}{name}, on {keras.backend.backend()}"


def _processor() -> str:
    description = Path("/proc/cpuinfo")
    found = description.exists() and re.search(r"model name\s*: (.+)", description.read_text())
    return found[1] if found else f"{platform.processor() or platform.machine()} CPU"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
