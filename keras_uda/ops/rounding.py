"""Weights as small whole numbers, with a scale for each output."""

import numpy as np

# Processors without VNNI add two products of 8 bits in 16, which weights of 8 bits can overflow.
_LARGEST = 63


def rounded(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of `(inputs, outputs)`: the int8 weights and their scales. Their product rounds to the same.

    >>> rounded(np.float32([[0.63], [-0.104]]))[0].ravel().tolist()
    [63, -10]
    """
    scales = np.maximum(np.abs(kernel).max(axis=0), np.float32(1e-12)) / _LARGEST
    return np.round(kernel / scales).astype(np.int8), scales
