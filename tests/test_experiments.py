"""`--method=auto`, `benchmark`, and the report in a browser."""

import csv
import json
import statistics

import keras
import numpy as np
import pytest
from PIL import Image

from keras_uda import benchmark
from keras_uda.cli.main import main
from keras_uda.common.records import read_json
from keras_uda.data import load
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.verdict import choose
from keras_uda.run.reporting.page import render_report, write_report
from tests.shortcuts import eager, eagerly, no_exports, no_pictures, without_exports  # noqa: F401
from tests.support import same_weights, write_images

pytestmark = pytest.mark.usefixtures("eager", "no_exports")

ODD = '<b>&"'
COLOURS = {ODD: (200, 0, 1), "blue": (0, 0, 202), "green": (0, 200, 3)}
QUICK = [
    "--backbone=small_cnn",
    "--image_size=8",
    "--hidden_units=8",
    "--batch_size=8",
    "--epochs=2",
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_images(root / "amazon", COLOURS, count=6)
    write_images(root / "webcam", COLOURS, count=5, seed=1)
    (root / "webcam" / "blue" / "202_0.png").rename(root / "webcam" / "<img src=x>.png")
    return root


def train(data, name, *flags):
    places = [f"--source={data}/amazon", f"--target={data}/webcam", f"--output_dir={data}/{name}"]
    main(["train", *QUICK, *places, *flags])
    return data / name


@pytest.fixture(scope="module")
def run(data):
    with eagerly(), without_exports():
        return train(data, "run", "--method=mci", "--validator=source_and_domain", "--tensorboard")


def test_the_report_in_a_browser(run, page):
    results, requested = read_json(run / "results.json"), []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((run / "report.html").as_uri())
    assert page.inner_text("#verdict h1") == results["verdict"]["headline"]
    assert f"14 target images, accuracy is {results['target_accuracy']:.1%}" in page.inner_text(
        "#accuracy"
    )
    assert sorted(page.locator("#classes .name").all_inner_texts()) == sorted(COLOURS)
    assert ODD in page.inner_text("#confusion")
    assert "<img src=x>.png" in page.inner_text(".thumbnails")
    assert "under their predicted class" in page.text_content("body")
    assert page.locator("#diagnostics tr").count() == page.locator("#validators tr").count() == 6
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 1 + 3 + 4 + 15 and all(widths)
    assert [url for url in requested if not url.startswith("data:")] == [page.url]


def test_345_classes_fit_a_phone(run, page, tmp_path):
    results, figures = read_json(run / "results.json"), read_json(run / "figures.json")
    for name in (
        "class_names",
        "source_shares",
        "predicted_shares",
        "class_accuracies",
        "class_confidences",
    ):
        results[name] *= 115
    for name in ("class_nocco", "class_a_distance"):
        results["diagnostics"]["after"][name] *= 115
    figures["confusion"] = [row * 115 for row in figures["confusion"]] * 115
    write_report(tmp_path, results, figures, tmp_path)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("#classes .name").count() == 345
    assert page.locator("#classes .name:visible").count() == 10
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_report_needs_neither_maps_nor_distances(run):
    results, figures = read_json(run / "results.json"), read_json(run / "figures.json")
    report = render_report(results | {"diagnostics": None}, figures | {"map": None})
    assert 'id="validators"' in report and 'id="classes"' in report
    assert not any(words in report for words in ("t-SNE", "NOCCO", "diagnostics", "None<"))


def test_a_table_keeps_data_sets_apart_whose_domains_have_the_same_names(run, tmp_path):
    def store(folder, dataset, accuracy):
        results = read_json(run / "results.json") | {"target_accuracy": accuracy}
        results["settings"] |= {"dataset": dataset, "source": "amazon", "target": "dslr"}
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "results.json").write_text(json.dumps(results))

    store("first", "office31", 0.5)
    store("second", "office_caltech10", 0.75)
    table = benchmark(tables_only=True, output_dir=tmp_path)
    assert "| Mean, office31 | 50.0 |" in table and "| Mean, office_caltech10 | 75.0 |" in table
    store("third", "office31", 0.25)
    with pytest.raises(InputError, match="two runs of mci on amazon → dslr"):
        benchmark(tables_only=True, output_dir=tmp_path)


def test_the_validator_s_best_epoch_is_delivered_and_tensorboard_written(run):
    results = read_json(run / "results.json")
    best = max(reversed(results["curves"]), key=lambda scores: scores["source_and_domain"])
    assert results["delivered_epoch"] == best["epoch"]
    assert results["target_accuracy"] == best["target_accuracy"]
    assert list(run.glob("tensorboard/mci/train/events.*"))


