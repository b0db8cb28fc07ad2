"""Errors whose message is meant for the user: the cause, and the cure."""

from collections.abc import Collection


class InputError(ValueError):
    """The data or a setting cannot be used."""


class NonFiniteLossError(FloatingPointError):
    """A loss term became NaN or infinite."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among `choices`, and list them."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. Valid values: {', '.join(choices)}.")
