import numpy as np
import pytest
from PIL import Image

from keras_uda.data import load
from keras_uda.data.classes import numbered, numbered_as
from keras_uda.errors import InputError
from tests.colour_models import colour_model
from tests.support import write_images

RED, GREEN, BLUE = (200, 0, 1), (0, 200, 2), (0, 0, 203)


@pytest.mark.parametrize("level", ["", "images"])
def test_class_folders_with_or_without_an_images_level(tmp_path, level):
    write_images(tmp_path / level, {"mug": RED, "bike/new": GREEN, ".cache": BLUE}, count=2)
    (tmp_path / "annotations").mkdir()
    (tmp_path / level / "mug" / "._1.png").write_text("litter")
    (tmp_path / level / "mug" / "Thumbs.db").write_text("litter")
    domain = load(tmp_path)
    assert (domain.class_names, domain.num_classes) == (("bike", "mug"), 2)
    assert domain.labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("level", ["", "images"])
def test_a_flat_folder_is_unlabelled(tmp_path, level):
    domain = load(write_images(tmp_path, {level: RED}))
    assert (len(domain), domain.labels, domain.num_classes) == (4, None, 0)


def test_classes_are_matched_by_name_and_never_by_position(tmp_path):
    domain = load(write_images(tmp_path, {"Back Pack": RED, "other": BLUE, "pen": GREEN}, count=1))
    assert numbered_as(domain, ["apple", "back_pack", "mug", "pen"]).labels.tolist() == [1, -1, 3]
    assert numbered_as(domain, ["apple", "mug"]).labels is None


def test_a_missing_or_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load(tmp_path / "nowhere")
    with pytest.raises(InputError, match="holds no images"):
        load(tmp_path)


def test_a_link_into_a_loop_adds_no_rows(tmp_path):
    write_images(tmp_path, {"a": RED, "b": BLUE})
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert len(load(tmp_path)) == 8


@pytest.fixture
def model():
    return colour_model(2, learning_rate=0.5)


def test_evaluate_matches_a_folder_that_lacks_a_class(tmp_path, model):
    source = load(write_images(tmp_path / "source", {"blue": BLUE, "red": RED}))
    reds = load(write_images(tmp_path / "reds", {"Red": RED, "unknown": GREEN}, size=(9, 31)))
    model.fit(source, epochs=1, steps_per_epoch=5, verbose=0)
    assert model.class_names == ("blue", "red")
    assert model.evaluate(reds, verbose=0, return_dict=True)["accuracy"] == 1
    assert model.predict(reds, verbose=0).shape == (8, 2)


def test_an_unreadable_file_is_named_before_training(tmp_path, model):
    write_images(tmp_path, {"blue": BLUE, "red": RED}, count=20)
    (tmp_path / "red" / "z.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"z\.jpg"):
        model.fit(load(tmp_path), verbose=0)
    assert model.steps_trained.numpy() == 0


def test_a_source_image_outside_the_classes_is_named(tmp_path, model):
    write_images(tmp_path, {"blue": BLUE, "red": RED, "": GREEN}, count=1)
    with pytest.raises(InputError, match=r"outside the class folders.*202_0\.png"):
        model.fit(load(tmp_path))


def test_more_class_folders_than_num_classes_are_refused(tmp_path, model):
    write_images(tmp_path, {"blue": BLUE, "red": RED, "green": GREEN}, count=1)
    with pytest.raises(InputError, match="3 classes, but num_classes is 2"):
        model.fit(load(tmp_path))


def test_spellings_of_one_class_are_pooled_across_sources(tmp_path):
    first = write_images(tmp_path / "first", {"Back Pack": RED, "pen": BLUE}, count=1)
    second = write_images(tmp_path / "second", {"back_pack": GREEN, "mug": BLUE}, count=1)
    domain = load([first, second])
    assert domain.class_names == ("Back Pack", "mug", "pen")
    assert domain.labels.tolist() == [0, 2, 0, 1]


@pytest.mark.parametrize("names", [("A", "a"), ("A", "A-"), ("-1", "1"), ("11", "1_1")])
def test_names_that_only_look_alike_stay_apart(names):
    assert numbered(names)[1] == names


def test_an_image_is_found_whatever_its_extension(tmp_path):
    for name in ("a.JPG", "b", "c.dat"):
        Image.new("RGB", (2, 2), RED).save(tmp_path / name, "png")
    for name in ("README", "notes.docx", "desktop.ini"):
        (tmp_path / name).write_text("litter")
    assert (load(tmp_path).rows.take(np.arange(3)) == RED).all()
    assert len(load(tmp_path)) == 3


def test_every_unreadable_file_of_both_domains_is_named_or_skipped(tmp_path, model):
    for domain in ("source", "target"):
        write_images(tmp_path / domain, {"blue": BLUE, "red": RED})
    whole = (tmp_path / "source/red/201_0.png").read_bytes()
    (tmp_path / "source/red/cut.png").write_bytes(whole[:200])
    (tmp_path / "target/blue/empty.jpg").touch()
    with pytest.raises(InputError, match=r"(?s)2 image.*cut\.png.*empty\.jpg.*skip_unreadable"):
        model.fit(load(tmp_path / "source"), load(tmp_path / "target"))
    with pytest.warns(UserWarning, match=r"cut\.png"):
        assert load(tmp_path / "source", skip_unreadable=True).labels.tolist() == [0] * 4 + [1] * 4
    assert (tmp_path / "source/red/cut.png").read_bytes() == whole[:200]


@pytest.mark.parametrize(
    "splits", [("train", "val"), ("training_set", "test_set"), ("seg_train", "TestPhotos")]
)
def test_splits_are_not_taken_for_classes(tmp_path, model, splits):
    write_images(
        tmp_path, {f"{splits[0]}/blue": BLUE, f"{splits[0]}/red": RED, f"{splits[1]}/red": RED}
    )
    with pytest.raises(InputError, match="splits, not classes"):
        model.fit(load(tmp_path))


def test_a_level_above_the_classes_is_named_whatever_it_is_called(tmp_path, model):
    write_images(tmp_path, {f"{site}/{name}": RED for site in ("ulm", "linz") for name in "ab"}, 1)
    with pytest.warns(UserWarning, match="each has the subfolders a, b"):
        model.fit(load(tmp_path), epochs=1, verbose=0)


def test_no_class_is_dropped_or_merged_in_silence(tmp_path):
    write_images(tmp_path, {"Back Pack": RED, "back_pack": BLUE, "pen": GREEN}, count=1)
    (tmp_path / "bird").symlink_to(tmp_path / "unmounted")
    for name in ("owl/scan.psd", "broken/a.png", "pen/202_0.cr2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("no image")
    with pytest.warns(UserWarning) as caught:
        assert load(tmp_path, skip_unreadable=True).class_names == ("Back Pack", "pen")
    said = "\n".join(str(each.message) for each in caught)
    for part in (
        "no classes: owl",
        "/bird",
        "scan.psd",
        "'Back Pack' and 'back_pack'",
        "left: broken",
    ):
        assert part in said
    assert ".cr2" not in said


def test_a_model_without_class_names_does_not_guess_them(tmp_path, model):
    with pytest.raises(InputError, match="Give the model class_names"):
        model.evaluate(load(write_images(tmp_path, {"red": RED})))
