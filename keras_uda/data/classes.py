"""Classes go by their names, never by their positions."""

import collections
import dataclasses
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_uda.common.console import listed
from keras_uda.common.roles import UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.errors import InputError, warn

# Between digits a separator matters (1_1, 11), and so does a sign (-1, A-).
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_SPLIT = re.compile(
    r"(train|val|test|dev|eval|holdout)(?:ing|id|idation|uation)?(?:(?:data)?sets?|data)?"
)


class Listing(NamedTuple):
    """What one place holds: files, their classes, a list's ids of those, and its other columns."""

    files: Sequence[Any]
    names: Sequence[str | None]
    ids: Mapping[str, str] | None = None
    columns: Mapping[str, Sequence[str]] = {}
    label_column: str | None = None


def class_key(name: str) -> str:
    """What `Back Pack`, `back_pack` and `backpack` have in common.

    A single letter keeps its case, since `a` and `A` may be two characters to recognise.

    >>> class_key("Back Pack") == class_key("back-pack"), class_key("A-") == class_key("A")
    (True, False)
    """
    name = unicodedata.normalize("NFKC", name).strip()
    if name.isdecimal():
        return str(int(name))
    return name if len(name) == 1 else _SEPARATORS.sub("", name.casefold())


def means_unlabelled(name: str) -> bool:
    """Whether a folder or a column of this name holds the images that have no class."""
    return class_key(name) in ("nolabel", "_unlabeled", "unlabeled", "unlabelled")


def numbered(names: Sequence[str | None]) -> tuple[np.ndarray | None, tuple[str, ...] | None]:
    """The labels and the sorted class names of rows that each name their class, or none.

    Spellings of one name become one class, with a warning.
    """
    distinct = [name for name in dict.fromkeys(names) if name is not None]
    if not distinct:
        return None, None
    is_numeric = all(name.isdecimal() for name in distinct)
    spellings = collections.defaultdict(list)
    for name in sorted(distinct, key=int if is_numeric else str):
        spellings[class_key(name)].append(name)
    groups = list(spellings.values())
    if merged := [" and ".join(map(repr, group)) for group in groups if len(group) > 1]:
        warn(f"These count as one class each: {listed(merged, 10)}. If they differ, rename one.")
    numbers = {name: number for number, group in enumerate(groups) for name in group}
    labels = np.array([UNLABELLED if name is None else numbers[name] for name in names])
    return labels, tuple(group[0] for group in groups)


def with_classes(
    domain: Domain, names: Sequence[str | None], ids: Mapping[str, str] | None
) -> Domain:
    """The domain with a class name for each row. `ids` are a list's, by class name."""
    labels, class_names = numbered(names)
    class_ids = tuple(ids[name] for name in class_names) if ids and class_names else None
    return dataclasses.replace(domain, labels=labels, class_names=class_names, class_ids=class_ids)


def check_class_names(names: Sequence[str]) -> None:
    """Refuse names that the user has typed, if one is empty or two mean the same class."""
    if isinstance(names, str) or not all(isinstance(n, str) and n.strip() for n in names):
        raise InputError(f"`class_names` needs a text for each class. Received: {names!r:.200}.")
    counts = collections.Counter(map(class_key, names))
    if twice := [name for name in names if counts[class_key(name)] > 1]:
        raise InputError(f"`class_names` names a class twice: {listed(twice, 6)}. Rename one.")


def row_names(domain: Domain) -> list[str | None]:
    """The name of each row's class."""
    if domain.labels is None or domain.class_names is None:
        return [None] * len(domain)
    names = (*domain.class_names, None)
    return [names[label] for label in domain.labels]


def numbered_as(
    domain: Domain, class_names: Sequence[str] | None, class_ids: Sequence[str] | None = None
) -> Domain:
    """The domain with its classes matched to `class_names`; others become unlabelled."""
    if domain.labels is None or domain.class_names is None or class_names is None:
        return domain
    # The appended entry is the one that a label of -1 indexes.
    labels = np.array([*_matches(domain, class_names, class_ids), UNLABELLED])[domain.labels]
    if (labels == UNLABELLED).all():
        return dataclasses.replace(domain, labels=None, class_names=None, class_ids=None)
    ids = None if class_ids is None else tuple(class_ids)
    return dataclasses.replace(domain, labels=labels, class_names=tuple(class_names), class_ids=ids)


def _matches(
    domain: Domain, class_names: Sequence[str], class_ids: Sequence[str] | None
) -> list[int]:
    """The place in `class_names` of each of the domain's classes, or -1.

    Two lists go by their ids if one of them has nothing else. If both have names, those count,
    for ids differ between copies of a data set.
    """
    by_name = _places(domain.class_names or (), class_names)
    if not domain.class_ids:
        return by_name
    is_bare = domain.class_names == domain.class_ids or list(class_names) == list(class_ids or ())
    if is_bare and class_ids:
        return _places(domain.class_ids, class_ids)
    return by_name if max(by_name) != UNLABELLED else _places(domain.class_ids, class_names)


def _places(names: Sequence[str], among: Sequence[str]) -> list[int]:
    loose = {class_key(name): index for index, name in enumerate(among)}
    exact = {name: index for index, name in enumerate(among)}
    return [exact.get(name, loose.get(class_key(name), UNLABELLED)) for name in names]


def unknown_classes(
    domain: Domain, class_names: Sequence[str] | None, class_ids: Sequence[str] | None = None
) -> list[str]:
    """The domain's classes that are not among `class_names`."""
    if not class_names or not domain.class_names:
        return []
    places = zip(domain.class_names, _matches(domain, class_names, class_ids), strict=True)
    return [name for name, place in places if place == UNLABELLED]


def warn_of_unknown_classes(
    domain: Domain, class_names: Sequence[str] | None, class_ids: Sequence[str] | None, role: str
) -> None:
    unknown = unknown_classes(domain, class_names, class_ids)
    if unknown and len(unknown) == domain.num_classes:
        warn(
            f"None of the {role}'s subfolders or labels ({listed(unknown, 5)}) is a class of the "
            f"source ({listed(class_names or (), 5)}), so the {role} counts as unlabelled."
        )
    elif unknown:
        warn(
            f"The {role} has classes that the source lacks: {listed(unknown)}. "
            "Their images can at best be marked unknown, and are no part of the accuracy."
        )


def check_classes_are_not_splits(domain: Domain, role: str) -> None:
    names = domain.class_names or ()
    words = (re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name) for name in names)
    found = [
        {split[1] for word in each if (split := _SPLIT.fullmatch(word.lower()))} for each in words
    ]
    # Several kinds of split: a freight train and a toy train are classes.
    if len(set().union(*found)) > 1 and 2 * sum(map(bool, found)) > len(names) > 1:
        raise InputError(
            f"The {role}'s subfolders ({listed(names)}) are splits, not classes. Give one of them."
        )
    below = collections.defaultdict(set)
    for path, name in zip(domain.paths or (), row_names(domain), strict=False):
        below[name].add(os.path.dirname(path))
    inner = [{os.path.basename(folder) for folder in each} for each in below.values()]
    # A manifest's classes may well share their folders.
    is_nested = all(
        name and all(name in Path(folder).parts[:-1] for folder in each)
        for name, each in below.items()
    )
    if len(inner) > 1 and is_nested and len(shared := set.intersection(*inner)) > 1:
        warn(
            f"The {role}'s classes are {listed(names, 5)}, and each has the subfolders "
            f"{listed(sorted(shared), 5)}. If those are the classes, give the folders above them."
        )
