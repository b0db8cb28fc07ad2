"""Turn whatever `fit`, `predict` or `evaluate` was given into domains, or say what is wrong."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_uda.common.console import listed
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data import checks, classes
from keras_uda.data.domain import ArrayRows, Domain, FeatureRows, Shape
from keras_uda.data.images import ImageRows
from keras_uda.data.ordering import check_order, in_fixed_order
from keras_uda.data.reading import Reading
from keras_uda.data.streams import Part, as_part, as_stream, class_names_of, store, to_numpy
from keras_uda.errors import InputError, warn

# Keras's, which gives `steps` its meaning for an array.
_DEFAULT_BATCH_SIZE = 32
# A larger label is some other kind of number.
_MAX_CLASSES = 100_000


@dataclasses.dataclass(frozen=True)
class Expected:
    """What a model takes.

    Attributes:
        shape: the shape of a row, with `None` for a free size; `None` if unknown.
        read_shape: the shape to decode image files to.
        class_ids: the ids that the source's list gave the classes.
        reading: how to decode them.
        takes_pixels: whether the values must be pixels in 0..255.
    """

    num_classes: int
    class_names: Sequence[str] | None
    shape: Shape | None
    read_shape: Shape | None
    class_ids: Sequence[str] | None = None
    reading: Reading = dataclasses.field(default_factory=Reading)
    takes_pixels: bool = False


class Given(NamedTuple):
    """A domain, with the batch size, the weights and the form of labels that it came with."""

    domain: Domain
    batch_size: int | None = None
    weights: np.ndarray | None = None
    was_one_hot: bool = False
    soft_labels: np.ndarray | None = None


def read_pair(source: Any, target: Any, expected: Expected) -> tuple[Domain, Domain, int | None]:
    """The labelled source, the target without its labels, and the source's own batch size.

    Without a target, the source's inputs stand in for it.
    """
    check_is_no_pair(source, target)
    given = read_labelled(source, SOURCE, expected)
    source = given.domain
    if target is None:
        return source, Domain(source.rows), given.batch_size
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
    return source, target, given.batch_size


def check_is_no_pair(source: Any, target: Any) -> None:
    if not _is_array(source):
        return
    if isinstance(target, list) and all(map(np.isscalar, target)):
        target = np.array(target)
    if not _is_array(target) or len(source) != len(target) or len(target.shape) > 2:
        return
    if len(target.shape) == 1 or target.shape[1] == 1 or checks.is_one_hot(to_numpy(target)):
        raise InputError(
            "This looks like fit(images, labels), but the second argument is the target domain. "
            "Pass (source_images, source_labels), and then target_images."
        )


def read_labelled(data: Any, role: str, expected: Expected) -> Given:
    """A domain to train on: every row has a checked integer label."""
    given = _whole(data, role, expected)
    if given.weights is not None:
        raise InputError(
            f"The {role} has sample weights, which a method cannot follow, since it draws its own "
            "rows. Leave them out; class_weight weighs the classes."
        )
    if given.domain.class_names:
        classes.check_classes_are_not_splits(given.domain, role)
    return _numbered(given, role, expected, partly=False)


def read_scored(
    data: Any,
    role: str,
    expected: Expected,
    steps: int | None = None,
    batch_size: int | None = None,
) -> Iterator[Given]:
    """The rows that have one of the model's classes, in parts of one shape each."""
    for given in read_parts(data, role, expected, steps, batch_size):
        if given.was_one_hot and _are_soft(soft := given.domain.labels, expected.num_classes):
            hard = dataclasses.replace(given.domain, labels=np.argmax(np.asarray(soft), axis=1))
            given = given._replace(domain=hard, soft_labels=soft)
        is_bare_stream = given.domain.class_names is None and given.batch_size and steps is None
        given = _numbered(given, role, expected, partly=True)
        labels = given.domain.labels
        assert labels is not None
        if is_bare_stream and expected.class_names and labels.max() < expected.num_classes - 1:
            warn(
                f"The {role}'s labels have no names, and reach only {labels.max()} of "
                f"{expected.num_classes - 1}. If it was read from a folder that lacks a class, "
                "they are shifted: give its reader the model's class_names."
            )
        if len(known := np.flatnonzero(labels != UNLABELLED)) < len(labels):
            weights = None if given.weights is None else given.weights[known]
            given = given._replace(domain=given.domain.subset(known), weights=weights)
        yield given


