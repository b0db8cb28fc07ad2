"""A method of the user's, named as `file.py:Class`."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from keras_uda.common.framework import choose_backend, import_keras
from keras_uda.errors import InputError


def names_a_file(method: object) -> bool:
    return isinstance(method, str) and (".py:" in method or method.endswith(".py"))


def load_method(name: str, backend: str | None) -> Any:
    """Import the file, once, as Python would a script's neighbour. That loads Keras."""
    file, _, class_name = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"Name the method's class too, as in {name}:Means.")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{file} does not exist. A method of your own is named as file.py:Class.")
    choose_backend(backend)
    import_keras()
    loaded = (m for m in list(sys.modules.values()) if _file_of(m) == str(path))
    module = next(loaded, None) or _imported(path)
    if not hasattr(found := getattr(module, class_name, None), "settings_class"):
        raise InputError(f"{file} has no subclass of keras_uda.models.Method named {class_name!r}.")
    return found


def _file_of(module: object) -> str | None:
    return getattr(module, "__dict__", {}).get("__file__")


def _imported(path: Path) -> Any:
    # Another module of that name must stay what it is.
    name = f"_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
