"""Read `tfds://name?split=test` through tensorflow-datasets."""

import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import numpy as np

from keras_uda.common.framework import keep_tensorflow_off_the_gpus
from keras_uda.data.classes import Listing
from keras_uda.errors import InputError

PREFIX = "tfds://"


def read_tfds(address: str, data_dir: Path | None) -> Listing:
    """Each image, still encoded and mapped from a nameless temporary file, and its class."""
    import tensorflow_datasets as tfds

    keep_tensorflow_off_the_gpus()
    name, _, query = address.removeprefix(PREFIX).partition("?")
    options = parse_qs(query.replace("+", "%2B"))  # In a split, + joins.
    split = options.pop("split", ["train"])[-1]
    if options or (query and "=" not in query):
        raise InputError(
            f"Cannot read {address}. Write it as tfds://name or tfds://name?split=test."
        )
    try:
        builder = tfds.builder(name, data_dir=data_dir)
        if not builder.is_prepared():
            builder.download_and_prepare()
        image = _feature(builder.info, tfds.features.Image, "image")
        label = _feature(builder.info, tfds.features.ClassLabel, "label")
        if image is None:
            raise ValueError("it has no image.")
        dataset = builder.as_dataset(split=split, decoders={image: tfds.decode.SkipDecoding()})
    except Exception as error:  # It raises many kinds, and lists every data set that it knows.
        cause = str(error).split("Available datasets")[0].strip()[:500]
        raise InputError(f"Cannot read {address}: {cause}") from error

    class_names = builder.info.features[label].names if label else []
    ends, names = [0], []
    with tempfile.TemporaryFile() as store:
        for example in dataset.as_numpy_iterator():
            ends.append(ends[-1] + store.write(example[image]))
            names.append(class_names[example[label]] if label and example[label] >= 0 else None)
        if not names:
            raise InputError(f"{address} is empty: it has no rows.")
        store.flush()
        content = np.asarray(np.memmap(store, np.uint8, mode="r"))
    return Listing(np.split(content, ends[1:-1]), names)


def _feature(info: Any, kind: type, usual: str) -> str | None:
    """The feature of this kind that is a supervised key, has the usual name, or is the only one."""
    keys = [key for key, feature in info.features.items() if isinstance(feature, kind)]
    for preferred in (*(info.supervised_keys or ()), usual):
        if preferred in keys:
            return str(preferred)
    if len(keys) > 1:
        raise ValueError(f"it has several features that could be the {usual}: {keys}.")
    return keys[0] if keys else None
