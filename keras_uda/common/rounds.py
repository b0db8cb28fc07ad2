"""Replace the files of a run's round by those of the next, all or none.

One rename decides for the new round. If a process dies after it, the next one that reads the folder
moves the remaining files.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

import filelock

from keras_uda.common.files import flush, move_over
from keras_uda.common.records import EXPORT_THRESHOLDS, PREDICTIONS, TO_LABEL, read_json, write_json
from keras_uda.common.spreadsheets import keep_if_edited
from keras_uda.errors import InputError

_COMMITTED, _LOCK, _OBSOLETE = ".keras_uda-committed", ".keras_uda-commit-lock", ".obsolete"


def swap_in(staged: Path, obsolete: Iterable[str]) -> None:
    """Move the files of a subfolder up into the run's folder, and remove the `obsolete` ones."""
    for name in obsolete:
        (staged / f"{name}{_OBSOLETE}").touch()
    flush(staged)
    staged.rename(staged.with_name(_COMMITTED))
    flush(staged.parent)
    settle(staged.parent)


def settle(folder: Path) -> None:
    """Complete any swap that has begun. Whatever reads a round's files calls this first."""
    if not (committed := folder / _COMMITTED).exists():
        return
    with filelock.FileLock(folder / _LOCK):
        _check_has_no_links(committed)
        for new in sorted(committed.glob("*")):
            old = folder / new.name.removesuffix(_OBSOLETE)
            if old.name in (PREDICTIONS, TO_LABEL):
                keep_if_edited(old, new)
            if new.suffix != _OBSOLETE:
                move_over(new, old)
            elif old.is_dir():
                shutil.rmtree(old)
            else:
                old.unlink(missing_ok=True)
        flush(folder)
        shutil.rmtree(committed, ignore_errors=True)


def export_thresholds(folder: Path) -> dict[str, str]:
    """By an export's name, the `threshold` that it was made with, and that the next round keeps."""
    path = folder / EXPORT_THRESHOLDS
    return dict(read_json(path)["thresholds"]) if path.exists() else {}


def note_threshold(folder: Path, name: str, threshold: str | None) -> None:
    if (thresholds := export_thresholds(folder)).get(name) != threshold:
        now = {name: text for name, text in (thresholds | {name: threshold}).items() if text}
        write_json(folder / EXPORT_THRESHOLDS, {"thresholds": now})


def _check_has_no_links(committed: Path) -> None:
    """A run may come from someone else, and must not move or replace a file outside itself."""
    for new in (committed, *committed.rglob("*")):
        old = committed.parent / new.relative_to(committed)
        is_outside = not old.resolve().is_relative_to(committed.parent.resolve())
        if new.is_symlink() or new.stem.strip(".") == "" or (new.is_dir() and is_outside):
            raise InputError(f"{old} leads out of the run's folder. Remove that link.")
