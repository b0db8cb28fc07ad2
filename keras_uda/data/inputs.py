"""Turn whatever `fit` was given into domains, or say what is wrong with it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_uda.data.classes import class_key, listed, numbered_as, warn_of_unknown_classes
from keras_uda.data.domain import ArrayRows, Domain, FeatureRows, Shape
from keras_uda.data.images import ImageRows
from keras_uda.data.streams import as_stream, check_numeric, split, store, to_numpy
from keras_uda.errors import InputError
from keras_uda.roles import SOURCE, TARGET, UNLABELLED


@dataclasses.dataclass(frozen=True)
class Expected:
    """What a model takes.

    Attributes:
        shape: the shape of a row, with `None` for a free size; `None` if unknown.
        read_shape: the shape to decode image files to.
    """

    num_classes: int
    class_names: Sequence[str] | None
    shape: Shape | None
    read_shape: Shape | None


def read_pair(source: Any, target: Any, expected: Expected) -> tuple[Domain, Domain, int | None]:
    """The labelled source, the target without its labels, and the source's own batch size.

    Without a target, the source's inputs stand in for it.
    """
    if _is_array(source) and _looks_like_labels(source, target):
        raise InputError(
            "This looks like fit(images, labels), but the second argument is the target domain. "
            "Call fit((source_images, source_labels), target_images)."
        )
    source, batch_size = read_labelled(source, SOURCE, expected)
    if target is None:
        return source, Domain(source.rows), batch_size
    if expected.shape is None:
        expected = dataclasses.replace(expected, shape=(None,) * len(source.rows.shape))
    target = read_unlabelled(target, TARGET, expected)
    resized = expected.read_shape is not None and None not in expected.read_shape
    from_files = isinstance(source.rows, ImageRows) or isinstance(target.rows, ImageRows)
    if source.rows.shape != target.rows.shape and not (resized and from_files):
        raise InputError(
            f"The domains differ in shape: source rows are {source.rows.shape}, target rows are "
            f"{target.rows.shape}. Resize one to match the other."
        )
    return source, target, batch_size


def read_labelled(
    data: Any, role: str, expected: Expected, partly: bool = False
) -> tuple[Domain, int | None]:
    """A domain with checked integer labels, and the size of its batches if it came in batches.

    With `partly`, files may lack a label.
    """
    domain, batch_size = _read(data, role, expected)
    named = domain.class_names
    if named and partly:
        expected = _with_class_names(expected, named, role)
        warn_of_unknown_classes(domain, expected.class_names, role)
    domain = numbered_as(domain, expected.class_names)
    if named and not partly:
        _check_every_file_has_a_class(data, domain, role, expected)
        _check_classes_are_not_splits(named, role)
    if domain.labels is None:
        raise InputError(
            f"The {role} has no labels. Pass (inputs, labels), a dataset of such pairs, "
            "a folder with a subfolder for each class, or a manifest with a `label` column."
        )
    if named:
        if domain.num_classes > expected.num_classes:
            raise InputError(
                f"The {role}'s labels are out of range: it has {domain.num_classes} classes, "
                f"but num_classes is {expected.num_classes}."
            )
        return domain, batch_size
    labels = _integer_labels(domain.labels, len(domain), role, expected.num_classes)
    return dataclasses.replace(domain, labels=labels), batch_size


def read_unlabelled(data: Any, role: str, expected: Expected) -> Domain:
    """A domain that holds no labels, whatever `data` had."""
    domain, _ = _read(data, role, expected)
    return Domain(domain.rows, paths=domain.paths)


def read_named(
    data: Any, role: str, shape: Shape | None, class_names: Sequence[str] | None
) -> Domain:
    """A domain whose labels, if any, have names, before there is a model to say how many.

    Bare labels count as places in `class_names`, or else are their own names.
    """
    domain = (
        data if isinstance(data, Domain) else _read(data, role, Expected(0, None, shape, None))[0]
    )
    labels = domain.labels
    if labels is None or domain.class_names is not None:
        return domain
    if class_names is None:
        is_one_hot = labels.ndim == 2 and labels.shape[1] > 1
        is_numeric = labels.dtype.kind in "biuf"
        count = (
            labels.shape[1]
            if is_one_hot
            else min(int(labels.max()) + 1, len(labels))
            if is_numeric
            else 0
        )
        class_names = list(map(str, range(count)))
    labels = _integer_labels(labels, len(domain), role, len(class_names), partly=role != SOURCE)
    if (labels == UNLABELLED).all():
        return dataclasses.replace(domain, labels=None)
    return dataclasses.replace(domain, labels=labels, class_names=tuple(class_names))


def _read(data: Any, role: str, expected: Expected) -> tuple[Domain, int | None]:
    batch_size = None
    if isinstance(data, Domain) and isinstance(data.rows, FeatureRows):
        return data, None
    if isinstance(data, Domain):
        domain = data
        if isinstance(data.rows, ImageRows):
            domain = dataclasses.replace(data, rows=data.rows.read_as(expected.read_shape))
    elif stream := as_stream(data, role, None if expected.shape is None else len(expected.shape)):
        inputs, labels, largest_batch = store(stream, role)
        domain = Domain(ArrayRows(inputs), labels)
        batch_size = largest_batch if stream.batched else None
    elif _is_array(data) or (isinstance(data, tuple | list) and len(data) <= 3):
        inputs, labels = split(data, role) if len(data) or _is_array(data) else (data, None)
        inputs = to_numpy(inputs)
        if inputs.size:
            check_numeric(inputs, role)
        domain = Domain(ArrayRows(inputs), None if labels is None else to_numpy(labels))
    else:
        raise InputError(
            f"The {role} is a {type(data).__name__}. Pass an array, (inputs, labels), "
            "a tf.data.Dataset, a keras.utils.PyDataset, a torch Dataset or DataLoader, "
            "or keras_uda.data.load(folder)."
        )
    if not len(domain):
        raise InputError(f"The {role} is empty: it has no rows.")
    _check_shape(domain.rows.shape, role, expected.shape)
    return domain, batch_size


def _check_shape(shape: tuple[int, ...], role: str, wanted: Shape | None) -> None:
    def fits(shape: tuple[int, ...], wanted: Shape) -> bool:
        return len(shape) == len(wanted) and all(
            size in (None, actual) for size, actual in zip(wanted, shape, strict=True)
        )

    if wanted is None or fits(shape, wanted):
        return
    cure = "Reshape or resize the rows."
    if fits((*shape[1:], shape[0]), wanted):
        cure = "Move the channels to the last axis."
    raise InputError(
        f"The {role}'s rows have shape {shape}, but the model takes shape {wanted}. {cure}"
    )


def _with_class_names(expected: Expected, named: Sequence[str], role: str) -> Expected:
    """For a model that was trained on bare labels, to score files with."""
    if expected.class_names is not None or len(named) == expected.num_classes:
        return expected
    if not all(name.isdecimal() for name in named):
        raise InputError(
            f"The {role} has {len(named)} classes, and the model {expected.num_classes} without "
            "names, so they cannot be matched. Give the model class_names."
        )
    return dataclasses.replace(expected, class_names=list(map(str, range(expected.num_classes))))


def _check_classes_are_not_splits(named: Sequence[str], role: str) -> None:
    splits = {"train", "training", "val", "valid", "validation", "test", "testing"}
    if len(named) > 1 and set(map(class_key, named)) <= splits:
        raise InputError(
            f"The {role}'s subfolders ({listed(named)}) are splits, not classes. Give one of them."
        )


def _check_every_file_has_a_class(
    given: Domain, numbered: Domain, role: str, expected: Expected
) -> None:
    labels = np.full(len(given), -1) if numbered.labels is None else numbered.labels
    missing = np.flatnonzero(labels < 0)
    if len(missing):
        example = given.paths[missing[0]] if given.paths else f"row {missing[0]}"
        classes = f" ({listed(expected.class_names)})" if expected.class_names else ""
        raise InputError(
            f"{len(missing)} of the {role}'s images have no label or lie outside the class "
            f"folders{classes}, such as {example}. Give them a class, or remove them."
        )


def _integer_labels(
    labels: np.ndarray, rows: int, role: str, num_classes: int, partly: bool = False
) -> np.ndarray:
    if labels.dtype.kind not in "biuf" or labels.ndim not in (1, 2):
        raise InputError(
            f"The {role}'s labels must be integers or one-hot rows. "
            f"Received: {labels.dtype} of shape {labels.shape}."
        )
    if len(labels) != rows:
        raise InputError(f"The {role} has {rows} rows but {len(labels)} labels.")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.shape[1] != num_classes:
            raise InputError(
                f"The {role}'s one-hot labels have {labels.shape[1]} columns, "
                f"but num_classes is {num_classes}."
            )
        if not _is_one_hot(labels):
            raise InputError(f"The {role}'s labels are not one-hot: each row needs exactly one 1.")
        return labels.argmax(axis=1)
    labels = labels.reshape(-1)
    wrong = np.flatnonzero(~np.isin(labels, np.arange(UNLABELLED if partly else 0, num_classes)))
    if len(wrong):
        raise InputError(
            f"The {role}'s labels are out of range: row {wrong[0]} has {labels[wrong[0]]}, but "
            f"with num_classes={num_classes} they must be integers from 0 to {num_classes - 1}."
        )
    return labels.astype(np.int64)


def _is_array(data: Any) -> bool:
    return hasattr(data, "__array__") and len(getattr(data, "shape", ())) > 0


def _is_one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _looks_like_labels(first: Any, second: Any) -> bool:
    if isinstance(second, list) and all(map(np.isscalar, second)):
        second = np.array(second)
    if not _is_array(second) or len(first) != len(second) or len(second.shape) > 2:
        return False
    values = to_numpy(second)
    return values.ndim == 1 or values.shape[1] == 1 or _is_one_hot(values)
