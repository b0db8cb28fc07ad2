"""absl flags from declared settings."""

import difflib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from keras_uda.common.files import read_lines
from keras_uda.errors import InputError
from keras_uda.settings import fields
from keras_uda.settings.fields import Rule

Options = TypeVar("Options")

_DEFINE = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_list,
}


def parse(
    arguments: Sequence[str], rules: Mapping[str, Rule], positional: Sequence[str] = ()
) -> dict[str, Any]:
    """The flags that were given, on the command line or in a `--flagfile`.

    Bare words are the values of the last of the `positional` flags that are not given by name.
    """
    values = flags.FlagValues()
    for name, rule in rules.items():
        define: Any = flags.DEFINE_multi_string if rule.repeatable else _DEFINE[rule.kind]
        define(name, None, rule.help, flag_values=values)
    try:
        _, *stray = values(["keras-uda", *_expanded(arguments)])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, rules, n=1)
        hint = f"Did you mean --{close[0]}?" if close else "See --help."
        raise InputError(f"Unknown flag --{error.flagname}. {hint}") from error
    except flags.Error as error:
        raise InputError(f"{error}. See --help.") from error
    open_places = [name for name in positional if not values[name].present]
    if extra := stray[len(open_places) :]:
        raise InputError(f"Unexpected argument {extra[0]!r}. Flags look like --name=value.")

    given: dict[str, Any] = {name: values[name].value for name in rules if values[name].present}
    for name, value in given.items():
        if rules[name].kind is tuple:
            given[name] = [int(part) if part.isdecimal() else part for part in value]
        elif rules[name].repeatable:
            given[name] = ",".join(value)
    return dict(zip(open_places[len(open_places) - len(stray) :], stray, strict=True)) | given


def as_words(given: Mapping[str, Any]) -> Iterator[str]:
    """The flags that `parse` would turn into these values."""
    for name, value in given.items():
        if isinstance(value, bool):
            yield f"--{name}" if value else f"--no{name}"
        else:
            parts = value if isinstance(value, list | tuple) else [value]
            yield f"--{name}={','.join(map(str, parts))}"


def values_of(arguments: Sequence[str], name: str) -> list[str]:
    """The values of one flag, before it is known which other flags there are."""
    words = [*_expanded(arguments), ""]
    return [
        word.partition("=")[2] if "=" in word else following
        for word, following in itertools.pairwise(words)
        if word.partition("=")[0] in (f"--{name}", f"-{name}")
    ]


def checked(declared: type[Options], given: Mapping[str, Any]) -> Options:
    """A command's flags. One whose default is "" is required."""
    known = fields.rules(declared)
    values = {flag: known[flag].check(flag, value) for flag, value in given.items()}
    for flag, rule in known.items():
        if flag not in given and getattr(declared, flag) == "":
            raise InputError(f"--{flag} is missing: {rule.help.removesuffix(' Required.')}")
    return declared(**values)


def _expanded(arguments: Sequence[str], open_files: tuple[Path, ...] = ()) -> Iterator[str]:
    """The arguments, with each flagfile's flags in its place. absl trips over a byte order mark."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = Path(value if equals else next(remaining, "")).expanduser()
        if path.resolve() in open_files:
            raise InputError(f"The flagfile {path} includes itself.")
        yield from _expanded(list(_flags_in(path)), (*open_files, path.resolve()))


def _flags_in(path: Path) -> Iterator[str]:
    for number, line in enumerate(map(str.strip, read_lines(path)), start=1):
        if not line or line.startswith(("#", "//")):
            continue
        match = re.fullmatch(r"""(--?\w+)(?:(?:\s*=\s*|\s+)(["']?)(.*)\2)?""", line)
        if not match:
            raise InputError(f"{path}, line {number}: {line!r} does not look like --name=value.")
        yield match[1] if match[3] is None else f"{match[1]}={match[3]}"
