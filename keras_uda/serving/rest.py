"""TensorFlow Serving's REST protocol for `predict`, with the signatures of our SavedModel."""

import base64
import io
import json
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_uda.classifier.answers import answers_of
from keras_uda.common.records import Record
from keras_uda.errors import InputError, check_choice
from keras_uda.serving.batcher import Answered, Inputs

SIGNATURES = "serving_default", "serve", "classify", "serve_bytes", "classify_bytes"


class Call(NamedTuple):
    signature: str
    inputs: Inputs
    is_by_row: bool


def call_in(text: bytes) -> Call:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError("The body is no JSON.") from error
    if not isinstance(body, dict) or ("instances" in body) == ("inputs" in body):
        raise InputError('The body must be a JSON object with either "instances" or "inputs".')
    signature, is_by_row = str(body.get("signature_name") or SIGNATURES[0]), "instances" in body
    check_choice("signature_name", signature, SIGNATURES)
    name = "files" if signature.endswith("_bytes") else "inputs"

    def named(value: Any) -> Any:
        return value[name] if isinstance(value, dict) and name in value else value

    try:
        values = list(map(named, body["instances"])) if is_by_row else named(body["inputs"])
        if name == "files":
            return Call(signature, [base64.b64decode(each["b64"]) for each in values], is_by_row)
        return Call(signature, _as_inputs(np.array(values, np.float32)), is_by_row)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        wanted = 'objects like {"b64": "..."}' if name == "files" else "finite arrays of one shape"
        raise InputError(f"{signature} takes a list of {wanted}.") from error


def _as_inputs(array: np.ndarray) -> Inputs:
    """Pictures become files. They can then share a batch, whatever their size."""
    if array.ndim < 2 or not array.size or not np.isfinite(array).all():
        raise ValueError
    pixels = array.clip(0, 255).astype(np.uint8)
    if array.shape[3:] not in ((1,), (3,)) or not np.array_equal(pixels, array):
        return array
    if array.shape[3] == 1:  # As bytes, even a black frame is known to be in 0..255.
        return pixels
    files = [io.BytesIO() for _ in pixels]
    for image, file in zip(pixels, files, strict=True):
        Image.fromarray(image).save(file, "bmp")
    return [file.getvalue() for file in files]


def reply_to(call: Call, answered: Answered) -> Record:
    model, scored, faults = answered
    outputs: Any = scored[:, :-1].tolist()
    if call.signature.startswith("classify"):
        answers = answers_of(model, scored)
        columns = {name: answers[name] for name in answers if name != "runner_up"}
        for name in ("label", "status", "confidence"):
            columns[name][list(faults)] = 0 if name == "confidence" else ""
        columns["probabilities"] = scored[:, :-1]
        outputs = {name: column.tolist() for name, column in columns.items()}
        if call.signature == "classify_bytes":
            outputs["readable"] = [row not in faults for row in range(len(scored))]
        if call.is_by_row:
            outputs = [{n: own[row] for n, own in outputs.items()} for row in range(len(scored))]
    elif faults:
        raise InputError(f"Cannot read the files at positions: {', '.join(map(str, faults))}")
    return {"predictions" if call.is_by_row else "outputs": outputs}
