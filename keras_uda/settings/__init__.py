"""Each method's settings and recipes, and the registry of methods.

Nothing here imports a framework: the command line builds its flags from these classes.
"""

from keras_uda.settings import baselines
from keras_uda.settings.base import AdaptationSettings, ClusteringSettings, Settings
from keras_uda.settings.fields import setting
from keras_uda.settings.fine_tune import FineTuneSettings
from keras_uda.settings.jcl import JCLSettings
from keras_uda.settings.mci import MCISettings
from keras_uda.settings.solved import PrototypeSettings, SolvedSettings

__all__ = ["AdaptationSettings", "ClusteringSettings", "Settings", "setting"]

# The methods that take no training steps. The first is the default of `adapt`.
SOLVED_METHODS = GAUSSIAN_PROCESS, PROTOTYPES = "gaussian_process", "prototypes"
FINE_TUNE = "fine_tune"
# A method's name, to its class in `keras_uda.models` and its settings.
METHODS: dict[str, tuple[str, type[Settings]]] = {
    GAUSSIAN_PROCESS: ("GaussianProcess", SolvedSettings),
    PROTOTYPES: ("Prototypes", PrototypeSettings),
    "jcl": ("JCL", JCLSettings),
    "mci": ("MCI", MCISettings),
    "source_only": ("SourceOnly", Settings),
    FINE_TUNE: ("FineTune", FineTuneSettings),
    "hsic": ("HSIC", baselines.HSICSettings),
    "dann": ("DANN", baselines.DANNSettings),
    "cdan": ("CDAN", baselines.AdversarialSettings),
    "dan": ("DAN", baselines.DANSettings),
    "coral": ("CORAL", baselines.CORALSettings),
    "mcc": ("MCC", baselines.MCCSettings),
    "jan": ("JAN", baselines.JANSettings),
    "mcd": ("MCD", baselines.MCDSettings),
    "mdd": ("MDD", baselines.MDDSettings),
    "afn": ("AFN", baselines.AFNSettings),
    "bsp": ("BSP", baselines.BSPSettings),
    "dsan": ("DSAN", baselines.DSANSettings),
    "can": ("CAN", baselines.CANSettings),
    "etic": ("ETIC", baselines.ETICSettings),
    "shot": ("SHOT", baselines.SHOTSettings),
}
TRAINED_METHODS = tuple(method for method in METHODS if method not in SOLVED_METHODS)
# Those that can start from a model without its source. source_only then is that model.
SOURCE_FREE = (*SOLVED_METHODS, "shot", "source_only")
