"""How many threads NumPy's linear algebra gets."""

import contextlib
import os
from typing import Any

from threadpoolctl import ThreadpoolController


def sparing_a_core() -> contextlib.AbstractContextManager[Any]:
    """BLAS threads wait for each other, so one that shares its core slows all of them down."""
    libraries = ThreadpoolController().select(user_api="blas")
    allowed = [each["num_threads"] for each in libraries.info()]
    return libraries.limit(limits=max(min([(os.cpu_count() or 1) - 1, *allowed]), 1))