def read_unlabelled(data: Any, role: str, expected: Expected) -> Domain:
    """A domain that holds no labels, whatever `data` had."""
    domain = _whole(data, role, expected).domain
    return Domain(domain.rows, paths=domain.paths, given_labels=domain.given_labels)


def read_named(
    data: Any, role: str, shape: Shape | None, class_names: Sequence[str] | None
) -> Domain:
    """A domain whose labels, if any, have names, before there is a model to say how many.

    Bare labels count as places in `class_names`, or else are their own names.
    """
    domain = data = data if role == SOURCE else in_fixed_order(data)
    if not isinstance(data, Domain):
        domain = _whole(data, role, Expected(0, None, shape, None), role != SOURCE).domain
    if role != SOURCE and len(paths := getattr(data, "file_paths", ())) == len(domain):
        domain = dataclasses.replace(domain, paths=tuple(paths))
    labels = domain.labels
    if labels is None or domain.class_names is not None:
        return domain
    count = labels.shape[1] if labels.ndim == 2 else 0
    if count < 2 and labels.dtype.kind in "biuf":
        count = min(int(np.nan_to_num(labels).max()) + 1, _MAX_CLASSES)
    if class_names is None or role != SOURCE:  # A target may have classes beyond the source's.
        class_names = [*(class_names or ()), *map(str, range(len(class_names or ()), count))]
    labels = checks.integer_labels(
        labels, len(domain), role, len(class_names), partly=role != SOURCE
    )
    if role == SOURCE and (empty := sorted(set(range(len(class_names))) - set(labels.tolist()))):
        warn(
            f"The source has no image of the classes {listed(class_names[n] for n in empty)}. "
            "Labels count from 0."
        )
    if (labels == UNLABELLED).all():
        return dataclasses.replace(domain, labels=None)
    return dataclasses.replace(domain, labels=labels, class_names=tuple(class_names))


def read_parts(
    data: Any,
    role: str,
    expected: Expected,
    steps: int | None = None,
    batch_size: int | None = None,
    is_ordered: bool = False,
) -> Iterator[Given]:
    """Checked rows, in parts of one shape each. `steps` takes only so many batches.

    With `is_ordered`, the rows must come in an order that the caller can know.
    """
    data = in_fixed_order(data) if is_ordered else data
    if steps is not None and steps < 1:
        raise InputError(f"steps must be at least 1. Received: {steps}.")
    first_rows = steps and steps * (batch_size or _DEFAULT_BATCH_SIZE)
    if isinstance(data, Domain):
        if first_rows and first_rows < len(data):
            data = data.subset(np.arange(first_rows))
        if isinstance(data.rows, ImageRows):
            files = data.rows.read_as(expected.read_shape, expected.reading)
            data = dataclasses.replace(data, rows=files)
        yield Given(data if isinstance(data.rows, FeatureRows) else _checked(data, role, expected))
        return
    stream = as_stream(data, role, None if expected.shape is None else len(expected.shape))
    parts = store(stream, role, steps) if stream else iter([_arrays(data, role, first_rows)])
    names = class_names_of(data)
    first = next(parts, Part(np.empty((0, 0))))
    if is_ordered and stream and len(first.inputs):
        check_order(data, first, role)
    for inputs, labels, weights, own_batch_size in itertools.chain([first], parts):
        rows = ArrayRows(_in_colour(inputs, expected.shape))
        domain = _checked(Domain(rows, labels), role, expected)
        was_one_hot = labels is not None and labels.ndim == 2 and labels.shape[1] > 1
        # A target's labels may be anything, for they are dropped unread.
        with contextlib.suppress(InputError):
            if names and labels is not None:
                labels = checks.integer_labels(labels, len(domain), role, len(names))
                domain = Domain(domain.rows, labels, names)
        yield Given(domain, own_batch_size, weights, was_one_hot)


def _in_colour(inputs: np.ndarray, wanted: Shape | None) -> np.ndarray:
    """Grey images, for a model that takes RGB of any size, as a grey file is read."""
    is_grey = inputs.shape[3:] == (1,) or (inputs.ndim == 3 and inputs.shape[2] > 4)
    if wanted != (None, None, 3) or not is_grey:
        return inputs
    return np.broadcast_to(inputs.reshape(*inputs.shape[:3], 1), (*inputs.shape[:3], 3))


