"""The manual says what the code does."""

import collections
import json
import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

import keras_uda
from keras_uda.adapters import ADAPTERS
from keras_uda.cli.main import main
from keras_uda.labelling.pool import read_pool
from keras_uda.models import Method, base
from keras_uda.run.reporting.paragraph import references
from keras_uda.settings import METHODS, TRAINED_METHODS
from keras_uda.settings.fields import rules
from keras_uda.settings.presets import PRETRAINED
from tests.support import ROOT, write_images
from tests.test_defaults import root, tiny_presets  # noqa: F401

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "applications/README.md"]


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


def test_the_tunnel_has_a_terminal_so_that_the_tool_ends_with_it():
    (command,) = re.findall(r"^ssh .*", page("labelling.md"), re.MULTILINE)
    assert "-t" in command.split()


def test_each_method_from_a_paper_has_its_reference():
    assert set(TRAINED_METHODS) - references().keys() == {"source_only", "hsic"}


@pytest.fixture
def project(tiny_presets, tmp_path, monkeypatch):  # noqa: F811
    """The folders that the manual speaks of. Each preset is a tiny tower, and training is short."""
    monkeypatch.chdir(tmp_path)
    for name in ("resnet50", "efficientnet_b0_multilayer"):
        monkeypatch.setitem(PRETRAINED, name, PRETRAINED["siglip_b16"])
    parts, cells = ("bolt", "nut"), ("NG", "OK")
    folders = dict.fromkeys(("studio", "field", "site2", "new_photos"), parts)
    for seed, (folder, names) in enumerate((folders | {"line1": cells, "line2": cells}).items()):
        colours = dict(zip(names, [(200, 0, 1), (0, 0, 202)], strict=True))
        write_images(folder, colours, 6, (8, 8), seed)
    Image.open(next(Path("new_photos/nut").iterdir())).save("photo.jpg")
    plan = base.fitting.plan
    monkeypatch.setattr(base.fitting, "plan", lambda inputs, size, *_: plan(inputs, size, 1, 1, 0))
    monkeypatch.setattr(Method, "run_eagerly", property(lambda _: True, lambda *_: None))
    monkeypatch.setattr("builtins.input", lambda prompt: re.search("bolt|nut", prompt)[0])
    monkeypatch.setitem(ADAPTERS, "nearest_mean", None)  # So that it is removed afterwards.


# Each page, with something that it prints.
GUIDES = {
    "README.md": "Next: keras-uda label runs/field",
    "docs/guides/comparing-methods.md": "| mci ",
    "docs/guides/new-site.md": "['bolt' 'bolt'",
    "docs/guides/no-source.md": "There is no model yet",
    "docs/guides/own-adapter.md": "| nearest",
    "docs/guides/rare-defect.md": "The threshold of NG",
    "docs/guides/serving.md": "\nnut ",
}


def test_no_guide_is_left_out():
    assert {ROOT / name for name in GUIDES} >= set(ROOT.glob("docs/guides/*.md"))


@pytest.mark.filterwarnings("ignore:None of the target")
@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_s_code_runs_as_it_is_written(name, project, monkeypatch, capsys):
    text, scope = (ROOT / name).read_text("utf-8").replace("0, 1, 2", "0").replace("0,1,2", "0"), {}
    if "serving" not in name:
        monkeypatch.setattr(Method, "export", lambda _, path, **__: Path(path).mkdir(exist_ok=True))
    if "serving" in name or "no-source" in name:
        keras_uda.adapt("studio", "field", verbose=0, output_dir="runs/field")
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, scope)
        for command in re.findall(r"^(?:keras-uda|python train.py) ([^#\n]*)", code, re.MULTILINE):
            words = ["train"] * command.startswith(("-", "studio")) + shlex.split(command)
            if words[0] in ("label", "serve"):  # They would wait for a person.
                assert read_pool(Path(words[1])).paths
            else:
                main(words)
    assert GUIDES[name] in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore")
def test_the_tutorial_runs_as_it_is_written(project, capsys):
    scope = {}
    for cell in json.loads(page("tutorial.ipynb"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), scope)
    assert "MCI: " in capsys.readouterr().out and len(scope["plt"].get_fignums()) >= 3
    scope["plt"].close("all")
