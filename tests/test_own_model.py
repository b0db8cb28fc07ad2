"""Starting from a trained classifier: ours, or anybody's."""

from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import keras_uda
from keras_uda import models
from keras_uda.cli.main import main
from keras_uda.data import load
from keras_uda.errors import InputError
from keras_uda.run.given_model import open_given
from keras_uda.run.job import configure
from tests.shortcuts import eager, no_exports, no_pictures  # noqa: F401
from tests.support import (
    SOURCE,
    TARGET,
    WHOLE_MATRIX,
    blobs,
    fitted,
    numpy,
    some,
    tiny,
    write_images,
)

PIXELS = np.random.default_rng(0).uniform(0, 255, (6, 12, 16, 3)).astype("float32")


def with_random_weights(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(np.abs(random.normal(0, 0.3, weight.shape)).astype("float32") + 0.01)
    model.weights[-1].assign(random.normal(size=model.weights[-1].shape).astype("float32"))
    return model


def on_rows(*last):
    return with_random_weights(
        keras.Sequential([keras.Input((4,)), layers.Dense(5, "tanh"), *last])
    )


def functional():
    images = keras.Input((None, None, 3))
    base = keras.Sequential([layers.Conv2D(4, 3), layers.BatchNormalization()])
    pixels = layers.Rescaling(1 / 255)(layers.Resizing(8, 8, crop_to_aspect_ratio=True)(images))
    head = keras.Sequential([layers.Dropout(0.5), layers.Dense(3), layers.Softmax()])
    return with_random_weights(keras.Model(images, head(layers.Flatten()(base(pixels)))))


def of_keras_hub():
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = keras_hub.layers.ResNetImageConverter((8, 8), [0.01, 0.02, 0.03], [-1, -2, 0])
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    return keras_hub.models.ResNetImageClassifier(backbone, 3, preprocessor)


def of_keras_cv():
    cv = pytest.importorskip("keras_cv")
    backbone = cv.models.ResNetBackbone(
        stackwise_filters=[64],
        stackwise_blocks=[1],
        stackwise_strides=[1],
        include_rescaling=True,
        block_type="basic_block",
    )
    return cv.models.ImageClassifier(backbone, 3)


def pointwise():
    last = [layers.Conv2D(3, 1), layers.GlobalAveragePooling2D(), layers.Activation("softmax")]
    first = [keras.Input(PIXELS.shape[1:]), layers.Rescaling(0.01), layers.Conv2D(4, 3)]
    return with_random_weights(keras.Sequential([*first, *last]))


KINDS = {
    "softmax": (lambda: on_rows(layers.Dense(3, "softmax")), TARGET[0]),
    "logits": (lambda: on_rows(layers.Dense(3, use_bias=False)), TARGET[0]),
    "one sigmoid": (lambda: on_rows(layers.Dense(1, "sigmoid")), TARGET[0]),
    "nested": (functional, PIXELS),
    "pointwise": (pointwise, PIXELS),
    "keras_hub": (of_keras_hub, PIXELS),
    "keras_cv": (of_keras_cv, PIXELS),
}


def probabilities(classifier, inputs):
    outputs = classifier.predict(inputs, verbose=0)
    if outputs.shape[1] == 1:
        return np.hstack([1 - outputs, outputs])
    return outputs if np.allclose(outputs.sum(axis=1), 1) else numpy(keras.ops.softmax(outputs))


@pytest.mark.parametrize("kind", [k for k in KINDS if WHOLE_MATRIX or k != "keras_hub"])
def test_it_predicts_as_the_classifier_does_and_leaves_that_alone(kind, tmp_path):
    make, inputs = KINDS[kind]
    classifier = make()
    expected, weights = probabilities(classifier, inputs), classifier.get_weights()
    model = models.SHOT.from_model(classifier, batch_size=4, seed=0)
    np.testing.assert_allclose(numpy(model(inputs)), expected, atol=1e-5)

    model.compile(run_eagerly=True)
    model.fit(target=inputs, epochs=1, steps_per_epoch=2, verbose=0)
    assert np.abs(numpy(model(inputs)) - expected).max() > 1e-5
    assert all(map(np.array_equal, classifier.get_weights(), weights)) and classifier.trainable
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(numpy(loaded(inputs)), numpy(model(inputs)), atol=1e-6)
    if kind in some(KINDS, "keras_hub"):
        loaded.export(tmp_path / "served")  # It checks itself against the model.


@pytest.mark.parametrize("finetune", ["none", "all"])
@pytest.mark.slow
def test_each_heir_of_an_heir_predicts_the_same_and_keeps_the_names(finetune):
    model = fitted(tiny("source_only", class_names=list("cab")))
    for kind in (models.JCL, models.Prototypes, models.SHOT, models.Prototypes):
        expected = numpy(model(TARGET[0]))
        model = kind.from_model(model, **{} if kind.is_solved else {"finetune": finetune})
        np.testing.assert_allclose(numpy(model(TARGET[0])), expected, atol=1e-5)
        assert model.class_names == ("c", "a", "b")
        model.compile(run_eagerly=True)
        fitted(model, SOURCE if kind.needs_source else None)


def test_a_base_that_was_saved_frozen_trains_if_that_is_asked_for():
    base = keras.Sequential([keras.Input((4,)), layers.Dense(5)])
    base.trainable = False
    classifier = keras.Sequential([keras.Input((4,)), base, layers.Dense(3)])
    model = models.SHOT.from_model(classifier, finetune="all", settling=0.0)
    model.compile(run_eagerly=True)
    assert not np.array_equal(fitted(model, None).backbone.get_weights()[0], base.get_weights()[0])
    assert not base.trainable


@pytest.mark.parametrize(
    "text",
    ["mug\ntea cup\n7\n", "\ufeffmug \r\n\r\ntea cup\r\n7", "0 mug\n1 tea cup\n2 7\n"],
)
def test_class_names_are_read_from_a_file_as_people_save_it(text, tmp_path):
    (tmp_path / "names.txt").write_bytes(text.encode())
    job = configure(
        model=linear(np.eye(4, 3)), target="t", method="shot", class_names=tmp_path / "names.txt"
    )
    assert open_given(job).class_names == ("mug", "tea cup", "7")


def test_files_are_cropped_as_the_classifier_would_crop_them(tmp_path):
    from PIL import Image

    pixels = np.full((8, 24, 3), 255, np.uint8)
    pixels[:, 7:17] = (10, 90, 200)
    Image.fromarray(pixels).save(tmp_path / "wide.png")
    Image.fromarray(pixels[:, 8:16]).save(tmp_path / "square.png")
    classifier = functional()
    found = models.SourceOnly.from_model(classifier).predict(load(tmp_path), verbose=0)
    np.testing.assert_allclose(
        found, probabilities(classifier, pixels[None]).repeat(2, 0), atol=1e-5
    )


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = layers.Dense(3)

    def call(self, rows):
        return self.head(rows)


def called(model):
    model(TARGET[0])
    return model


def compiled(loss):
    model = on_rows(layers.Dense(3))
    model.compile(loss=loss)
    return model


def scaled():
    rows = keras.Input((4,))
    return with_random_weights(keras.Model(rows, layers.Dense(3)(rows) / 7))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: on_rows(layers.Dense(3, "sigmoid")), "multi-label.*softmax"),
        (lambda: compiled(keras.losses.BinaryCrossentropy(True)), "multi-label"),
        (lambda: compiled("mse"), "predict quantities"),
        (lambda: on_rows(layers.Dense(3, "relu")), "head: its 3 outputs pass relu"),
        (lambda: on_rows(layers.BatchNormalization()), "head: its last layers.*Rebuild"),
        (scaled, "head: more is computed"),
        (lambda: called(Subclassed()), "head: it is a subclass"),
        (lambda: "missing.keras", "does not exist"),
        (lambda: np.zeros(3), "must be a Keras 3 classifier"),
    ],
)
def test_what_is_no_such_classifier_is_refused_with_the_cure(make, message):
    with pytest.raises(InputError, match=message):
        models.JCL.from_model(make())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_names": ["a", "b"]}, "has 3 classes, and 2 are named"),
        ({"class_names": ["Mug", "mug", "b"]}, "names a class twice"),
        ({"hidden_units": (8,)}, "`hidden_units` does not go with `model`"),
    ],
)
def test_options_that_do_not_fit_it_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        models.JCL.from_model(on_rows(layers.Dense(3)), **options)