@pytest.mark.usefixtures("no_pictures")
def test_the_target_s_labels_change_nothing_that_a_run_delivers(run, data):
    rows = [["path", "label"]]
    with (run / "predictions.csv").open(newline="") as file:
        rows += [[row["path"], "green"] for row in csv.DictReader(file)]
    with (data / "wrong.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    places = [f"--source={data}/amazon", f"--target={data}/wrong.csv", f"--output_dir={data}/other"]
    main(["train", *QUICK, *places, "--method=mci", "--validator=source_and_domain"])
    folders = run, data / "other"
    assert same_weights(*(keras.saving.load_model(each / "model.keras") for each in folders))
    first, second = (read_json(each / "results.json") for each in folders)
    assert first["estimate"]["without_labels"] == second["estimate"]["without_labels"]
    assert len({(each / "predictions.csv").read_text() for each in folders}) == 1
    assert first["asked"] == second["asked"]
    assert second["scored_rows"] == 15


@pytest.mark.slow
def test_auto_delivers_the_method_that_it_names(data, capsys):
    folder = train(data, "auto", "--method=auto", "--cond_weight=0.5", "--queue_size=16")
    choice = read_json(folder / "results.json")["choice"]
    assert list(choice["candidates"]) == ["source_only", "jcl", "mci", "mcc"]
    assert (choice["method"], choice["reason"]) == choose(choice["candidates"])
    delivered = type(keras.saving.load_model(folder / "model.keras")).__name__
    assert delivered.lower() == choice["method"].replace("_", "")
    assert choice["reason"] in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*as published")
def test_a_benchmark_goes_on_and_builds_its_tables_from_the_stored_results(data, tmp_path):
    grid = ["--dataset=office31", f"--data_dir={data}", "--tasks=a:w", "--methods=coral"]
    command = ["benchmark", *QUICK, *grid, "--coral_weight=2", f"--output_dir={tmp_path}"]
    main([*command, "--seeds=0"])
    stored = tmp_path / "amazon-webcam" / "coral-0" / "results.json"
    stored.write_text(json.dumps({**read_json(stored), "target_accuracy": 0.123}))
    main([*command, "--seeds=0,1"])

    second = 100 * read_json(stored.parent.with_name("coral-1") / "results.json")["target_accuracy"]
    cell = f"{statistics.mean([12.3, second]):.1f} ± {statistics.stdev([12.3, second]):.1f}"
    lines = (tmp_path / "table.md").read_text().splitlines()
    assert lines[0] == "| Method | amazon → webcam | Mean | Oracle (uses target labels) |"
    assert lines[2].startswith("| source_only |")
    assert lines[3].startswith(f"| coral | {cell} | {cell} |")
    assert "Selection: the last epoch" in lines[-1]
    with (tmp_path / "table.csv").open(newline="") as file:
        assert [row["selection"] for row in csv.DictReader(file)] == ["last", "last", "oracle"] * 2


@pytest.mark.filterwarnings("ignore:.*as published")
def test_variants_and_a_sweep_share_a_table_and_can_keep_their_models(data, tmp_path):
    grid = ["--dataset=office31", f"--data_dir={data}", "--tasks=a:w", "--seeds=0"]
    command = ["benchmark", *QUICK, *grid, f"--output_dir={tmp_path}", "--coral_weight=3"]
    main([*command, "--methods=coral+warmup=0+hidden_units=6x5", "--sweep=coral_weight=0, 1e+1"])
    main([*command, "--methods=coral+hidden_units=7+head_batch_norm=False", "--keep_models"])
    runs, swept = tmp_path / "amazon-webcam", "coral+warmup=0+hidden_units=6x5+coral_weight="
    for text, weight in (("0", 0), ("1e+1", 10)):
        settings = read_json(runs / f"{swept}{text}-0/results.json")["settings"]
        assert (settings["coral_weight"], settings["hidden_units"]) == (weight, [6, 5])
        assert f"| {swept}{text} |" in (tmp_path / "table.md").read_text()
    assert Image.open(tmp_path / "sweep.png").width > 500
    latex = (tmp_path / "table.tex").read_text().splitlines()
    assert latex[2] == r"\begin{tabular}{lrrr}" and latex[6].startswith(r"source\_only & ")
    assert latex[4].startswith(r"Method & amazon $\to$ webcam & Mean & ")

    kept = {path.parent.name[:6]: path for path in runs.glob("*/model.keras")}
    assert kept.keys() == {"source", "coral+"}
    model, target = keras.saving.load_model(kept["coral+"]), load(data / "webcam")
    assert model.settings.coral_weight == 3 and not model.settings.head_batch_norm
    assert (features := model.features(target)).shape == (len(target), 7)
    kernel, bias = model.classifier.get_weights()
    predicted = model.predict(target, verbose=0).argmax(axis=1)
    assert np.array_equal((features @ kernel + bias).argmax(axis=1), predicted)
    assert not np.allclose(model.features(target, "source"), features)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--methods=jcl+temprature=1"], "temperature"),
        (["--methods=jcl+temperature=hot"], "temperature must be a number"),
        (["--methods=jcl+crop=1"], "True or False"),
        (["--methods=mci", "--sweep=temperature=1,2"], "none of the --methods has"),
        (["--methods=jcl", "--sweep=temperature"], "looks like temperature=0.05,0.1"),
        (["--methods=jcl+warmup=0", "--sweep=warmup=0,1"], "and so does one of"),
    ],
)
def test_a_wrong_variant_or_sweep_is_refused_before_any_run(flags, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["benchmark", *flags, f"--output_dir={tmp_path}"])
    assert not any(tmp_path.iterdir())
