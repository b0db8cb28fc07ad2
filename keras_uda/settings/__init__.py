"""Each method's settings and recipes, and the registry of methods.

Nothing here imports a framework: the command line builds its flags from these classes.
"""

from keras_uda.settings import methods
from keras_uda.settings.base import AdaptationSettings, ClusteringSettings, Settings
from keras_uda.settings.fields import setting
from keras_uda.settings.solved import PrototypeSettings, SolvedSettings

__all__ = ["AdaptationSettings", "ClusteringSettings", "Settings", "setting"]

# The methods that take no training steps. The first is the default of `adapt`.
SOLVED_METHODS = GAUSSIAN_PROCESS, PROTOTYPES = "gaussian_process", "prototypes"
FINE_TUNE = "fine_tune"
# A method's name, to its class in `keras_uda.models` and its settings.
METHODS: dict[str, tuple[str, type[Settings]]] = {
    GAUSSIAN_PROCESS: ("GaussianProcess", SolvedSettings),
    PROTOTYPES: ("Prototypes", PrototypeSettings),
    "jcl": ("JCL", methods.JCLSettings),
    "mci": ("MCI", methods.MCISettings),
    "source_only": ("SourceOnly", Settings),
    FINE_TUNE: ("FineTune", methods.FineTuneSettings),
    "self_training": ("SelfTraining", methods.SelfTrainingSettings),
    "hsic": ("HSIC", methods.HSICSettings),
    "dann": ("DANN", methods.DANNSettings),
    "cdan": ("CDAN", methods.AdversarialSettings),
    "dan": ("DAN", methods.DANSettings),
    "coral": ("CORAL", methods.CORALSettings),
    "mcc": ("MCC", methods.MCCSettings),
    "jan": ("JAN", methods.JANSettings),
    "mcd": ("MCD", methods.MCDSettings),
    "mdd": ("MDD", methods.MDDSettings),
    "afn": ("AFN", methods.AFNSettings),
    "bsp": ("BSP", methods.BSPSettings),
    "dsan": ("DSAN", methods.DSANSettings),
    "can": ("CAN", methods.CANSettings),
    "etic": ("ETIC", methods.ETICSettings),
    "shot": ("SHOT", methods.SHOTSettings),
}
TRAINED_METHODS = tuple(method for method in METHODS if method not in SOLVED_METHODS)
# Those that can start from a model without its source. source_only then is that model.
SOURCE_FREE = (*SOLVED_METHODS, "shot", "source_only")