def _whole(data: Any, role: str, expected: Expected, is_ordered: bool = False) -> Given:
    first, *others = itertools.islice(read_parts(data, role, expected, is_ordered=is_ordered), 2)
    if others:
        raise InputError(
            f"The {role}'s rows differ in shape: {first.domain.rows.shape} and "
            f"{others[0].domain.rows.shape}. Resize them to one shape."
        )
    return first


def _arrays(data: Any, role: str, first_rows: int | None) -> Part:
    if not (_is_array(data) or (isinstance(data, tuple | list) and len(data) <= 3)):
        raise InputError(
            f"The {role} is a {type(data).__name__}. Pass an array, (inputs, labels), "
            "a tf.data.Dataset, a keras.utils.PyDataset, a torch Dataset or DataLoader, "
            "or keras_uda.data.load(folder)."
        )
    part = as_part(data if len(data) else np.empty((0, 0)), role)
    if part.inputs.size:
        checks.check_numeric(part.inputs, role)
    labels, weights = (None if a is None else np.atleast_1d(a)[:first_rows] for a in part[1:3])
    return Part(part.inputs[:first_rows], labels, weights)


def _checked(domain: Domain, role: str, expected: Expected) -> Domain:
    if not len(domain):
        raise InputError(f"The {role} is empty: it has no rows.")
    checks.check_shape(domain.rows.shape, role, expected.shape)
    if isinstance(domain.rows, ArrayRows):
        checks.check_values(domain.rows.array, role, expected.takes_pixels)
    return domain


def _numbered(given: Given, role: str, expected: Expected, partly: bool) -> Given:
    """With integer labels in the model's classes. With `partly`, files may lack a label."""
    domain, named = given.domain, given.domain.class_names
    if named and partly:
        expected = _with_class_names(expected, named, role)
        classes.warn_of_unknown_classes(domain, expected.class_names, expected.class_ids, role)
    # A model that was given its source's class names has still to learn their ids.
    own_ids = domain.class_ids if tuple(expected.class_names or ()) == domain.class_names else None
    numbered = classes.numbered_as(domain, expected.class_names, expected.class_ids or own_ids)
    if named and not partly:
        _check_every_file_has_a_class(numbered, role, expected)
    if numbered.labels is None:
        raise InputError(
            f"The {role} has no labels. Pass (inputs, labels), a dataset of such pairs, "
            "a folder with a subfolder for each class, or a manifest with a `label` column."
        )
    if not named:
        labels = checks.integer_labels(numbered.labels, len(domain), role, expected.num_classes)
        numbered = dataclasses.replace(numbered, labels=labels)
    elif numbered.num_classes > expected.num_classes:
        raise InputError(
            f"The {role}'s labels are out of range: it has {numbered.num_classes} classes, "
            f"but num_classes is {expected.num_classes}."
        )
    if given.weights is not None and given.weights.size != len(domain):
        raise InputError(f"The {role} has {len(domain)} rows but {given.weights.size} weights.")
    return given._replace(domain=numbered)


def _with_class_names(expected: Expected, named: Sequence[str], role: str) -> Expected:
    """Name the classes of a model that was trained on bare labels, so that files can be scored."""
    if expected.class_names is not None or len(named) == expected.num_classes:
        return expected
    if not all(name.isdecimal() for name in named):
        raise InputError(
            f"The {role} has {len(named)} classes, and the model {expected.num_classes} without "
            "names, so they cannot be matched. Give the model class_names."
        )
    return dataclasses.replace(expected, class_names=list(map(str, range(expected.num_classes))))


def _check_every_file_has_a_class(domain: Domain, role: str, expected: Expected) -> None:
    missing = np.arange(len(domain)) if domain.labels is None else np.flatnonzero(domain.labels < 0)
    if len(missing):
        example = domain.paths[missing[0]] if domain.paths else f"row {missing[0]}"
        known = f" ({listed(expected.class_names)})" if expected.class_names else ""
        raise InputError(
            f"{len(missing)} of the {role}'s images have no label or lie outside the class "
            f"folders{known}, such as {example}. Give them one of the model's classes, by its "
            "name, or remove them."
        )


def _are_soft(labels: Any, num_classes: int) -> bool:
    is_shaped = labels.shape[1:] == (num_classes,) and labels.dtype.kind == "f"
    return bool(is_shaped and labels.min() >= 0 and np.allclose(labels.sum(axis=1), 1, atol=1e-3))


def _is_array(data: Any) -> bool:
    return hasattr(data, "__array__") and len(getattr(data, "shape", ())) > 0
