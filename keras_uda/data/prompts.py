"""What to tell a text tower about each class."""

import re
from collections.abc import Sequence
from pathlib import Path

from keras_uda.common.console import listed
from keras_uda.common.files import read_lines
from keras_uda.common.spreadsheets import from_text
from keras_uda.data.classes import class_key
from keras_uda.data.tables import cells_of
from keras_uda.errors import InputError, warn

_LINE = re.compile(r'\s*("(?:[^"]|"")*"|[^\t,;|]*)\s*([\t,;|])(.*)')


def texts_for(class_names: Sequence[str], file: str | None) -> list[list[str]]:
    """Each class's lines in a file of `class,text`, or else a sentence made of its name.

    >>> texts_for(["back_pack", "DeskLamp"], None)
    [['a photo of a back pack.'], ['a photo of a Desk Lamp.']]
    """
    given = _read(Path(file).expanduser(), class_names) if file else {}
    spoken = (re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", name) for name in class_names)
    return [
        given.get(class_key(name), [f"a photo of a {words}."])
        for name, words in zip(class_names, spoken, strict=True)
    ]


def _read(file: Path, class_names: Sequence[str]) -> dict[str, list[str]]:
    if not file.is_file():
        raise InputError(f"{file} does not exist. `prompts` is a file of `class,text` lines.")
    known, others = set(map(class_key, class_names)), []
    texts: dict[str, list[str]] = {}
    # A sentence may hold a comma without quotes around it, unless a header names more columns.
    last: int | None = None
    for number, line in enumerate(read_lines(file), start=1):
        name, *cells = _cells(line)
        text = ", ".join(filter(None, cells[:last]))
        if class_key(name) in known:
            if not text:
                raise InputError(f"{file}, line {number}: the class {name} has no text.")
            texts.setdefault(class_key(name), []).append(text)
        elif cells and cells[0].casefold() in ("text", "prompt", "description"):
            last = 1 if any(cells[1:]) else None
        elif text:
            others.append(name)
    if not texts:
        raise InputError(
            f"{file} names no class of the source. Each line needs a class, a comma and a text. "
            f"The classes are: {listed(class_names, 10)}."
        )
    if others:
        warn(f"{file}: these are no classes of the source: {listed(others)}.")
    return texts


def _cells(line: str) -> list[str]:
    match = _LINE.fullmatch(line)
    name, *rest = cells_of(line, match[2] if match else ",") or [""]
    return [from_text(name.strip()), *(" ".join(cell.split()) for cell in rest)]
