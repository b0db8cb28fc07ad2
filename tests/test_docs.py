"""The manual says what the code does."""

import collections
import inspect
import re
import shlex
from pathlib import Path

import pytest

import keras_uda
from keras_uda.cli import train
from keras_uda.cli.main import main
from keras_uda.models import Method, base
from keras_uda.pipeline import adapting, job
from keras_uda.settings import METHODS, TRAINED_METHODS
from keras_uda.settings.fields import rules
from tests.support import ROOT, write_images

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "applications/README.md"]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def table(name, header):
    """The rows of the table that starts with `header`, by their first cell."""
    lines = page(name).partition(f"\n| {header} |")[2].partition("\n\n")[0].splitlines()[2:]
    return {cells[0]: cells[1:] for cells in (line.strip("| ").split(" | ") for line in lines)}


def values(name, recipe):
    """Such as `0.15 (jcl 0.3)`."""
    owners = collections.defaultdict(list)
    for method in TRAINED_METHODS:
        kind = METHODS[method][1]
        if name in rules(kind):
            value = getattr(kind.from_recipe(recipe=recipe), name)
            shown = ",".join(map(str, value)) or "none" if isinstance(value, tuple) else value
            owners[f"{shown:g}" if isinstance(shown, float) else str(shown)].append(method)
    usual, *others = sorted(owners, key=lambda value: -len(owners[value]))
    return usual + "".join(f" ({', '.join(owners[value])} {value})" for value in others)


def test_the_table_of_recipes_has_every_difference_with_its_values():
    known = {name for method in TRAINED_METHODS for name in rules(METHODS[method][1])} - {"recipe"}
    cells = {f"`{name}`": [values(name, "paper"), values(name, "default")] for name in known}
    documented = {name: row[:2] for name, row in table("settings.md", "Setting").items()}
    assert documented == {name: pair for name, pair in cells.items() if pair[0] != pair[1]}


def test_the_reference_names_all_that_is_public():
    for name in keras_uda.__all__:
        for public in getattr(getattr(keras_uda, name), "__all__", [name]):
            assert re.search(rf"`[\w.]*\b{public}\b", page("api.md")), public


def public_callables():
    for name in keras_uda.__all__:
        found = getattr(keras_uda, name)
        yield from [found] if callable(found) else (getattr(found, n) for n in found.__all__)
    for name in ("from_preset", "from_model", "fit", "predict", "evaluate", "answers", "export"):
        yield getattr(Method, name)


def test_every_public_name_documents_its_arguments_and_has_an_example():
    for found in filter(callable, public_callables()):
        text = found.__doc__
        assert ">>>" in text or "Example:" in text, found
        if not found.__name__.endswith("Settings"):  # Their fields carry their own help.
            names = inspect.signature(found).parameters.keys() - {"self", "args", "kwargs"}
            assert not [n for n in names if n[0] != "_" and n not in text], found


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_the_readme_s_examples_run(tmp_path, monkeypatch):
    """As written, but with a tiny backbone and two steps."""
    monkeypatch.chdir(tmp_path)
    for folder in ("studio", "field", "new_photos"):
        write_images(folder, {"red": (200, 0, 1), "blue": (0, 0, 202)})
    small = {"backbone": "small_cnn", "image_size": 8, "epochs": 1, "method": "source_only"}
    for module in (train, adapting):
        monkeypatch.setattr(module, "configure_adapt", lambda **own: job.configure(**own | small))
    preset, fit = Method.from_preset.__func__, base.fitting.fit
    monkeypatch.setattr(
        Method,
        "from_preset",
        classmethod(lambda kind, _, **given: preset(kind, "small_cnn", image_size=8, **given)),
    )
    monkeypatch.setattr(
        base.fitting, "fit", lambda *given, **length: fit(*given, **length | {"epochs": 1})
    )

    readme, scope = (ROOT / "README.md").read_text("utf-8"), {}
    for command in re.findall(r"^keras-uda ([^#\n]*)", readme, re.MULTILINE):
        main(shlex.split(command))
    for code in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(code, scope)
    assert scope["probabilities"].shape == (8, 2)
    assert all(
        map(Path.exists, map(Path, ["runs/field/report.html", "predictions.csv", "classifier"]))
    )
