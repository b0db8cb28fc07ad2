"""Read text, and write so that a killed process leaves nothing half done and two do not collide."""

import codecs
import contextlib
import errno
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from keras_uda.errors import InputError, warn

# These are removed or truncated unread, so their names must differ from any file of a user.
_SCRATCH_PREFIX, _LOCK = ".keras_uda-partial-", ".keras_uda-lock"
LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "a pointer of Git LFS, and not the file itself. Run: git lfs pull"
# What systems and network drives keep beside a user's files, in lower case.
_SYSTEM_FOLDERS = (
    *("__macosx", "$recycle.bin", "recycler", "system volume information", "lost+found"),
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot"),
)


def is_hidden(name: str) -> bool:
    """Whether a file or folder of this name is the system's own, and so no part of a data set."""
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def read_lines(path: Path) -> list[str]:
    """The lines of a text file in UTF-8, in UTF-16 with a byte order mark, or in Windows-1252."""
    from bs4 import UnicodeDammit

    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(LFS_POINTER):
        raise InputError(f"{path} is {LFS_ADVICE}")
    not_text = InputError(f"{path} is not text that can be read. Save it as CSV, in UTF-8.")
    if b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise not_text  # It may be a large video, so the rest is not read.
    decoded = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    is_damaged = "\0" in text or decoded.contains_replacement_characters
    if is_damaged or not encoding.startswith(("utf", "cp1252")):
        raise not_text
    # Files that were joined keep the byte order mark of each.
    lines = re.split(r"\r\n?|\n", text.replace("\ufeff", ""))
    if encoding == "cp1252":  # No byte tells this from the Windows encodings of other regions.
        example = next(line for line in lines if not line.isascii())
        warn(
            f"{path} is read as Windows-1252, with lines such as {example[:80]!r}. "
            "If that is garbled, save the file in UTF-8."
        )
    return lines


def places(text: str) -> list[str]:
    """The places in an option's value. Commas part them, unless they are in a name that exists."""
    parts, found = text.split(","), []
    while parts:
        joined = (",".join(parts[:count]) for count in range(len(parts), 0, -1))
        found.append(next((n for n in joined if os.path.exists(os.path.expanduser(n))), parts[0]))
        parts = parts[found[-1].count(",") + 1 :]
    return list(map(os.path.expanduser, found))


def check_replaceable(path: Path, first_line: str, what: str) -> None:
    """Refuse to write over a file unless the pattern `first_line` marks it as our own `what`."""
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            line = file.readline(2**16)
        if not line or re.fullmatch(first_line, line.rstrip()):
            return
    if path.exists():
        raise InputError(f"{path} exists, and holds no {what}. Move it, or write elsewhere.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which becomes `path` once it is whole and on the disk.

    In a folder that exists, only the entries of the same names are replaced.
    """
    # A file that is moved out of a folder of `tempfile`'s stays private on Windows.
    scratch = path.parent / f"{_SCRATCH_PREFIX}{uuid.uuid4().hex[:8]}"
    try:
        scratch.mkdir()
        yield scratch / path.name
        for written in scratch.rglob("*"):
            flush(written)
        move_over(scratch / path.name, path)
        flush(path.parent)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # The system's message names no file, or a scratch one.
        cure = "The disk is full. Make room, and start again to write"
        raise OSError(error.errno, cure, str(path)) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def move_over(new: Path, path: Path) -> None:
    """Rename a file or a folder. If that is cut short, the same call does the rest."""
    if new.is_dir() and path.is_dir():
        for entry in list(new.iterdir()):
            move_over(entry, path / entry.name)
        flush(path)
    else:
        new.replace(path)


def flush(path: Path) -> None:
    """Make a file's content, or a folder's names, outlast a power cut."""
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        return
    # Windows opens no folder, and some network drives flush none.
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
        os.fsync(descriptor)


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Lock a folder against other runs. The system releases the lock if the process dies."""
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(
            f"A live run is using {folder}. Wait for it, or choose another folder."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder."
        ) from error
    try:
        for leftover in folder.glob(f"{_SCRATCH_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()


def remove_if_empty(folder: Path) -> None:
    """Remove a folder that holds at most what `claimed` left there."""
    with contextlib.suppress(OSError):
        (folder / _LOCK).unlink(missing_ok=True)
        folder.rmdir()


def relocated(path: str, then: str, now: Path) -> str:
    """Where an absolute path is, if it has moved along with a folder that was at `then`."""
    with contextlib.suppress(ValueError):  # On Windows, they may lie on different drives.
        moved = os.path.normpath(now.absolute() / os.path.relpath(path, then))
        return moved if os.path.exists(moved) else path
    return path


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