def test_a_file_s_code_is_never_run_and_its_loss_is_still_read(tmp_path):
    trace = tmp_path / "ran"
    code = layers.Lambda(lambda rows, path=str(trace): open(path, "w").close() or rows, (5,))
    on_rows(code, layers.Dense(3)).save(tmp_path / "code.keras")
    trace.unlink(missing_ok=True)
    with pytest.raises(InputError, match="stored as code"):
        models.JCL.from_model(tmp_path / "code.keras")
    assert not trace.exists()
    compiled(keras.losses.BinaryCrossentropy(True)).save(tmp_path / "labels.keras")
    with pytest.raises(InputError, match="multi-label"):
        models.JCL.from_model(tmp_path / "labels.keras")


def test_a_classifier_as_a_backbone_draws_a_message(recwarn):
    models.JCL(on_rows(layers.Dense(8, "relu")), 8)
    assert not [each.message for each in recwarn if each.category is UserWarning]
    with pytest.warns(UserWarning, match="from_model"):
        models.JCL(on_rows(layers.Dense(3, "softmax")), 3)


def test_a_method_says_when_it_needs_the_source():
    with pytest.raises(InputError, match="JCL needs the source"):
        models.JCL.from_model(on_rows(layers.Dense(3))).fit(target=TARGET[0])
    with pytest.raises(InputError, match="learnt nothing yet"):
        tiny("shot").fit(target=TARGET[0])
    with pytest.raises(InputError, match=r"mci needs the source.*prototypes, shot"):
        keras_uda.adapt(target="anywhere", model="any.keras", method="mci")


