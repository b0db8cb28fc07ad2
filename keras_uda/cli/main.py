"""The `keras-uda` program."""

import inspect
import io
import os
import sys
import warnings
from collections.abc import Sequence

from keras_uda import __version__
from keras_uda.cli import benchmark, check, label, train, trained
from keras_uda.cli.flags import as_flags
from keras_uda.errors import InputError, NonFiniteLossError, check_choice
from keras_uda.run.benchmark.grid import Grid
from keras_uda.settings.fields import rules

COMMANDS = {
    "adapt": train.adapt,
    "label": label.main,
    "train": train.train,
    "predict": trained.predict,
    "evaluate": trained.evaluate,
    "export": trained.export,
    "report": trained.report,
    "benchmark": benchmark.main,
    "check": check.main,
}


def _usage() -> str:
    summaries = {name: str(inspect.getdoc(run)).splitlines()[0] for name, run in COMMANDS.items()}
    lines = "\n".join(f"  {name:11}{summary}" for name, summary in summaries.items())
    return (
        f"Usage: keras-uda COMMAND [flags]\n\n{lines}\n\n"
        "Start with: keras-uda adapt SOURCE TARGET. Each command has its own --help."
    )


def _in_flags(message: object) -> str:
    return as_flags(
        str(message),
        {*train.all_rules(), *rules(trained.InputFlags), *rules(Grid), *rules(label.LabelFlags)},
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends in one message, without a traceback."""
    command, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    warnings.formatwarning = lambda message, *place, **more: f"Warning: {_in_flags(message)}\n"
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name may lie outside its encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("--help", "-h"):
            print(_usage())
        elif command == "--version":
            print(__version__)
        else:
            check_choice("command", command, COMMANDS)
            COMMANDS[command](flags)
    except (InputError, NonFiniteLossError, OSError) as error:
        sys.exit(f"Error: {_in_flags(error)}")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
