"""The methods. Each is a `keras.Model`: `Method(backbone, num_classes, **settings)`."""

from keras_uda.models.afn import AFN
from keras_uda.models.base import Method, Term, Update
from keras_uda.models.bsp import BSP
from keras_uda.models.can import CAN
from keras_uda.models.cdan import CDAN
from keras_uda.models.clustering import ClusteringMethod
from keras_uda.models.coral import CORAL
from keras_uda.models.dan import DAN
from keras_uda.models.dann import DANN
from keras_uda.models.dsan import DSAN
from keras_uda.models.etic import ETIC
from keras_uda.models.fine_tune import FineTune
from keras_uda.models.hsic import HSIC
from keras_uda.models.jan import JAN
from keras_uda.models.jcl import JCL
from keras_uda.models.mcc import MCC
from keras_uda.models.mcd import MCD
from keras_uda.models.mci import MCI
from keras_uda.models.mdd import MDD
from keras_uda.models.reference import document
from keras_uda.models.shot import SHOT
from keras_uda.models.solved import GaussianProcess, Prototypes
from keras_uda.models.source_only import SourceOnly
from keras_uda.settings import METHODS

__all__ = [
    "AFN",
    "BSP",
    "CAN",
    "CDAN",
    "CORAL",
    "DAN",
    "DANN",
    "DSAN",
    "ETIC",
    "HSIC",
    "JAN",
    "JCL",
    "MCC",
    "MCD",
    "MCI",
    "MDD",
    "SHOT",
    "ClusteringMethod",
    "FineTune",
    "GaussianProcess",
    "Method",
    "Prototypes",
    "SourceOnly",
    "Term",
    "Update",
]

for _class_name, _ in METHODS.values():
    document(globals()[_class_name])
