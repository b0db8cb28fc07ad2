"""Each method's settings and recipes, and the registry of methods.

Nothing here imports a framework: the command line builds its flags from these classes.
"""

from keras_uda.settings.base import Settings
from keras_uda.settings.jcl import JCLSettings
from keras_uda.settings.mci import MCISettings

# A method's name, to its class in `keras_uda.models` and its settings.
METHODS: dict[str, tuple[str, type[Settings]]] = {
    "jcl": ("JCL", JCLSettings),
    "mci": ("MCI", MCISettings),
    "source_only": ("SourceOnly", Settings),
}
