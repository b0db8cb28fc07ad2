"""The `train` command."""

from collections.abc import Sequence

from keras_uda.cli import flags
from keras_uda.cli.framework import choose_backend
from keras_uda.experiments.config import RunConfig, configure
from keras_uda.settings import METHODS, Settings
from keras_uda.settings.fields import Rule, rules


def main(arguments: Sequence[str]) -> None:
    """Adapt a classifier from a labelled source to an unlabelled target.

    Without --source and --target, run the built-in digits task.
    """
    if flags.asks_for_help(arguments):
        print(flags.usage("train", main), *settings_help(), sep="\n")
        return
    config, plan = configure(**flags.parse(arguments, all_rules()))
    choose_backend(config.backend)

    from keras_uda.experiments.run import run

    run(config, plan)


def all_rules() -> dict[str, Rule]:
    known = rules(RunConfig)
    for _, settings_class in METHODS.values():
        known |= rules(settings_class)
    return known


def settings_help() -> list[str]:
    """Each flag once, under the methods that have it with that meaning and default."""
    owners: dict[str, list[str]] = {}
    for method, (_, settings_class) in METHODS.items():
        for name, rule in rules(settings_class).items():
            if name not in rules(Settings):
                entry = flags.describe(name, rule, getattr(settings_class, name))
                owners.setdefault(entry, []).append(method)
    lines = ["", "The run:", *flags.describe_all(RunConfig)]
    lines += ["", "Every method:", *flags.describe_all(Settings)]
    for methods in dict.fromkeys(map(tuple, owners.values())):
        lines += ["", f"{', '.join(methods)}:"]
        lines += [entry for entry, own in owners.items() if tuple(own) == methods]
    return lines
