"""Every script in benchmarks/ runs, on tiny images and tiny backbones under the presets' names."""

import dataclasses
import gzip
import runpy
import shutil
import sys

import h5py
import keras
import keras_hub
import numpy as np
import pytest
from PIL import Image

from keras_uda import adapt
from keras_uda.cli.main import main
from keras_uda.data import digits
from keras_uda.run.benchmark import runs
from keras_uda.settings import presets
from tests import towers
from tests.shortcuts import eager, no_exports, no_pictures  # noqa: F401
from tests.support import ROOT, write_images
from tests.test_backbones import hub_resnet

pytestmark = pytest.mark.filterwarnings("ignore:.*as published")

NAMES = "bike", "mug", "pen", "ruler"
COLOURS = dict(zip(NAMES, [(200, 0, 1), (0, 0, 202), (0, 203, 0), (150, 150, 4)], strict=True))
STEPS = "--backbone=small_cnn --image_size=8 --hidden_units=8 --min_steps=2 --steps_per_epoch=1"
# The arguments of each script, and something that it prints. A library is run by the others.
LIBRARIES = "plain_torch", "reliability_prior", "shifts"
# These start other processes, train many models, or load Transformers.
SLOW = "agreement", "frozen_pass", "kill_and_resume", "main_job", "speed"
SLOW += "serving", "source_free", "time_to_model", "towers", "verdicts"
SCRIPTS = [
    ("ablation", "--data_dir=suite --leave_out office31 --budgets 0 2", "From the labels alone |"),
    ("agreement", "--run=run --input=suite/plants/lab --formats", "24 of 24 images. 24 have"),
    ("alarms", "--data_dir=larger --seeds=1", "500 | 100.0 |"),
    ("defects", "--solar=cells --sets parts --seeds=1 --hidden=2", "Peaks on the mask"),
    ("recall", "--data_dir=larger --seeds=1", "cells, with labels |"),
    ("serving", "--run=run --images=many --count=6 --requests=20 --rounds=2", "20 of 20 requests"),
    (
        "digits",
        "--data_dir=. --tasks mnist:usps --methods source_only --seeds 0 --steps 2",
        "seed 0",
    ),
    (
        "fine_tuning",
        "--data_dir=suite --targets field --size 32 --frozen_sizes 32 "
        "--settings min_steps=2 head_steps=2",
        "field | all |",
    ),
    ("frozen_pass", "--images=suite --presets resnet50 --count 1 --rounds 1", "ONNX Runtime:"),
    (
        "gpu",
        "--data_dir=suite/office31 --backbone=small_cnn --size=8 --batch_size=4 --minutes=0.001 "
        "--methods mci",
        "after 1 steps",
    ),
    ("groups", "defects/lab many.csv --group_column=part --seeds=2", "ignored | 2 |"),
    (
        "guards",
        "--data_dir=suite/office31 --tasks amazon:webcam --methods SourceOnly --steps 2",
        "| Edge drawings",
    ),
    (
        "kill_and_resume",
        "--kills=1 -- --source=suite/plants/lab --target=suite/plants/field --finetune=none "
        "--backbone=small_cnn --image_size=8 --epochs=40 --steps_per_epoch=5 --batch_size=4",
        "are the same: True",
    ),
    ("labellers", "--data_dir=only --seeds=1", "adds images later |"),
    ("labelling", "--images=30 --classes=3 --answers=2 --pause=0", "The next image"),
    ("labelling", "--parts sitting --data_dir=only --answers=2", "differ by 0.0\n"),
    *(
        ("scaling", f"{name} --data_dir=suite/office31 --scale=0.004 --one=0", printed)
        for name, printed in {
            "list": "lines:",
            "pipeline": "images/s",
            "training": "An epoch on",
            "files": "files:",
            "clustering": "Labelling",
            "rank": "NOCCO and its gradient",
            "session": "One answer",
            "classes": "images of",
        }.items()
    ),
    ("main_job", "defects/lab many --backbone=siglip", "differs from predict by at most"),
    ("source_free", "--data_dir=suite --families plants --steps=2", "jcl |"),
    ("speed", "--no-plain --methods jcl --backbone=small_cnn --batch_size=2 --steps=1", "| jcl |"),
    ("speed", "--one=plain --methods mci --precision=float32 --batch_size=1 --steps=1", "seconds"),
    ("student", "--data_dir=suite --targets field", " times"),
    (
        "time_to_model",
        "--source=suite/plants/lab --target=suite/plants/field --formats tf_saved_model --rounds=1 "
        "-- --backbone=siglip",
        "One image through",
    ),
    ("towers", "--images=suite --presets siglip_b16", "SigLIP, texts"),
    (
        "trained",
        "--data_dir=suite --targets field --parts 60% --runs MCI:cond_weight=0 --seeds 0 --steps 2",
        "Mean | 60% | MCI",
    ),
    ("trust", "--data_dir=suite --seeds=1 --round=4", "Labels: "),
    ("unknown", "--office31=suite/office31 --labels=4 --defects=defects", "field_only |"),
    ("validators", "runs", "| ami |"),
    ("verdicts", "--data_dir=suite/office31 --methods mci --no-healthy --steps=2", "to scenery"),
    ("wrong_labels", "--data_dir=only --parts ours --seeds=1", "plants |"),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    places = "office31/amazon", "office31/dslr", "office31/webcam", "plants/lab", "plants/field"
    for number, place in enumerate(places):
        colours = {name: (r + 9 * number, g, b) for name, (r, g, b) in COLOURS.items()}
        write_images(root / "suite" / place, colours, 6, (12, 12))
    for number, place in enumerate(("lab", "field", "field_only")):
        colours = {name: (r, g, b + 20 * number) for name, (r, g, b) in COLOURS.items()}
        write_images(root / "defects" / place, colours, 6, (12, 12))
    write_images(root / "many", COLOURS, 10, (12, 12), seed=1)
    files = enumerate(sorted(root.glob("many/*/*")))
    lines = [f"{path},{path.parent.name},{number // 2}" for number, path in files]
    (root / "many.csv").write_text("\n".join(["path,label,part", *lines]))
    pixels, labels = np.zeros((20, 28, 28), np.uint8), np.arange(20, dtype=np.uint8) % 10
    (root / "t10k-images.gz").write_bytes(gzip.compress(bytes(16) + pixels.tobytes()))
    (root / "t10k-labels.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    with h5py.File(root / "usps.h5", "w") as file:
        file["train/data"], file["train/target"] = np.ones((20, 256)), labels
    shutil.copytree(root / "suite/plants", root / "only/plants")
    for seed, kind in enumerate(("mono", "poly")):
        kinds = {"defective": (200, 0, 1 + 9 * seed), "good": (0, 0, 202)}
        write_images(root / "cells" / kind, kinds, 60, (12, 12), seed)
    shutil.copytree(root / "cells", root / "larger/cells")
    shutil.copytree(root / "cells/mono", root / "parts")
    files = (path.relative_to(root / "parts") for path in sorted(root.glob("parts/*/*")))
    Image.new("L", (12, 12), 255).save(root / "parts/mask.png")
    Image.new("L", (12, 12)).save(root / "parts/none.png")
    lines = [f"{p},{p.parent},{'none' if p.parent.name == 'good' else 'mask'}.png" for p in files]
    (root / "parts/labels.csv").write_text("\n".join(["file,class,mask", *lines]))
    towers.write_siglip(root / "siglip")
    hub_resnet().save_to_preset(str(root / "resnet"))
    keras_hub.layers.ResNetImageConverter().save_to_preset(str(root / "resnet"))
    return root


@pytest.fixture
def tiny(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for name, spec in presets.PRETRAINED.items():
        folder, size = ("siglip", None) if spec.has_text_tower else ("resnet", 32)
        spec = dataclasses.replace(spec, handle=str(project / folder), image_size=size)
        monkeypatch.setitem(presets.PRETRAINED, name, spec)
    few = [domain.subset(np.arange(40)) for domain in digits.builtin_task()]
    monkeypatch.setattr(digits, "builtin_task", lambda: few)
    monkeypatch.setenv("KERAS_BACKEND", keras.backend.backend())
    for name in ("KERAS_UDA_CACHE", "KERAS_UDA_CACHE_GB"):  # Some scripts set them.
        monkeypatch.setenv(name, str(project / "cache") if name.endswith("CACHE") else "1")


def test_no_script_is_left_out():
    scripts = {path.stem for path in (ROOT / "benchmarks").glob("*.py")}
    assert scripts == {name for name, _, _ in SCRIPTS} | set(LIBRARIES)


def case(name, arguments, printed):
    marks = [pytest.mark.slow] * (name in SLOW)
    return pytest.param(name, arguments, printed, id=f"{name} {arguments.split()[0]}", marks=marks)


@pytest.mark.parametrize(("name", "arguments", "printed"), [case(*each) for each in SCRIPTS])
def test_the_script_runs(name, arguments, printed, tiny, monkeypatch, capsys, request):
    if name not in SLOW:  # Some of those time a compiled model, or open an export.
        for shortcut in ("eager", "no_exports", "no_pictures"):
            request.getfixturevalue(shortcut)
    if name in ("agreement", "serving"):
        adapt("suite/plants/field", "suite/plants/lab", output_dir="run", verbose=0)
    if name == "validators":
        family = "--dataset=folders --data_dir=suite/plants --tasks=lab:field --finetune=none"
        main(f"benchmark {family} {STEPS} --epochs=2 --methods=jcl,mci,mcc --seeds=0".split())
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(ROOT / "benchmarks" / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


FIGURES = ROOT / "applications/figures"


@pytest.mark.parametrize("path", sorted(FIGURES.glob("*_*.flags")), ids=lambda path: path.stem)
def test_a_figure_s_flagfile_plans_runs_of_the_paper_s_recipe(path, monkeypatch):
    def stop(jobs, *_):
        plans = [job.plan[job.config.method] for job in jobs]
        assert {(each.recipe, each.finetune) for each in plans} == {("paper", "all")}
        assert len({job.config.output_dir for job in jobs}) == len(jobs) > 2
        raise KeyError("planned")

    monkeypatch.setattr(runs, "run_grid", stop)
    with pytest.raises(KeyError, match="planned"):
        main(["benchmark", f"--flagfile={path}", "--data_dir=data"])


@pytest.mark.slow
def test_the_features_of_a_benchmark_s_models_are_drawn(tiny, monkeypatch, capsys):
    files = [f"--flagfile={FIGURES / name}.flags" for name in ("mci_features", "laptop")]
    task = "--dataset=office31 --data_dir=suite/office31 --tasks=a:w --batch_size=4"
    monkeypatch.setattr(sys, "argv", ["", *files, *f"{task} {STEPS}".split()])
    runpy.run_path(str(FIGURES / "features.py"), run_name="__main__")
    assert "amazon-webcam | mci-0 | ideal joint error" in capsys.readouterr().out
    assert Image.open("runs/mci_features/features.png").width == 3 * 600
