"""How a setting is declared and checked."""

import dataclasses
import math
import numbers
from typing import Any

from keras_uda.errors import InputError, check_choice


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a setting means and may be. `kind` is bool, int, float, str, or tuple (of ints)."""

    help: str
    kind: type
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = math.inf
    # Whether a flag that is given again adds to its value, with a comma between.
    repeatable: bool = False

    def check(self, name: str, value: Any) -> Any:
        """The value as a plain Python object, or an error that states the rule."""
        if self.kind is str:
            if self.choices:
                check_choice(name, value, self.choices)
            elif not value:
                raise InputError(f"{name} is empty. Give it a value, or leave it out.")
            return value
        if self.kind is bool:
            if not isinstance(value, bool):
                raise InputError(f"{name} must be True or False. Received: {value!r}.")
            return value
        if self.kind is tuple:
            if not isinstance(value, list | tuple):
                raise InputError(f"{name} must be a list of whole numbers. Received: {value!r}.")
            member = dataclasses.replace(self, kind=int)
            return tuple(member.check(f"Each of {name}", number) for number in value)
        whole = self.kind is int
        is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
        if not (is_number and math.isfinite(value) and self.low <= value <= self.high):
            wanted = "a whole number" if whole else "a number"
            if self.high < math.inf:
                wanted += f" from {self.low:g} to {self.high:g}"
            elif self.low > -math.inf:
                wanted += f" of at least {self.low:g}"
            raise InputError(f"{name} must be {wanted}. Received: {value!r}.")
        return self.kind(value)


def setting(default: Any, help: str, kind: type | None = None, **limits: Any) -> Any:
    """Declare a field of a settings dataclass. It also becomes a flag.

    Args:
        default: its value in the `default` recipe. `None` is a valid one.
        help: what `--helpfull` says of it.
        kind: `bool`, `int`, `float`, `str`, or `tuple` of integers; by default the default's type.
        **limits: `choices` for a text, and `low` (by default 0) and `high` for a number.

    >>> setting(0.1, "The weight of the gap between the means.", high=10).default
    0.1
    """
    rule = Rule(help, kind or type(default), **limits)
    return dataclasses.field(default=default, metadata={"rule": rule})


def inherited(parent: Any, name: str, default: Any) -> Any:
    """Declare a parent class's setting again, with another default."""
    return dataclasses.field(default=default, metadata={"rule": rules(parent)[name]})


def rules(settings_class: Any) -> dict[str, Rule]:
    """The rule of each setting of a class, by name."""
    return {field.name: field.metadata["rule"] for field in dataclasses.fields(settings_class)}
