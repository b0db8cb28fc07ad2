"""What `--help` shows, and a library's messages in the command line's words."""

import inspect
import re
import textwrap
from collections.abc import Collection
from typing import Any

from keras_uda.cli.commands import COMMANDS, flags_of
from keras_uda.settings import GAUSSIAN_PROCESS, METHODS, Settings
from keras_uda.settings.fields import rules
from keras_uda.settings.run import RunConfig

# What --help shows. --helpfull shows all.
_MAIN_FLAGS = {
    "adapt": (
        *("source", "target", "output_dir", "model", "class_names", "labels", "goal", "recall"),
        *("backbone", "student", "skip_unreadable", "quiet"),
    ),
    "train": (
        *("source", "target", "output_dir", "method", "backbone", "finetune", "recipe", "epochs"),
        *("batch_size", "seed", "backend", "dataset", "data_dir"),
    ),
}


def overview() -> str:
    lines = (f"  {name:11}{str(each.__doc__).splitlines()[0]}" for name, each in COMMANDS.items())
    start = "Start with: keras-uda adapt SOURCE TARGET. Each command has its own --help."
    return "\n".join(["Usage: keras-uda COMMAND [flags]", "", *lines, "", start])


def help_of(name: str, is_full: bool) -> str:
    command = COMMANDS[name]
    usage = " ".join([name, *map(str.upper, command.positional), "[flags] [--flagfile=FILE]"])
    lines = [f"Usage: keras-uda {usage}", "", str(inspect.getdoc(command)), ""]
    entries = _entries(command)
    if name not in _MAIN_FLAGS:
        return "\n".join([*lines, *entries.values()])
    entries = _entries(RunConfig(GAUSSIAN_PROCESS) if name == "adapt" else RunConfig) | entries
    if is_full:
        return "\n".join([*lines, "The run:", *entries.values(), *_of_the_methods()])
    entries = _entries(Settings) | entries
    shown = (entries[flag] for flag in _MAIN_FLAGS[name])
    return "\n".join([*lines, *shown, "", "--helpfull lists every flag."])


def _of_the_methods() -> list[str]:
    """Each flag once, under the methods that have it with that meaning and default."""
    shared, owners = _entries(Settings), dict[str, list[str]]()
    for method, (_, settings_class) in METHODS.items():
        for name, entry in _entries(settings_class).items():
            if name not in shared:
                owners.setdefault(entry, []).append(method)
    lines = ["", "Every method:", *shared.values()]
    for methods in dict.fromkeys(map(tuple, owners.values())):
        lines += ["", f"{', '.join(methods)}:"]
        lines += [entry for entry, own in owners.items() if tuple(own) == methods]
    return lines


def _entries(declared: Any) -> dict[str, str]:
    """For each flag of a settings class or object, its lines in the help."""
    entries = {}
    for name, rule in rules(declared).items():
        default, text = getattr(declared, name), _as_flags(rule.help, None)
        if default not in (None, "", ()):
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            text += f" Default: {shown}."
        choices = f"={'|'.join(rule.choices)}" if rule.choices else ""
        entries[name] = f"  --{name}{choices}\n{textwrap.indent(textwrap.fill(text, 94), ' ' * 6)}"
    return entries


def in_flags(message: object, command: str) -> str:
    """A message whose options are spelt as this command's flags, or else as another command's."""
    text = _as_flags(str(message), flags_of(command) if command in COMMANDS else ())
    for other in COMMANDS:
        text = _as_flags(text, flags_of(other), f"{other}'s ")
    return text


def _as_flags(message: str, names: Collection[str] | None, owner: str = "") -> str:
    """Spell each option in backticks as a flag, or only those among `names`.

    >>> _as_flags("Set `rank`, `baseline=False` or `label`.", ["rank", "baseline"])
    'Set --rank, --nobaseline or `label`.'
    """

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or ""
        if names is not None and name not in names:
            return match[0]
        switches = {"=True": f"--{name}", "=False": f"--no{name}"}
        return owner + switches.get(value, f"--{name}{value}")

    return re.sub(r"`(\w+)(=[^`]*)?`", flag, message)