def linear(kernel):
    model = keras.Sequential([keras.Input((4,)), layers.Identity(), layers.Dense(3, "softmax")])
    model.set_weights([np.float32(kernel), np.zeros(3)])
    return model


def test_an_order_of_classes_that_the_source_contradicts_is_refused():
    classifier = linear(np.eye(4)[:, [2, 0, 1]])
    with pytest.raises(InputError, match="`class_names` to: c,a,b"):
        fitted(models.Prototypes.from_model(classifier, class_names=list("abc")))
    with pytest.raises(InputError, match="`class_names` to: 2,0,1"):
        keras_uda.adapt(blobs(90), blobs(90)[0], model=classifier, pretrained=True, verbose=0)


def test_one_answer_for_everything_is_not_taken_for_another_order():
    classifier, (inputs, labels) = linear(np.zeros((4, 3))), blobs(90)
    rows = (labels == 2) | (np.arange(90) < 9)
    model = models.Prototypes.from_model(classifier, class_names=list("abc"))
    with pytest.warns(UserWarning, match="gets only 33%"):
        model.fit((inputs[rows], labels[rows]), inputs, verbose=0)


def test_the_source_shows_a_wrong_input():
    model = models.Prototypes.from_model(linear(np.zeros((4, 3))), class_names=list("abc"))
    with pytest.warns(UserWarning, match="0..255"):
        fitted(model)


def test_adapt_has_the_model_itself_as_its_control():
    classifier, (inputs, labels) = linear(np.eye(4, 3)), blobs(90, np.array([2.8, 0, 0, 0]))
    result = keras_uda.adapt(
        blobs(90), (inputs, labels), model=classifier, pretrained=True, verbose=0
    )
    own = numpy(classifier(inputs)).argmax(axis=1)
    assert result.record["baseline"]["target_accuracy"] == np.mean(own == labels) < 0.9
    assert np.array_equal(numpy(result.baseline(inputs)).argmax(axis=1), own)
    assert result.record["target_accuracy"] > 0.97


def test_a_source_is_matched_to_the_model_s_classes_by_name(tmp_path):
    colours = {"blue": (0, 0, 202), "red": (200, 0, 1)}
    images, target = (write_images(tmp_path / str(n), colours, seed=n) for n in range(2))
    first = [keras.Input((8, 8, 3)), layers.GlobalAveragePooling2D()]
    classifier = keras.Sequential([*first, layers.Dense(2, "softmax")])
    classifier.set_weights([np.float32([[0.1, 0], [0, 0], [0, 0.1]]), np.zeros(2)])
    options = {"model": classifier, "method": "source_only", "verbose": 0}
    record = keras_uda.adapt(images, target, class_names="red, blue", **options).record
    assert (record["class_names"], record["target_accuracy"]) == (["red", "blue"], 1)
    with pytest.raises(InputError, match="classes that the model lacks: blue"):
        keras_uda.adapt(images, images, class_names="red,green", **options)


@pytest.mark.usefixtures("eager", "no_exports", "no_pictures")
def test_finish_delivers_an_earlier_run_whose_order_of_classes_is_now_refused(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for seed, folder in enumerate(("studio", "field")):
        write_images(folder, {"blue": (0, 0, 202), "red": (200, 0, 1)}, seed=seed)
    first = [keras.Input((8, 8, 3)), layers.GlobalAveragePooling2D()]
    classifier = keras.Sequential([*first, layers.Dense(2, "softmax")])
    classifier.set_weights([np.float32([[0.1, 0], [0, 0], [0, 0.1]]), np.zeros(2)])
    classifier.save("red_first.keras")
    command = ["adapt", "studio", "field", "--model=red_first.keras", "--pretrained"]
    with pytest.raises(SystemExit, match="in another order"):
        main([*command, "--output_dir=refused"])
    with monkeypatch.context() as earlier:
        earlier.setattr("keras_uda.training.warm_start.try_on_source", lambda *_: None)
        main([*command, "--output_dir=run"])
    Path("run/answers.csv").write_text("path,label\nfield/red/201_0.png,red\n")
    main(["label", "run", "--finish"])
    assert [each["label"] for each in keras_uda.Result.load("run").given_labels] == ["red"]
