"""Classes go by their names, never by their positions."""

import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from keras_uda.data.domain import Domain
from keras_uda.roles import UNLABELLED

# Between digits a separator matters (1_1, 11), and so does a sign (-1, A-).
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")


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


def numbered(names: Sequence[str | None]) -> tuple[np.ndarray | None, tuple[str, ...] | None]:
    """The labels and the sorted class names of rows that each name their class, or none."""
    distinct = [name for name in dict.fromkeys(names) if name is not None]
    if not distinct:
        return None, None
    numeric = all(name.isdecimal() for name in distinct)
    spellings: dict[str, str] = {}
    for name in sorted(distinct, key=int) if numeric else sorted(distinct):
        spellings.setdefault(class_key(name), name)
    places = {key: number for number, key in enumerate(spellings)}
    numbers: dict[str | None, int] = {name: places[class_key(name)] for name in distinct}
    numbers[None] = UNLABELLED
    return np.array([numbers[name] for name in names]), tuple(spellings.values())


def row_names(domain: Domain) -> list[str | None]:
    """The name of each row's class."""
    if domain.labels is None or domain.class_names is None:
        return [None] * len(domain)
    names = (*domain.class_names, None)
    return [names[label] for label in domain.labels]


def numbered_as(domain: Domain, class_names: Sequence[str] | None) -> Domain:
    """The domain with its classes matched by name to `class_names`; others become unlabelled."""
    if domain.labels is None or domain.class_names is None or class_names is None:
        return domain
    loose = {class_key(name): index for index, name in enumerate(class_names)}
    exact = {name: index for index, name in enumerate(class_names)}
    numbers = [
        exact.get(name, loose.get(class_key(name), UNLABELLED)) for name in domain.class_names
    ]
    # The appended entry is the one that a label of -1 indexes.
    labels = np.array([*numbers, UNLABELLED])[domain.labels]
    if (labels == UNLABELLED).all():
        return dataclasses.replace(domain, labels=None, class_names=None)
    return dataclasses.replace(domain, labels=labels, class_names=tuple(class_names))


def unknown_classes(domain: Domain, class_names: Sequence[str] | None) -> list[str]:
    """The domain's classes that are not among `class_names`."""
    known = set(map(class_key, class_names or ()))
    return [name for name in domain.class_names or () if known and class_key(name) not in known]


def warn_of_unknown_classes(domain: Domain, class_names: Sequence[str] | None, role: str) -> None:
    unknown = unknown_classes(domain, class_names)
    if unknown and len(unknown) == domain.num_classes:
        warnings.warn(
            f"None of the {role}'s subfolders or labels ({listed(unknown, 5)}) is a class of the "
            f"source ({listed(class_names or (), 5)}), so the {role} counts as unlabelled.",
            stacklevel=2,
        )
    elif unknown:
        warnings.warn(
            f"The {role} has classes that the source lacks: {listed(unknown)}. "
            "Their images cannot be classified rightly, and are not scored.",
            stacklevel=2,
        )


def listed(names: Iterable[str], most: int = 50) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
