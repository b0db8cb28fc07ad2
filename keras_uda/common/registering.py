"""Make our classes known to `keras.saving.load_model`, without importing Keras before its time."""

import importlib
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def import_with_keras(*modules: str) -> None:
    """Import `modules` now if Keras is loaded, and else as soon as it is."""
    watcher = _Watcher(modules)
    sys.meta_path.insert(0, watcher)
    watcher.finish_if_due()


class _Watcher(threading.local):
    """Finds nothing itself. It follows the imports of Keras and of this package, then leaves.

    One of our modules may be what imports Keras, and the models need that module whole. So the
    moment is the end of the outermost of these imports.
    """

    def __init__(self, modules: tuple[str, ...]) -> None:
        self.modules = modules
        self.depth = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "keras" and not name.startswith("keras_uda."):
            return None
        later = [
            f for f in sys.meta_path if not isinstance(f, _Watcher) and hasattr(f, "find_spec")
        ]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader = _Followed(spec.loader, self)  # type: ignore[assignment]
        return spec

    def finish_if_due(self) -> None:
        if "keras" in sys.modules and not self.depth and self in sys.meta_path:
            sys.meta_path.remove(self)
            for module in self.modules:
                importlib.import_module(module)


class _Followed:
    """A loader that tells the watcher when its module has run."""

    def __init__(self, loader: Any, watcher: _Watcher) -> None:
        self.loader, self.watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self.loader
        self.watcher.depth += 1
        try:
            self.loader.exec_module(module)
        finally:
            self.watcher.depth -= 1
        self.watcher.finish_if_due()
