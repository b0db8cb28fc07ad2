"""What a run computes on, in words."""

import functools
import os
import platform
import re
import subprocess
import warnings
from pathlib import Path

import keras

from keras_uda.common.console import counted
from keras_uda.network.runtime.backends import backend

_CUDA_CURES = {
    "tensorflow": "On Linux or WSL, run: pip install 'tensorflow[and-cuda]'.",
    "jax": "On Linux or WSL, run: pip install 'jax[cuda12]'.",
    "torch": "Install a CUDA build of torch.",
}


def describe_devices(replicas: int) -> str:
    """Such as `2 x NVIDIA A100, on jax`."""
    name = backend().accelerator_name() or f"{_processor()} ({counted(_cores(), 'core')})"
    return f"{f'{replicas} x ' * (replicas > 1)}{name}, on {keras.backend.backend()}"


@functools.cache
def warn_of_unused_gpu() -> None:
    """The backends fall back to the CPU in silence, or among lines that nobody reads."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1")
    if not (is_hidden or backend().has_accelerator()) and (name := _nvidia_gpu()):
        framework = keras.backend.backend()
        warnings.warn(
            f"This machine has a GPU ({name}), but {framework} runs on the CPU. "
            f"{_CUDA_CURES[framework]} To keep to the CPU, set CUDA_VISIBLE_DEVICES=-1.",
            stacklevel=1,
        )


def _nvidia_gpu() -> str | None:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return names.partition("\n")[0].strip() or None


def _processor() -> str:
    description = Path("/proc/cpuinfo")
    found = description.exists() and re.search(r"model name\s*: (.+)", description.read_text())
    return found[1] if found else f"{platform.processor() or platform.machine()} CPU"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
