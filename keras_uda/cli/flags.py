"""absl flags from declared settings."""

import difflib
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from keras_uda.errors import InputError
from keras_uda.settings.fields import Rule

_DEFINE = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_list,
}


def parse(arguments: Sequence[str], rules: Mapping[str, Rule]) -> dict[str, Any]:
    """The flags that were given, on the command line or in a `--flagfile`."""
    values = flags.FlagValues()
    for name, rule in rules.items():
        _DEFINE[rule.kind](name, None, rule.help, flag_values=values)  # type: ignore[operator]
    try:
        _, *stray = values(["keras-uda", *arguments])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, rules, n=1)
        hint = f"Did you mean --{close[0]}?" if close else "See --help."
        raise InputError(f"Unknown flag --{error.flagname}. {hint}") from error
    except flags.Error as error:
        raise InputError(f"{error}. See --help.") from error
    if stray:
        raise InputError(f"Unexpected argument {stray[0]!r}. Flags look like --name=value.")

    given: dict[str, Any] = {name: values[name].value for name in rules if values[name].present}
    for name, value in given.items():
        if rules[name].kind is tuple:
            given[name] = [int(part) if part.isdecimal() else part for part in value]
    return given


def describe(name: str, rule: Rule, default: Any) -> str:
    """One flag's entry in `--help`."""
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    head = f"  --{name}" + (f"={'|'.join(rule.choices)}" if rule.choices else "")
    text = rule.help if default is None else f"{rule.help} Default: {shown}."
    return f"{head}\n{textwrap.fill(text, 100, initial_indent=' ' * 6, subsequent_indent=' ' * 6)}"
