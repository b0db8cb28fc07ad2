"""The `train` command."""

import importlib.util
import os
import platform
from collections.abc import Sequence

from keras_uda.cli import flags
from keras_uda.errors import InputError
from keras_uda.experiments.config import RunConfig, configure
from keras_uda.settings import METHODS, Settings
from keras_uda.settings.fields import rules


def main(arguments: Sequence[str]) -> None:
    if {"--help", "-h", "--helpfull"} & set(arguments):
        print(_help())
        return
    known = rules(RunConfig)
    for _, settings_class in METHODS.values():
        known |= rules(settings_class)
    config, settings = configure(**flags.parse(arguments, known))
    _choose_backend(config.backend)

    from keras_uda.experiments.run import run

    run(config, settings)


def _choose_backend(name: str | None) -> None:
    name = name or os.environ.get("KERAS_BACKEND") or "tensorflow"
    rules(RunConfig)["backend"].check("backend", name)
    if importlib.util.find_spec(name) is None:
        raise InputError(f"The {name} backend is not installed. Run: pip install {name}")
    os.environ["KERAS_BACKEND"] = name
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow leaves oneDNN off on older x86 processors, where it more than doubles speed.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _help() -> str:
    lines = [
        "Usage: keras-uda train [flags] [--flagfile=FILE]",
        "",
        "Adapt a classifier from a labelled source to an unlabelled target.",
        "Without --source and --target, run the built-in digits task.",
    ]
    shared = rules(Settings)
    sections = [("The run", RunConfig, rules(RunConfig)), ("Every method", Settings, shared)]
    for method, (_, settings_class) in METHODS.items():
        own = {name: rule for name, rule in rules(settings_class).items() if name not in shared}
        sections += [(f"--method={method}", settings_class, own)] if own else []
    for title, defaults, section in sections:
        lines += ["", f"{title}:"]
        lines += [flags.describe(n, rule, getattr(defaults, n)) for n, rule in section.items()]
    return "\n".join(lines)
