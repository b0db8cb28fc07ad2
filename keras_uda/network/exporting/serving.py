"""What an export computes, as functions in TensorFlow."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_uda.backbones.side_by_side import SideBySide
from keras_uda.classifier.answers import class_names_of
from keras_uda.classifier.calibration import confidences_of, status_numbers
from keras_uda.common.roles import STATUSES
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.layers.traversal import sublayers
from keras_uda.network.exporting.preprocessing import decode, map_readable
from keras_uda.network.maps import maps_in_graph
from keras_uda.network.network import Network
from keras_uda.network.runtime.modes import changed
from keras_uda.ops.resizing import resize
from keras_uda.ops.tensors import Tensor

FILES = tf.TensorSpec((None,), tf.string, "files")
_CONVOLUTIONS = keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.SeparableConv2D


def endpoint(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, input_signature=specs, autograph=False)


def in_pairs(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`function(rows)`, with a lone row run twice over."""
    count = tf.shape(rows)[0]
    repeats = [1 + tf.cast(count == 1, tf.int32), *[1] * (rows.shape.rank - 1)]
    return function(tf.tile(rows, repeats))[:count]


def scored_for_tensorflow(model: Network, rows: Tensor) -> Tensor:
    """With oneDNN, TensorFlow 2.22 convolves a batch of one image hundreds of times slower.

    A transformer has one convolution, so only that one needs a second image.
    """
    convolutions = [each for each in sublayers(model.backbone) if isinstance(each, _CONVOLUTIONS)]
    if len(convolutions) > 1:
        return in_pairs(model.predictor.scored, rows)
    with changed([(each, "call", functools.partial(in_pairs, each.call)) for each in convolutions]):
        return model.predictor.scored(rows)


class Serving:
    """A model's inference path, behind the resizing that lets it take images of any size.

    Args:
        scored: computes in the place of `Predictor.scored`, and gives the same.
    """

    def __init__(self, model: Network, scored: Callable[[Tensor], Tensor] | None = None) -> None:
        shape, read_shape = model.expected.shape, model.expected.read_shape
        assert shape is not None and read_shape is not None
        self.usual_shape = read_shape
        if isinstance(model.backbone, SideBySide) or model.learnt.read_size:
            # It resizes the original itself.
            read_shape = shape
        self.names = list(map(as_unicode, class_names_of(model)))
        self.calibration = model.calibration
        self.channels = shape[2] if len(shape) == 3 and shape[2] in (1, 3) else None
        self.size: Any = read_shape[:2] if self.channels and None not in read_shape else None
        served = (None, None, self.channels) if self.channels else shape
        self.reading = model.expected.reading
        self.spec = tf.TensorSpec((None, *served), tf.float32, "inputs")
        # One trace of the network serves every endpoint.
        self.network = endpoint(
            scored or model.predictor.scored, tf.TensorSpec((None, *read_shape), tf.float32)
        )
        # A graph cannot look at the weights, so the method is chosen before it is traced.
        self._maps = functools.partial(maps_in_graph, model, model.predictor.patch_head_in_use)
        self.decoded = endpoint(self._decoded, FILES)
        self.module = tf.Module()
        self.module.weights = [variable.value for variable in model.predictor.variables]

    def resized(self, images: Tensor) -> Tensor:
        return resize(images, self.size, self.reading.resampling) if self.size else images

    def serve(self, inputs: Tensor) -> Tensor:
        return self.network(self.resized(inputs))[:, :-1]

    def serve_bytes(self, files: Tensor) -> Tensor:
        scored, readable = self._of_files(files)
        message = tf.strings.reduce_join(tf.strings.as_string(tf.where(~readable)), separator=", ")
        complaint = ["Cannot read, as predict would, the files at positions:", message]
        with tf.control_dependencies([tf.Assert(tf.reduce_all(readable), complaint)]):
            return tf.identity(scored[:, :-1])

    def classify(self, inputs: Tensor) -> dict[str, Tensor]:
        return self._named(self.network(self.resized(inputs)))

    def classify_bytes(self, files: Tensor) -> dict[str, Tensor]:
        """A broken file costs the others nothing: it gets empty texts, and zeros."""
        scored, readable = self._of_files(files)
        named = self._named(tf.where(readable[:, None], scored, 0.0))
        texts = {name: tf.where(readable, named[name], "") for name in ("label", "status")}
        return {**named, **texts, "readable": readable}

    def maps(self, inputs: Tensor) -> Tensor:
        return self._maps(self.resized(inputs))

    def numbered(self, scored: Tensor) -> dict[str, Tensor]:
        """The answers, with the class and the status as their places among the names."""
        probabilities, scores = scored[:, :-1], scored[:, -1]
        confidences = confidences_of(self.calibration, probabilities, keras.ops)
        return {
            "label_id": tf.argmax(probabilities, axis=1, output_type=tf.int32),
            "confidence": confidences,
            "status_id": status_numbers(self.calibration, confidences, scores, tf.where),
            "unknown_score": scores,
            "probabilities": probabilities,
        }

    def _named(self, scored: Tensor) -> dict[str, Tensor]:
        answers = self.numbered(scored)
        label = tf.gather(self.names, answers.pop("label_id"))
        return {"label": label, "status": tf.gather(STATUSES, answers.pop("status_id")), **answers}

    def _of_files(self, files: Tensor) -> tuple[Tensor, Tensor]:
        images, readable = self.decoded(files)
        if self.size:
            return self.network(images), readable
        # Images of different sizes cannot share a batch.
        nothing = tf.zeros(len(self.names) + 1)

        def one(pair: tuple[Tensor, Tensor]) -> Tensor:
            return tf.cond(
                pair[1], lambda: self.network(self._pixels(pair[0])[None])[0], lambda: nothing
            )

        return tf.map_fn(one, (files, readable), fn_output_signature=tf.float32), readable

    def _decoded(self, files: Tensor) -> tuple[Tensor, Tensor]:
        return map_readable(
            self._pixels if self.size else lambda file: tf.size(self._pixels(file)), files
        )

    def _pixels(self, file: Tensor) -> Tensor:
        return self.resized(decode(file, self.reading, self.channels or 3)[None])[0]
