"""The `keras-uda` program."""

import sys
import warnings
from collections.abc import Sequence

from keras_uda import __version__
from keras_uda.cli import train
from keras_uda.errors import InputError, NonFiniteLossError, check_choice

COMMANDS = {"train": train.main}
USAGE = """Usage: keras-uda COMMAND [flags]

  train    Adapt a classifier from a labelled source to an unlabelled target.

`keras-uda COMMAND --help` lists a command's flags."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A mistake of the user's ends in one message, without a traceback."""
    command, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    warnings.formatwarning = lambda message, *place, **more: f"Warning: {message}\n"
    try:
        if command in ("--help", "-h"):
            print(USAGE)
        elif command == "--version":
            print(__version__)
        else:
            check_choice("command", command, COMMANDS)
            COMMANDS[command](flags)
    except (InputError, NonFiniteLossError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
