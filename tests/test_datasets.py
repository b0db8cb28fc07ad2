"""The published benchmarks' layouts, and tensorflow-datasets."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

from keras_uda.data import load
from keras_uda.data.benchmarks import load_part
from keras_uda.data.classes import row_names
from keras_uda.data.images import check_readable
from keras_uda.errors import InputError
from keras_uda.run.job import configure
from keras_uda.run.task import read_task
from keras_uda.settings.benchmarks import BENCHMARKS, Part

pytestmark = pytest.mark.filterwarnings("ignore:.*as published")


def lay_out(root, *paths, **lists):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(root / path, "png")
    for name, text in lists.items():
        (root / f"{name}.txt").parent.mkdir(exist_ok=True)
        (root / f"{name}.txt").write_text(text)
    return root


def task(dataset, root, source=None, target=None):
    domains = {"source": source, "target": target} if source else {}
    return read_task(configure(dataset=dataset, data_dir=str(root), **domains))


@pytest.mark.parametrize(
    ("dataset", "folders", "names"),
    [
        ("office31", ("amazon/images", "webcam"), ("A", "webcam")),
        ("office_caltech10", ("Caltech", "dslr/images"), ("c", "D")),
        ("office_home", ("Real World", "Art"), ("Rw", "Ar")),
        ("office_home", ("RealWorld", "Clipart"), ("Real_World", "cl")),
        ("imageclef", ("I", "P"), ("i", "p")),
        ("visda2017", ("train", "validation"), ()),
    ],
)
def test_class_folders_are_found_by_the_usual_names(tmp_path, dataset, folders, names):
    source, target = folders
    lay_out(tmp_path, f"{source}/back_pack/1.jpg", f"{source}/mug/1.jpg", f"{target}/Mug/1.jpg")
    found = task(dataset, tmp_path, *names)
    assert (found.source.labels.tolist(), found.target.labels.tolist()) == ([0, 1], [1])


@pytest.mark.parametrize("name", ["pList", "list/pList", "p_list"])
def test_imageclef_s_ids_are_named_and_a_doubled_row_counts(tmp_path, name):
    text = "".join(f"/xxxx/image-clef/p/{n}.jpg {n}\n" for n in range(12))
    lay_out(tmp_path, *(f"p/{n}.jpg" for n in range(12)), **{name: text + text.split()[0] + " 11"})
    with pytest.warns(UserWarning, match="twice with different labels"):
        domain, _ = load_part(BENCHMARKS["imageclef"], tmp_path, "p")
    check_readable(domain.rows)
    assert row_names(domain)[9:] == ["monitor", "motorbike", "people", "people"]


def test_office_caltech_is_read_out_of_the_whole_of_office31(tmp_path):
    classes = BENCHMARKS["office_caltech10"].classes
    lay_out(tmp_path, *(f"amazon/{name}/1.jpg" for name in ("backpack", "pen", *classes[1:])))
    assert load_part(BENCHMARKS["office_caltech10"], tmp_path, "a")[0].class_names == classes


@pytest.mark.parametrize("place", ["", "splits/", "image_list/"])
def test_domainnet_adapts_on_train_and_scores_test(tmp_path, place):
    lines = {
        "real_train": "real/axe/1.jpg 0\nreal/The_Mona_Lisa/1.jpg 1",
        "real_test": "real/axe/2.jpg 0",
        "painting_train": "painting/The_Mona_Lisa/1.jpg 1",
        "painting_test": "painting/axe/2.jpg 0\npainting/axe/3.jpg 0",
    }
    paths = [line.split()[0] for text in lines.values() for line in text.splitlines()]
    lay_out(tmp_path, *paths, **{place + name: text for name, text in lines.items()})
    found = task("domainnet", tmp_path, "rel", "pnt")
    assert len(found.source) == 2
    assert (row_names(found.target), row_names(found.test)) == (["The_Mona_Lisa"], ["axe"] * 2)


def test_only_counts_that_differ_draw_a_warning(tmp_path, recwarn):
    lay_out(tmp_path, "dslr/mug/1.jpg", "dslr/pen/1.jpg")
    small = dataclasses.replace(BENCHMARKS["office31"], parts=(Part(("dslr", "d"), 2),), classes=2)
    load_part(small, tmp_path, "d")
    assert not recwarn
    with pytest.warns(UserWarning, match="2 images in 2 classes here, but 498 in 31"):
        load_part(BENCHMARKS["office31"], tmp_path, "d")


def test_a_target_s_unknown_classes_are_reported_and_dates_are_no_classes(tmp_path):
    lay_out(tmp_path, "s/a/1.jpg", "s/b/1.jpg", "t/b/1.jpg", "t/c/1.jpg", "u/2026-01/1.jpg")

    def against(target):
        return read_task(configure(source=f"{tmp_path}/s", target=f"{tmp_path}/{target}"))

    with pytest.warns(UserWarning, match="source lacks: c"):
        assert against("t").target.labels.tolist() == [1, -1]
    with pytest.warns(UserWarning, match="counts as unlabelled"):
        assert against("u").target.labels is None


def test_a_real_tfds_data_set_is_read_by_split(tmp_path):
    import tensorflow_datasets as tfds

    def examples(*labels):
        images = (np.full((5 + n, 4, 1), 100 * label, "uint8") for n, label in enumerate(labels))
        return [(n, {"photo": image, "kind": labels[n]}) for n, image in enumerate(images)]

    features = {
        "photo": tfds.features.Image(shape=(None, None, 1)),
        "kind": tfds.features.ClassLabel(names=["pen", "mug"]),
    }
    splits = {"train": examples(0, 1, 1), "test": examples(1)}
    tfds.dataset_builders.store_as_tfds_dataset(
        "things",
        "1.0.0",
        tfds.features.FeaturesDict(features),
        splits,
        data_dir=tmp_path,
        disable_shuffling=True,
    )
    train = load("tfds://things", root=tmp_path)
    assert row_names(train) == ["pen", "mug", "mug"]
    assert train.rows.read_as((2, 2, 3)).take(np.arange(3)).mean((1, 2, 3)).tolist() == [
        0,
        100,
        100,
    ]
    assert row_names(load("tfds://things?split=test", root=tmp_path)) == ["mug"]
    assert len(load("tfds://things?split=train[:2]+test", root=tmp_path)) == 3
    with pytest.raises(InputError, match="Unknown split"):
        load("tfds://things?split=other", root=tmp_path)
