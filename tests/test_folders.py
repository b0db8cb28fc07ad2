import numpy as np
import pytest
from PIL import Image

from keras_uda.data import load
from keras_uda.data.classes import numbered_as
from keras_uda.errors import InputError
from keras_uda.models import SourceOnly
from tests.support import write_images

RED, GREEN, BLUE = (200, 0, 1), (0, 200, 2), (0, 0, 203)


def pixels(folder):
    return load(folder).rows.take(np.array([0]))[0]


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


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.full((2, 2), 0x8000, np.uint16)).save(tmp_path / "a.png")
    assert (pixels(tmp_path) == 128).all()


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (pixels(tmp_path) == 255).all()


def test_the_orientation_tag_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    assert pixels(tmp_path).shape == (4, 2, 3)


@pytest.fixture
def model():
    return SourceOnly.from_preset("small_cnn", 2, image_size=8, hidden_units=(), batch_size=8)


def test_evaluate_matches_a_folder_that_lacks_a_class(tmp_path, model):
    source = load(write_images(tmp_path / "source", {"blue": BLUE, "red": RED}))
    reds = load(write_images(tmp_path / "reds", {"Red": RED, "unknown": GREEN}, size=(9, 31)))
    model.fit(source, epochs=1, steps_per_epoch=30, verbose=0)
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
