"""The `keras-uda` program."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from keras_uda import __version__
from keras_uda.cli import flags
from keras_uda.cli.commands import COMMANDS, STARTS_RUNS, flags_of
from keras_uda.cli.help import help_of, in_flags, overview
from keras_uda.errors import InputError, NonFiniteLossError, check_choice
from keras_uda.run.benchmark.variants import Variant
from keras_uda.run.own_method import load_method, names_a_file
from keras_uda.settings.fields import Rule, rules


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends in one message, without a traceback."""
    name, *words = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    warnings.formatwarning = lambda message, *place, **more: f"Warning: {in_flags(message, name)}\n"
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name may lie outside its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if name in ("--help", "-h"):
            print(overview())
        elif name == "--version":
            print(__version__)
        else:
            _run(name, words)
    except (InputError, NonFiniteLossError, OSError) as error:
        sys.exit(f"Error: {in_flags(error, name)}")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)


def _run(name: str, words: Sequence[str]) -> None:
    check_choice("command", name, COMMANDS)
    if {"--help", "-h", "--helpfull"} & set(words):
        print(help_of(name, "--helpfull" in words))
        return
    command, known = COMMANDS[name], flags_of(name)
    if name in STARTS_RUNS:
        known |= _flags_of_own_methods(words, "methods" if name == "benchmark" else "method")
    given = flags.parse(words, known, command.positional)
    options = given if name in STARTS_RUNS else flags.checked(command, given)
    getattr(importlib.import_module(f"{__package__}.{command.module}"), name)(options)


def _flags_of_own_methods(words: Sequence[str], flag: str) -> dict[str, Rule]:
    """The settings of the methods that `flag` names as `file.py:Class`."""
    backend, known = [None, *flags.values_of(words, "backend")][-1], dict[str, Rule]()
    for name in ",".join(flags.values_of(words, flag)).split(","):
        if names_a_file(name := Variant.of(name).method):
            known |= rules(load_method(name, backend).settings_class)
    return known
