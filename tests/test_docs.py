"""The manual says what the code does."""

import collections
import re
import shlex
from pathlib import Path

import pytest

import keras_uda
from keras_uda import errors
from keras_uda.cli import train
from keras_uda.cli.main import main
from keras_uda.data import decoding, streams
from keras_uda.evaluation import confidence, estimate, verdict
from keras_uda.exporting import rounded
from keras_uda.features import activations, store
from keras_uda.labelling import names, prototypes, shares, summaries, unknowns
from keras_uda.layers import low_rank
from keras_uda.models import Method, base
from keras_uda.network import inheriting, migrations, predictor
from keras_uda.pipeline import adapting, choosing, distilling, findings, job, predicting
from keras_uda.settings import METHODS
from keras_uda.settings.fields import rules
from keras_uda.training import labeller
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
    for method, (_, kind) in METHODS.items():
        if name in rules(kind):
            value = getattr(kind.from_recipe(recipe=recipe), name)
            shown = ",".join(map(str, value)) or "none" if isinstance(value, tuple) else value
            owners[f"{shown:g}" if isinstance(shown, float) else str(shown)].append(method)
    usual, *others = sorted(owners, key=lambda value: -len(owners[value]))
    return usual + "".join(f" ({', '.join(owners[value])} {value})" for value in others)


def test_the_table_of_recipes_has_every_difference_with_its_values():
    known = {name for _, kind in METHODS.values() for name in rules(kind)} - {"recipe"}
    cells = {f"`{name}`": [values(name, "paper"), values(name, "default")] for name in known}
    documented = {name: row[:2] for name, row in table("settings.md", "Setting").items()}
    assert documented == {name: pair for name, pair in cells.items() if pair[0] != pair[1]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("judging.md", f"validator rose by {verdict.MARGIN} or more"),
        ("judging.md", f"is not {verdict.MARGIN} above"),
        ("judging.md", f"under {verdict._LEAST_CLASS_SHARE:.0%} of the source's number of classes"),
        ("judging.md", f"under {verdict._LEAST_CONFIDENCE_RATIO:.0%} of that on the source"),
        ("judging.md", f"Under {verdict._LEAST_UNCHANGED:.0%} are those"),
        ("judging.md", f"By over {100 * verdict._MOST_SOURCE_LOSS:g} points"),
        ("judging.md", f"by {verdict.MARGIN} and `information` by {verdict._INFORMATION_MARGIN},"),
        ("judging.md", f"Match of {prototypes.LEAST_MATCH} or more"),
        ("judging.md", f"under {choosing._CLEARLY_CLOSER:.0%} of SigLIP's"),
        ("judging.md", f"to under {shares._SURELY_NARROW:.0%} of the source's number of classes"),
        ("judging.md", f"to under {shares.PERHAPS_NARROW:.0%} and its images"),
        ("judging.md", f"and {1 - verdict._MOST_UNCHANGED:.0%} of the predictions must change"),
        ("judging.md", f"take {findings.MOST_MEASURED_ROWS} images a domain"),
        ("judging.md", f"and {findings.MOST_MEASURED_CLASSES} classes, at random"),
        ("trusting.md", f"The range starts at {estimate.GOOD_ENOUGH:.0%} or more"),
        ("trusting.md", f"at least {estimate.HALF_WIDTH} times"),
        ("trusting.md", f"over {confidence.MOST_RISK} times the risk"),
        (
            "trusting.md",
            f"is under {unknowns.MOST_FIT}, and else tight groups under {unknowns.MOST_FIT}.",
        ),
        ("settings.md", f"get {names.LEAST_MERIT:.0%} of the way"),
        ("settings.md", f"an F1 score of {names.LEAST_F1}."),
        ("own-model.md", f"at least {inheriting.LEAST_PRETRAINED_LAYERS} layers"),
        ("own-model.md", f"to under {shares.PERHAPS_NARROW:.0%} of the classes"),
        ("own-model.md", f"over {predicting.MOST_UNUSUAL:.0%} of them"),
        ("own-model.md", f"those of {1 - summaries.BEYOND:.0%} of"),
        ("own-model.md", f"at least {summaries.FEWEST_USUAL} images"),
        ("own-model.md", f"the {summaries.RANK} main directions"),
        (
            "judging.md",
            f"about {choosing.SOURCE_SAMPLE:,} of the source, "
            f"with at least {choosing.LEAST_OF_A_CLASS} of",
        ),
        ("fine-tuning.md", f"up to {activations.MOST_VIEWS} views"),
        ("fine-tuning.md", f"adapters of rank {low_rank.RANK}."),
        ("devices.md", f"a domain of {predictor.LEAST_ROUNDED_ROWS} images"),
        ("deploying.md", f"up to {distilling.MOST_LEARNT:,} of those"),
        ("deploying.md", f"up to {rounded.MOST_CHECKED} images"),
        ("deploying.md", f"only if {rounded.LEAST_AGREEMENT:.0%} of them"),
        ("outputs.md", f"{migrations.FORMAT_VERSION} for a model"),
        ("data.md", f"| {decoding.MAX_PIXELS:,} |"),
        ("data.md", f"| {errors.MAX_EXACT_ROWS:,}."),
        ("data.md", f"| {streams.MAX_UNSIZED_ROWS:,}."),
        ("data.md", f"{store.DEFAULT_GIGABYTES:g} GB"),
        ("settings.md", f"at most {labeller.SOURCE_ROWS_PER_CLASS} source images"),
    ],
)
def test_a_threshold_is_the_code_s(name, text):
    assert text in " ".join(page(name).split())


def test_the_reference_names_all_that_is_public():
    for name in keras_uda.__all__:
        for public in getattr(getattr(keras_uda, name), "__all__", [name]):
            assert re.search(rf"`[\w.]*\b{public}\b", page("api.md")), public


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
