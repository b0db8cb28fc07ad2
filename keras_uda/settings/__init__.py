"""Each method's settings and recipes, and the registry of methods.

Nothing here imports a framework: the command line builds its flags from these classes.
"""

from keras_uda.settings import baselines
from keras_uda.settings.base import AdaptationSettings, Settings
from keras_uda.settings.fields import setting
from keras_uda.settings.jcl import JCLSettings
from keras_uda.settings.mci import MCISettings
from keras_uda.settings.prototypes import PrototypeSettings

__all__ = ["AdaptationSettings", "Settings", "setting"]

# A method's name, to its class in `keras_uda.models` and its settings.
METHODS: dict[str, tuple[str, type[Settings]]] = {
    "jcl": ("JCL", JCLSettings),
    "mci": ("MCI", MCISettings),
    "source_only": ("SourceOnly", Settings),
    "hsic": ("HSIC", baselines.HSICSettings),
    "dann": ("DANN", baselines.DANNSettings),
    "cdan": ("CDAN", baselines.AdversarialSettings),
    "dan": ("DAN", baselines.DANSettings),
    "coral": ("CORAL", baselines.CORALSettings),
    "mcc": ("MCC", baselines.MCCSettings),
}
# With those that take no training steps.
PROTOTYPES = "prototypes"
ALL_METHODS: dict[str, tuple[str, type[Settings]]] = {
    **METHODS,
    PROTOTYPES: ("Prototypes", PrototypeSettings),
}
