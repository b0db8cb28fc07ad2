"""The classes as a person sees and edits them, and a pool's features under those edits."""

import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Features
from keras_uda.adapters.base import NEVER_PREDICTED
from keras_uda.common.roles import UNLABELLED
from keras_uda.data.classes import class_key
from keras_uda.errors import InputError
from keras_uda.labelling.history import ClassEdits, History
from keras_uda.labelling.matching import is_no_class
from keras_uda.labelling.pool import Pool

MAX_NAME_LENGTH = 100


class Class(NamedTuple):
    """`sources` are the source's classes that it stands for; none if a person has added it."""

    name: str
    sources: tuple[str, ...] = ()


def classes_of(pool: Pool, history: History) -> list[Class]:
    """The source's under their present names, and then those that people have added."""
    renamed = {class_key(old): new for old, new in history.classes.renamed.items()}
    sources: dict[str, list[str]] = {}
    for origin in pool.origins:
        if name := renamed.get(class_key(origin), origin):
            sources.setdefault(name, []).append(origin)
    classes = {class_key(name): Class(name, tuple(sorted(own))) for name, own in sources.items()}
    ever = (answer.label for answer in history.given.values())
    standing = set(map(history.label, history.answers))
    for name in (*history.classes.added, *filter(standing.__contains__, ever)):
        if name and not is_no_class(name):
            classes.setdefault(class_key(name), Class(name))
    return list(classes.values())


def edits_between(
    old: Sequence[Class],
    new: Sequence[Class],
    moves: Mapping[str, str],
    pool: Pool,
    so_far: ClassEdits,
) -> ClassEdits:
    """What a history stores of the `new` list. `moves` says where each class's answers go."""
    _check(old, new, pool)
    renamed: dict[str, str | None] = dict.fromkeys(pool.origins)
    renamed |= {origin: each.name for each in new for origin in each.sources}
    names, successors = [each.name for each in new], dict[str, str | None]()
    fresh = set(names) - {each.name for each in old}
    for name, sources in (each for each in old if each.name not in names):
        by_elimination = min(fresh) if len(fresh) == 1 and len(new) == len(old) else None
        successors[name] = renamed[sources[0]] if sources else moves.get(name, by_elimination)
    former = {key: successors.get(name, name) for key, name in so_far.former.items()}
    former |= {class_key(name): successor for name, successor in successors.items()}
    return ClassEdits(
        {} if all(origin == name for origin, name in renamed.items()) else renamed,
        [each.name for each in new if not each.sources],
        {key: name for key, name in former.items() if name and key not in map(class_key, names)},
    )


def rebased(
    was: Sequence[Class], now: Sequence[Class], present: Sequence[Class]
) -> list[Class] | None:
    """A person's edit from `was` to `now`, on top of other people's. `None` if they collide."""
    removed, added = set(was) - set(now), set(now) - set(was)
    is_done = removed.isdisjoint(present) and added <= set(present)
    if not (is_done or removed <= set(present)):
        return None
    theirs = [each for each in present if each not in was and each not in now]
    return [*(each for each in now if each in present or each in added), *theirs]


def _check(old: Sequence[Class], new: Sequence[Class], pool: Pool) -> None:
    for name in {each.name for each in new} - {each.name for each in old}:
        if is_no_class(name):
            raise InputError(f"{name!r} is the answer for an image of no class.")
        has_controls = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
        if name != name.strip() or has_controls or not 0 < len(name) <= MAX_NAME_LENGTH:
            raise InputError(f"A class's name is one line of 1 to {MAX_NAME_LENGTH} letters.")
    if len({class_key(each.name) for each in new}) < len(new):
        raise InputError("Two classes would have the same name. Merge them instead.")
    sources = [origin for each in new for origin in each.sources]
    if len(set(sources)) < len(sources) or not set(sources) <= set(pool.origins):
        raise InputError("Each of the source's classes belongs to one class at most.")
    for each in old:
        if each.name in pool.locked and each not in new:
            raise InputError(f"{each.name} cannot change: the run's options or model name it.")
    if pool.config.source and sum(bool(each.sources) for each in new) < 2:
        raise InputError("At least two of the source's classes must stay.")


def present_names(pool: Pool, classes: Sequence[Class]) -> list[str | None]:
    """For each of the pool's classes, what it is called now."""
    now = {origin: each.name for each in classes for origin in each.sources}
    names: dict[str, str | None] = {each.name: each.name for each in classes if not each.sources}
    names |= {name: now.get(origin) for origin, name in pool.origins.items() if name}
    return list(map(names.get, pool.class_names))


def renumbered(features: Features, numbers: np.ndarray) -> Features:
    """With class `c` as `numbers[c]`. A shared number merges classes, and -1 removes one."""
    if np.array_equal(numbers, np.arange(len(numbers))):
        return features
    members = numbers[:, None] == np.arange(numbers.max() + 1)
    labels, names, logits = None, features.zero_shot, features.head_logits
    if features.source is not None and features.source_labels is not None:
        is_kept = numbers[features.source_labels] != UNLABELLED
        labels, features = (
            numbers[features.source_labels][is_kept],
            features.of_rows(slice(None), is_kept),
        )
    means = np.float32(members / np.maximum(members.sum(axis=0), 1))
    if (kernel := features.head_patch_kernel) is not None:
        features = dataclasses.replace(features, head_patch_kernel=kernel @ means)
    if names is not None:
        names = names._replace(kernel=names.kernel @ means) if members.size else None
    if logits is not None:
        logits = np.stack([logits[:, own].max(1, initial=NEVER_PREDICTED) for own in members.T], 1)
    changed = {"source_labels": labels, "zero_shot": names, "head_logits": logits}
    return dataclasses.replace(features, **changed, head_statistics=None)  # type: ignore[arg-type]
