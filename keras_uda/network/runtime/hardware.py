"""What a run computes on, in words."""

import functools
import os
import platform
import re
import subprocess
from pathlib import Path

import keras

from keras_uda.common.console import counted
from keras_uda.common.threads import usable_cores
from keras_uda.errors import warn
from keras_uda.network.runtime.backends import backend

_CUDA_CURES = {
    "tensorflow": "On Linux or WSL, run: pip install 'tensorflow[and-cuda]'.",
    "jax": "On Linux or WSL, run: pip install 'jax[cuda12]'.",
    "torch": "Install a CUDA build of torch.",
}


def describe_devices(replicas: int) -> str:
    """Such as `2 x NVIDIA A100, on jax`."""
    name = backend().accelerator_name() or f"{_processor()} ({counted(usable_cores(), 'core')})"
    return f"{f'{replicas} x ' * (replicas > 1)}{name}, on {keras.backend.backend()}"


@functools.cache
def warn_of_unused_gpu() -> None:
    """The backends fall back to the CPU in silence, or among lines that nobody reads."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1")
    if not (is_hidden or backend().has_accelerator()) and (name := _nvidia_gpu()):
        framework = keras.backend.backend()
        warn(
            f"This machine has a GPU ({name}), but {framework} runs on the CPU. "
            f"{_CUDA_CURES[framework]} To keep to the CPU, set CUDA_VISIBLE_DEVICES=-1."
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
