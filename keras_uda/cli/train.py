"""The `adapt` and `train` commands: one pipeline, with other defaults."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_uda.cli import flags
from keras_uda.common import records
from keras_uda.common.console import Console, open_console
from keras_uda.common.framework import choose_backend
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.errors import IncompleteRunWarning, InputError
from keras_uda.run.benchmark.variants import Variant
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.job import Job, configure
from keras_uda.run.own_method import load_method, names_a_file
from keras_uda.run.reporting.steps import next_command
from keras_uda.run.reporting.summary import Verdict, conclusion, summary
from keras_uda.settings import METHODS, Settings
from keras_uda.settings.fields import Rule, rules, setting
from keras_uda.settings.run import RunConfig

PLACES = SOURCE, TARGET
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


@dataclasses.dataclass(frozen=True)
class Display:
    quiet: bool = setting(False, "Show only warnings and the verdict.")


def adapt(arguments: Sequence[str]) -> None:
    """Make a classifier for the target's images, and say how far it can be trusted.

    Example, with a subfolder for each class in studio, and any images in field:

      keras-uda adapt studio field --output_dir=runs/field
      keras-uda label runs/field

    Without a source, give only TARGET, and --model or --class_names if you have them.
    Without any folder, it runs on built-in digits.
    """
    _run("adapt", adapt, arguments, configure_adapt)


def train(arguments: Sequence[str]) -> None:
    """Train a method that you name, by default JCL on ResNet-50. Otherwise it is like adapt.

    Example:

      keras-uda train studio field --method=mci --output_dir=runs/mci

    Without any folder, it runs on built-in digits.
    """
    _run("train", train, arguments, configure)


def _run(
    name: str,
    command: Callable[..., None],
    arguments: Sequence[str],
    make_job: Callable[..., Job],
) -> None:
    if flags.asks_for_help(arguments):
        defaults = RunConfig(make_job(source="any", target="any").config.method)
        lines = settings_help(defaults) if "--helpfull" in arguments else main_help(name, defaults)
        print(flags.usage(name, command, PLACES), *lines, sep="\n")
        return
    given = flags.parse(
        arguments, all_rules() | own_rules(arguments, "method") | rules(Display), PLACES
    )
    console = open_console(not given.pop("quiet", False))
    job = dataclasses.replace(make_job(**given), command=(name, *_as_flags(given)))
    deliver(job, console)


def deliver(job: Job, console: Console) -> None:
    choose_backend(job.config.backend)

    from keras_uda.run.run import run

    # A failed export is told each time, though Python shows a warning only once.
    warnings.simplefilter("always", IncompleteRunWarning)
    found: list[records.Record] = []

    def announce(record: records.Record) -> None:
        found.append(record)
        print(*summary(record), sep="\n", flush=True)

    run(job, console, True, announce, needs_result=False)
    for record in found:  # A cluster's other workers have none.
        folder = Path(job.config.output_dir or record["settings"]["output_dir"]).expanduser()
        print(f"The run is in {folder}", "", *conclusion(record), sep="\n")
        print(Verdict.of(record).next_step, f"Next: {next_command(record, folder)}", sep="\n")
        wanted = (records.SAVED_MODEL, records.REPORT) if records.has_model(record) else ()
        if missing := [name for name in wanted if not (folder / name).exists()]:
            raise InputError(
                f"{' and '.join(missing)} could not be written; see the warning. The model and the "
                "results are kept. Run the same command again to retry that part alone."
            )


def _as_flags(given: Mapping[str, Any]) -> Iterator[str]:
    """Those that a next round shares with this one."""
    for name, value in given.items():
        if isinstance(value, bool):
            yield f"--{name}" if value else f"--no{name}"
        elif name not in ("output_dir", "labels"):  # The run's folder remembers its labels.
            yield f"--{name}={','.join(map(str, value)) if isinstance(value, list) else value}"


def all_rules() -> dict[str, Rule]:
    known = rules(RunConfig)
    for _, settings_class in METHODS.values():
        known |= rules(settings_class)
    return known


def own_rules(arguments: Sequence[str], flag: str) -> dict[str, Rule]:
    """The settings of the methods that `flag` names as `file.py:Class`."""
    backend, known = [None, *flags.values_of(arguments, "backend")][-1], dict[str, Rule]()
    for name in ",".join(flags.values_of(arguments, flag)).split(","):
        if names_a_file(name := Variant.of(name).method):
            known |= rules(load_method(name, backend).settings_class)
    return known


def main_help(command: str, defaults: RunConfig) -> list[str]:
    owners = {name: each for each in (Settings, Display, defaults) for name in rules(each)}
    entries = [
        flags.describe(name, rules(owners[name])[name], getattr(owners[name], name))
        for name in _MAIN_FLAGS[command]
    ]
    return ["", *entries, "", "--helpfull lists every flag."]


def settings_help(defaults: RunConfig) -> list[str]:
    """Each flag once, under the methods that have it with that meaning and default."""
    owners: dict[str, list[str]] = {}
    for method, (_, settings_class) in METHODS.items():
        for name, rule in rules(settings_class).items():
            if name not in rules(Settings):
                entry = flags.describe(name, rule, getattr(settings_class, name))
                owners.setdefault(entry, []).append(method)
    lines = ["", "The run:", *flags.describe_all(defaults), *flags.describe_all(Display)]
    lines += ["", "Every method:", *flags.describe_all(Settings)]
    for methods in dict.fromkeys(map(tuple, owners.values())):
        lines += ["", f"{', '.join(methods)}:"]
        lines += [entry for entry, own in owners.items() if tuple(own) == methods]
    return lines
