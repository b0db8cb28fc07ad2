import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_uda.errors import InputError
from tests.support import TARGET, fitted, numpy, tiny


def test_the_export_holds_the_inference_path_alone(tmp_path):
    model = fitted(tiny("jcl", finetune="none", class_names=["a", "b", "ç"]))
    model.export(tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(served.serve(TARGET[0]), numpy(model(TARGET[0])), atol=1e-6)
    assert [name.decode() for name in served.class_names().numpy()] == ["a", "b", "ç"]

    stored = tf.train.list_variables(str(tmp_path / "variables" / "variables"))
    inference = model.backbone, model.neck, model.classifier
    size = sum(np.prod(shape) for _, shape in stored if shape)
    assert size == sum(layer.count_params() for layer in inference)


@pytest.mark.parametrize("shape", [(6, 6, 1), (None, None, 3)])
def test_a_user_s_image_backbone_is_served_at_any_size(shape, tmp_path):
    model = tiny("source_only", keras.Sequential([keras.Input(shape), keras.layers.Conv2D(2, 1)]))
    model.export(tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    files = [io.BytesIO(), io.BytesIO()]
    for file, size in zip(files, [(9, 4), (5, 7)], strict=True):
        Image.new("L", size, 2).save(file, "png")

    expected = numpy(model(np.full((2, 6, 6, shape[2]), 2, "float32")))
    from_pixels = served.serve(np.full((2, 3, 11, shape[2]), 2, "float32"))
    from_files = served.serve_bytes([file.getvalue() for file in files])
    np.testing.assert_allclose(from_pixels, expected, atol=1e-4)
    np.testing.assert_allclose(from_files, expected, atol=1e-4)


def test_a_model_of_a_newer_format_is_refused():
    model = tiny("mci")
    with pytest.raises(InputError, match="Upgrade"):
        type(model).from_config({**model.get_config(), "format_version": 99})
