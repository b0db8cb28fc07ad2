"""Variants of a method, such as `jcl+contrastive_weight=0`, and sweeps of one setting."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from keras_uda.errors import InputError, check_choice
from keras_uda.settings.fields import Rule

# The plus of an exponent, as in 1e+3, starts no setting.
_PLUS = r"\s*\+\s*(?=\w+\s*=)"
_TRUTHS = {"true": True, "false": False}


class Variant(NamedTuple):
    """A method's name or class, and the settings that it changes, as they were typed."""

    method: Any
    changes: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, asked: Any) -> Self:
        """
        >>> Variant.of("jcl+temperature=1e+3 + warmup = 0").changes
        (('temperature', '1e+3'), ('warmup', '0'))
        """
        if not isinstance(asked, str):
            return cls(asked)
        method, *pairs = re.split(_PLUS, asked.strip())
        return cls(method, tuple(map(_name_and_value, pairs)))

    @property
    def suffix(self) -> str:
        return "".join(f"+{name}={text}" for name, text in self.changes)

    def settings(self, rules: Mapping[str, Rule]) -> dict[str, Any]:
        """The changes as values. `rules` are those of the method's settings."""
        for name, _ in self.changes:
            check_choice("setting", name, rules)
        return {name: _value(text, rules[name].kind) for name, text in self.changes}


class Sweep(NamedTuple):
    """A setting, and its values as they were typed."""

    name: str
    values: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> Self:
        name, values = _name_and_value(text)
        if not (name and all(each := tuple(map(str.strip, values.split(","))))):
            raise InputError(f"`sweep` looks like temperature=0.05,0.1. Received: {text}.")
        return cls(name, tuple(dict.fromkeys(each)))

    def over(self, variant: Variant) -> list[Variant]:
        if self.name in dict(variant.changes):
            raise InputError(f"`sweep` changes {self.name}, and so does one of the `methods`.")
        changes = ((*variant.changes, (self.name, value)) for value in self.values)
        return [Variant(variant.method, each) for each in changes]


def _name_and_value(pair: str) -> tuple[str, str]:
    name, _, value = pair.partition("=")
    return name.strip(), value.strip()


def _value(text: str, kind: type) -> Any:
    """A text that is not of its kind stays as it is, and the setting's rule then refuses it."""
    try:
        if kind is tuple:
            return [int(part) for part in text.split("x") if part]
        return _TRUTHS.get(text.lower(), text) if kind is bool else kind(text)
    except ValueError:
        return text
