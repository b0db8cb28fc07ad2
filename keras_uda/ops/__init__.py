"""The mathematics, as pure `keras.ops` functions. Each computes in float32."""

from keras_uda.ops.clustering import spherical_kmeans
from keras_uda.ops.contrast import joint_contrastive
from keras_uda.ops.dependence import cond, nocco
from keras_uda.ops.information import entropy
from keras_uda.ops.kernels import gaussian_kernel

__all__ = ["cond", "entropy", "gaussian_kernel", "joint_contrastive", "nocco", "spherical_kmeans"]
