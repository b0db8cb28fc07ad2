"""The `keras-uda` program."""

import inspect
import io
import os
import sys
import warnings
from collections.abc import Sequence

from keras_uda import __version__
from keras_uda.cli import benchmark, check, download, explain, label, serve, train, trained
from keras_uda.cli.flags import as_flags
from keras_uda.errors import InputError, NonFiniteLossError, check_choice
from keras_uda.run.benchmark.grid import Grid
from keras_uda.settings.fields import rules

COMMANDS = {
    "adapt": train.adapt,
    "label": label.main,
    "train": train.train,
    "predict": trained.predict,
    "explain": explain.main,
    "evaluate": trained.evaluate,
    "serve": serve.main,
    "export": trained.export,
    "report": trained.report,
    "benchmark": benchmark.main,
    "check": check.main,
    "download": download.main,
}


def _usage() -> str:
    summaries = {name: str(inspect.getdoc(run)).splitlines()[0] for name, run in COMMANDS.items()}
    lines = "\n".join(f"  {name:11}{summary}" for name, summary in summaries.items())
    return (
        f"Usage: keras-uda COMMAND [flags]\n\n{lines}\n\n"
        "Start with: keras-uda adapt SOURCE TARGET. Each command has its own --help."
    )


def flags_of(command: str) -> set[str]:
    of_a_run = set(train.all_rules())
    declared = {
        "label": label.LabelFlags,
        "predict": trained.PredictFlags,
        "explain": explain.ExplainFlags,
        "evaluate": trained.InputFlags,
        "serve": serve.ServeFlags,
        "export": trained.ExportFlags,
        "report": trained.ReportFlags,
        "check": check.CheckFlags,
        "download": download.DownloadFlags,
    }
    if command in declared:
        return set(rules(declared[command]))
    return of_a_run - {"method", "seed"} | set(rules(Grid)) if command == "benchmark" else of_a_run


def in_flags(message: object, command: str) -> str:
    """A library's message, whose options are spelt as this command's flags, or as another's."""
    text = as_flags(str(message), flags_of(command))
    for other in COMMANDS:
        text = as_flags(text, flags_of(other), f"{other}'s ")
    return text


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends in one message, without a traceback."""
    command, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    warnings.formatwarning = lambda message, *place, **more: (
        f"Warning: {in_flags(message, command)}\n"
    )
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
        sys.exit(f"Error: {in_flags(error, command)}")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
