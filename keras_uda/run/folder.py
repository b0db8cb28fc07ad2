"""A run's folder: whose it is, and what may be deleted in it."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from keras_uda.common.files import claimed, remove_if_empty
from keras_uda.common.records import (
    CHECKPOINTS,
    FIGURES,
    GIVEN_LABELS,
    HEADS,
    IDENTITY,
    LABEL_PAGE,
    MODEL,
    OUTPUTS,
    POOL,
    PREDICTIONS,
    REPORT,
    RESULTS,
    SAVED_MODEL,
    Record,
    read_json,
    write_json,
)
from keras_uda.common.roles import STUDENT
from keras_uda.errors import InputError, check_same_settings
from keras_uda.labelling.remembered_labels import read_remembered
from keras_uda.run.identity import OF_A_ROUND, OF_THE_DOMAINS
from keras_uda.settings import METHODS, migrations
from keras_uda.training import checkpoints


@contextlib.contextmanager
def occupied(folder: Path, identity: Record) -> Iterator[None]:
    """Hold a folder that is new, or this very run's. Any other is refused and left as it is."""
    _check_owner(folder, identity)
    with claimed(folder):
        _check_owner(folder, identity)  # Another run may have come and gone in between.
        if not (folder / IDENTITY).exists():
            write_json(folder / IDENTITY, {"identity": identity})
        try:
            yield
        except InputError:
            # A run that was refused before it stored anything must not block its corrected form.
            has_checkpoints = any(map(checkpoints.listed, folder.glob(f"{CHECKPOINTS}/*/")))
            stored = (folder / name for name in (MODEL, RESULTS, PREDICTIONS, POOL))
            if not (has_checkpoints or any(map(Path.exists, stored))):
                (folder / IDENTITY).unlink()
            raise


def make_way(folder: Path, identity: Record, labels: Sequence[Record], is_edited: bool) -> None:
    """Turn the folder of an earlier round of this run into that of this one, unfinished.

    A round counts as earlier if this one has an answer for every image that it had one for.
    The labelling tool's round `is_edited`: it may also take answers back, and change the domains.
    """
    if not (folder / IDENTITY).exists():
        return
    with claimed(folder):
        stored = migrations.run_identity(stored_identity(folder))
        may_differ = (*OF_A_ROUND, *(OF_THE_DOMAINS if is_edited else ()))
        if all(stored.get(name) == identity.get(name) for name in may_differ):
            return
        of_the_run = {name: value for name, value in stored.items() if name not in may_differ}
        check_same_settings(folder, of_the_run, migrations.comparable_identity(identity, stored))
        known = {label["hash"] for label in labels}
        earlier = [each for each in read_remembered(folder) if each["label"] and not is_edited]
        if lost := [each["path"] for each in earlier if each["hash"] not in known]:
            raise InputError(
                f"{folder} holds {len(lost)} label(s) that this round lacks, such as that of "
                f"{lost[0]}. Choose another folder."
            )
        write_json(folder / GIVEN_LABELS, {"labels": labels})
        for name in (RESULTS, FIGURES, REPORT, LABEL_PAGE, *HEADS, *HEADS.values()):
            (folder / name).unlink(missing_ok=True)
        if (folder / SAVED_MODEL).is_dir():  # A failed export must not leave the older model.
            shutil.rmtree(folder / SAVED_MODEL)
        remove_checkpoints(folder, METHODS)
        write_json(folder / IDENTITY, {"identity": identity})


def stored_identity(folder: Path) -> Record:
    path = folder / IDENTITY
    identity = read_json(path).get("identity")
    if not isinstance(identity, dict):
        raise InputError(f"{path} was not written by keras_uda. Choose another folder.")
    return identity


def checkpoint_identities(folder: Path, methods: Iterable[str]) -> list[Record]:
    """The identity in the newest checkpoint of each method that has one."""
    found = []
    for method in methods:
        if content := checkpoints.newest(folder / CHECKPOINTS / method):
            with checkpoints.opened(content) as (record, _):
                found.append(record["identity"])
    return found


def remove_checkpoints(folder: Path, methods: Iterable[str]) -> None:
    students = [place.name for place in (folder / CHECKPOINTS).glob(f"{STUDENT}-*")]
    for method in (*methods, *students):
        checkpoints.remove(folder / CHECKPOINTS / method)
    remove_if_empty(folder / CHECKPOINTS)


def _check_owner(folder: Path, identity: Record) -> None:
    if (folder / IDENTITY).exists():
        stored = migrations.run_identity(stored_identity(folder))
        check_same_settings(folder, stored, migrations.comparable_identity(identity, stored))
    elif taken := [name for name in OUTPUTS if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds {', '.join(taken)}. Choose another folder, or remove that one."
        )
