"""The mathematics, as pure `keras.ops` functions. Each computes in float32."""

from keras_uda.ops.clustering import spherical_kmeans
from keras_uda.ops.confusion import class_confusion
from keras_uda.ops.contrast import joint_contrastive
from keras_uda.ops.dependence import cond, nocco
from keras_uda.ops.discrepancy import coral, mmd
from keras_uda.ops.information import entropy
from keras_uda.ops.kernels import gaussian_kernel

__all__ = [
    "class_confusion",
    "cond",
    "coral",
    "entropy",
    "gaussian_kernel",
    "joint_contrastive",
    "mmd",
    "nocco",
    "spherical_kmeans",
]
