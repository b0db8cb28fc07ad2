"""The methods. Each is a `keras.Model`: `Method(backbone, num_classes, **settings)`."""

import keras

from keras_uda.models.adversarial import BSP, CDAN, DANN, MDD
from keras_uda.models.base import Method, Term, Update
from keras_uda.models.can import CAN
from keras_uda.models.clustering import ClusteringMethod
from keras_uda.models.discrepancy import CORAL, DAN, DSAN, ETIC, HSIC, JAN
from keras_uda.models.jcl import JCL
from keras_uda.models.mcd import MCD
from keras_uda.models.mci import MCI
from keras_uda.models.reference import document
from keras_uda.models.regularization import AFN, MCC
from keras_uda.models.self_training import SelfTraining
from keras_uda.models.shot import SHOT
from keras_uda.models.solved import GaussianProcess, Prototypes
from keras_uda.models.supervised import FineTune, SourceOnly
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
    "SelfTraining",
    "SourceOnly",
    "Term",
    "Update",
]

for _class_name, _ in METHODS.values():
    # A stored model is found by this registered name, whatever module its class is in by then.
    keras.saving.register_keras_serializable("keras_uda")(globals()[_class_name])
    document(globals()[_class_name])
