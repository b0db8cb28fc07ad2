"""The names, arguments and flags that the manual shows exist, and `help` describes them."""

import functools
import inspect
import re

import keras_uda
from keras_uda.cli.main import COMMANDS, main
from keras_uda.models import Method
from tests.test_docs import PAGES, page, table

# Their flags are those of scripts.
USER_PAGES = [path for path in PAGES if path.name != "results.md"]


def parameters_of(function):
    """Those that have a name of their own, in order."""
    return [
        each
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def test_each_module_has_the_names_that_the_reference_lists():
    for module, (holds,) in table("api.md", "Module").items():
        found = getattr(keras_uda, module.strip("`").removeprefix("keras_uda."))
        assert set(re.findall(r"`(\w+)`", holds)) <= set(dir(found)), module


def test_each_call_in_the_reference_takes_its_arguments_in_that_order():
    # The guide's example covers a session's calls.
    text = re.sub(r"\| A session \|.*?\n\n", "", page("api.md"), flags=re.DOTALL)
    text = text.replace("export(path", "export(filepath")  # It is given by position.
    calls = re.findall(r"`(?!help)([\w.]+)\(([^`]*)\)`", text)
    owners = keras_uda.Result, Method, keras_uda, keras_uda.models
    assert len(calls) > 10
    for path, arguments in calls:
        first, *rest = path.split(".")
        owner = next(each for each in owners if hasattr(each, first))
        function = functools.reduce(getattr, rest, getattr(owner, first))
        shown = re.findall(r"(?:^|, )(\w+)(=?)", arguments)
        parameters = parameters_of(function)
        by_place = [name for name, has_default in shown if not has_default]
        assert {name for name, has_default in shown if has_default} <= {p.name for p in parameters}
        assert [each.name for each in parameters[: len(by_place)]] == by_place, path


def test_each_flag_in_the_manual_is_known(capsys):
    known = {}
    for command in COMMANDS:
        main([command, "--helpfull"])
        names = re.findall(r"^  --(\w+)", capsys.readouterr().out, re.MULTILINE)
        known[command] = {*names, *(f"no{name}" for name in names), "help", "helpfull", "flagfile"}
    known["benchmark"] |= known["train"]
    for path in USER_PAGES:
        text = path.read_text("utf-8")
        for command, line in re.findall(r"keras-uda +(\w+) ([^`\n]*)", text):
            if command in known and "my.py" not in line:  # A method of one's own adds flags.
                assert set(re.findall(r"--(\w+)", line)) <= known[command], (path.name, line)
        assert set(re.findall(r"`--(\w+)", text)) <= set().union(*known.values()), path.name


def public_callables():
    for name in keras_uda.__all__:
        found = getattr(keras_uda, name)
        yield from [found] if callable(found) else (getattr(found, n) for n in found.__all__)
    methods = "from_preset", "from_model", "fit", "predict", "evaluate", "answers", "features"
    for name in (*methods, "export"):
        yield getattr(Method, name)


def described_in(text):
    """The names before the colon of each entry, and those in backticks."""
    entries = re.findall(r"^ +((?:\w+,\s+)*\w+): ", text, re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries))) | set(re.findall(r"`(\w+)`", text))


def test_every_public_name_documents_its_arguments_and_has_an_example():
    lacking = {}
    for found in filter(callable, public_callables()):
        text = found.__doc__
        assert ">>>" in text or "Example:" in text, found
        if not found.__name__.endswith("Settings"):  # Their fields carry their own help.
            names = {each.name for each in parameters_of(found) if not each.name.startswith("_")}
            lacking[found.__name__] = names - described_in(text)
    assert not {name: names for name, names in lacking.items() if names}
