"""Small tensor helpers that the formulas share."""

from typing import Any, TypeAlias

from keras import ops

Tensor: TypeAlias = Any  # Each backend has a type of its own.


def as_float(values: Tensor) -> Tensor:
    return ops.cast(ops.convert_to_tensor(values), "float32")


def as_int(values: Tensor) -> Tensor:
    return ops.cast(ops.convert_to_tensor(values), "int32")


def as_matrix(name: str, values: Tensor) -> Tensor:
    """The argument of this name in float32. It is refused unless it has two axes."""
    check_rows(**{name: (matrix := as_float(values), 2)})
    return matrix


def unit_rows(rows: Tensor) -> Tensor:
    """Rows scaled to length 1. A zero row stays zero, with a finite gradient."""
    rows = as_float(rows)
    return rows * ops.rsqrt(ops.maximum(ops.sum(rows * rows, axis=1, keepdims=True), 1e-20))


def check_rows(**named: tuple[Tensor, int]) -> None:
    """Require each `name=(tensor, rank)` to have that rank, and all to have as many rows."""
    shapes = {name: tuple(tensor.shape) for name, (tensor, _) in named.items()}
    for name, (_, rank) in named.items():
        if len(shapes[name]) != rank:
            wanted = "(n,)" if rank == 1 else "(n, width)"
            raise ValueError(f"`{name}` must have shape {wanted}. Received: {shapes[name]}.")
    if len({shape[0] for shape in shapes.values() if isinstance(shape[0], int)}) > 1:
        raise ValueError(f"These must have the same number of rows. Received: {shapes}.")
