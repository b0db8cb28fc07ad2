"""The methods. Each is a `keras.Model`: `Method(backbone, num_classes, **settings)`."""

from keras_uda.models.jcl import JCL
from keras_uda.models.mci import MCI
from keras_uda.models.source_only import SourceOnly

__all__ = ["JCL", "MCI", "SourceOnly"]
