"""Linear algebra that TF32 cannot reach.

From Ampere on, NVIDIA's GPUs round the factors of a float32 product to 10 bits unless told
otherwise, and the kernel losses subtract nearly equal products. JAX can be told for one product.
TensorFlow and torch have only a switch for the whole process, so there these run in float64,
and their gradients with them.
"""

import contextlib
from collections.abc import Iterator

import keras
from keras import ops

from keras_uda.ops.tensors import Tensor


def matmul(left: Tensor, right: Tensor) -> Tensor:
    if keras.backend.backend() == "jax":
        import jax

        return jax.numpy.matmul(left, right, precision="highest")
    if not may_use_tf32():
        return ops.matmul(left, right)
    # Keras's own product would turn float64 back into float32.
    return ops.cast(ops.cast(left, "float64") @ ops.cast(right, "float64"), "float32")


def whiten(matrix: Tensor, columns: Tensor) -> Tensor:
    """`L^-1 columns`, where `L L'` is the positive definite `matrix`."""
    # JAX asks for the highest precision in these, and in their gradients, by itself.
    if keras.backend.backend() == "jax" or not may_use_tf32():
        return ops.linalg.solve_triangular(ops.linalg.cholesky(matrix), columns, lower=True)
    matrix, columns = ops.cast(matrix, "float64"), ops.cast(columns, "float64")
    if keras.backend.backend() == "torch":
        from torch import linalg

        whitened = linalg.solve_triangular(linalg.cholesky(matrix), columns, upper=False)
    else:
        import tensorflow as tf

        whitened = tf.linalg.triangular_solve(tf.linalg.cholesky(matrix), columns, lower=True)
    return ops.cast(whitened, "float32")


def may_use_tf32() -> bool:
    """On TensorFlow or torch. torch's switch is off by default, and may be set at any time."""
    if keras.backend.backend() == "torch":
        import torch

        return bool(torch.cuda.is_available())
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


@contextlib.contextmanager
def true_float32() -> Iterator[None]:
    """Turn TF32 off for a while, to compare a result with one from another device."""
    with contextlib.ExitStack() as stack:
        if keras.backend.backend() == "jax":
            import jax

            stack.enter_context(jax.default_matmul_precision("highest"))
        elif keras.backend.backend() == "torch":
            import torch

            for part in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
                stack.callback(setattr, part, "fp32_precision", part.fp32_precision)
                part.fp32_precision = "ieee"
        else:
            import tensorflow as tf

            switch = tf.config.experimental.enable_tensor_float_32_execution
            stack.callback(switch, tf.config.experimental.tensor_float_32_execution_enabled())
            switch(False)
        yield
