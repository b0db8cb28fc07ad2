"""How many threads the numerical libraries get."""

import contextlib
import functools
import os
from typing import Any

from threadpoolctl import ThreadpoolController


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def sparing_a_core() -> contextlib.AbstractContextManager[Any]:
    """BLAS threads wait for each other, so one that shares its core slows all of them down."""
    allowed = [each["num_threads"] for each in _blas_libraries().info()]
    return _blas_libraries().limit(limits=max(min([(os.cpu_count() or 1) - 1, *allowed]), 1))


@functools.cache
def _blas_libraries() -> ThreadpoolController:
    """Finding them takes longer than a small refit. SciPy brings one of its own."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")
