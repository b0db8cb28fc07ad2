"""Errors whose message is meant for the user: the cause, and the cure.

A message names an option as Python does, in backticks. The command line shows that as a flag.
"""

import warnings
from collections.abc import Collection, Mapping

# The exact kernel losses keep some twenty n-by-n matrices for their gradient: 5 GB at this size.
MAX_EXACT_ROWS = 8192


class InputError(ValueError):
    """The data or a setting cannot be used."""


class NonFiniteLossError(FloatingPointError):
    """A loss term became NaN or infinite."""


class IncompleteRunWarning(UserWarning):
    """A run has its model and its results, but lacks its export or its report."""


def warn(message: str) -> None:
    """Tell the user of a problem that does not stop the work."""
    warnings.warn(message, stacklevel=2)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among `choices`, and list them."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. Valid values: {', '.join(choices)}.")


def check_format(what: str, version: int, newest: int) -> None:
    """Refuse what a later release stored."""
    if version > newest:
        raise InputError(
            f"This {what} has format version {version}, and this keras_uda reads up to {newest}. "
            "Upgrade keras_uda."
        )


def differences(stored: Mapping[str, object], wanted: Mapping[str, object]) -> list[str]:
    """Describe how two runs' settings differ. Those that only one of them has do not count."""
    return [
        f"{name} is {value} there and {wanted.get(name)} here"
        for name, value in stored.items()
        if name in wanted and wanted[name] != value
    ]


def check_same_settings(
    folder: object, stored: Mapping[str, object], wanted: Mapping[str, object], cure: str = ""
) -> None:
    """Refuse a folder that holds another run."""
    if found := differences(stored, wanted):
        raise InputError(
            f"{folder} holds a run with other settings or data: {'; '.join(found)}. "
            f"Choose another folder.{cure}"
        )


def check_exact_rows(rows: int | None, rank: int | None) -> None:
    if rank is None and rows is not None and rows > MAX_EXACT_ROWS:
        raise InputError(
            f"Exact COND and NOCCO take at most {MAX_EXACT_ROWS:,} rows, and here are {rows:,}. "
            "Set `rank` (256, say) to approximate them, or use fewer rows."
        )
