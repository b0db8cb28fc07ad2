"""The methods. Each is a `keras.Model`: `Method(backbone, num_classes, **settings)`."""

from keras_uda.models.base import Method, Term
from keras_uda.models.cdan import CDAN
from keras_uda.models.coral import CORAL
from keras_uda.models.dan import DAN
from keras_uda.models.dann import DANN
from keras_uda.models.hsic import HSIC
from keras_uda.models.jcl import JCL
from keras_uda.models.mcc import MCC
from keras_uda.models.mci import MCI
from keras_uda.models.prototypes import Prototypes
from keras_uda.models.source_only import SourceOnly

__all__ = [
    "CDAN",
    "CORAL",
    "DAN",
    "DANN",
    "HSIC",
    "JCL",
    "MCC",
    "MCI",
    "Method",
    "Prototypes",
    "SourceOnly",
    "Term",
]
