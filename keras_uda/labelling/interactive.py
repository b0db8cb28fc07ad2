"""The labelling session as Python offers it: ask, answer, and ask again."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from keras_uda.common.roles import CHECK, TEACH
from keras_uda.errors import InputError, check_choice
from keras_uda.labelling import matching
from keras_uda.labelling.classes import Class
from keras_uda.labelling.history import History
from keras_uda.labelling.importing import export_tables
from keras_uda.labelling.matching import Draw, ImageFinder, hash_of
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.session import Session

# A `Result`, which itself starts sessions.
Delivered = TypeVar("Delivered")


class LabellingSession(Generic[Delivered]):
    """What `Result.labelling()` returns. It holds the target's features, so it learns from an
    answer in a moment. If the run has a folder, each answer is stored there at once.

    >>> session = keras_uda.adapt("studio", "field").labelling()  # doctest: +SKIP
    >>> for _ in range(6):  # doctest: +SKIP
    ...     session.answer({path: my_label(path) for path in session.ask(5)})
    >>> result = session.result(output_dir="runs/field")  # doctest: +SKIP
    """

    def __init__(
        self,
        session: Session,
        target: ImageFinder,
        has_paths: bool,
        run: Callable[[History, str | None], Delivered],
    ) -> None:
        self._session, self._target, self._has_paths, self._run = session, target, has_paths, run
        self._draws, self._skipped = dict[str, Draw | None](), set[str]()

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes so far."""
        return tuple(each.name for each in self._session.classes)

    def ask(self, count: int = 5, purpose: str = TEACH) -> list[Any]:
        """The images to label next: their paths, or for arrays their row numbers.

        Asking again without answering gives the same images. There are fewer once few are left.

        Args:
            count: how many.
            purpose: `teach` gives those that the model would learn most from. `check` draws at
                random; their answers measure the model and never train it.
        """
        check_choice("purpose", purpose, (TEACH, CHECK))
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"count must be a whole number of at least 0. Received: {count!r}.")
        session, pool = self._session, self._session.pool
        session.store.refresh()
        snapshot = session.snapshot()
        free = session.questions.free(*snapshot.labels.by_purpose)
        skipped = [row for each in self._skipped for row in session.images.by_hash.get(each, ())]
        rows = free.to_teach if purpose == TEACH else free.to_check
        rows = rows[~np.isin(rows, skipped)]
        if purpose == TEACH:
            names, posterior = snapshot.labels.class_names, session.refit(snapshot)
            rows = session.questions.to_teach(posterior, names, rows, count)
        rows = rows[:count]
        draw = pool.draw if purpose == CHECK else None
        self._draws |= dict.fromkeys(map(hash_of, pool.digests[rows]), draw)
        return [pool.paths[row] if self._has_paths else int(pool.paths[row]) for row in rows]

    def answer(self, labels: Mapping[Any, str | int | None]) -> None:
        """Learn from labels. If one of them is refused, none is taken.

        Args:
            labels: for images as `ask` names them, a class's name or number, or `none of these`.
                Another name is a new class. `None` skips an image, or takes its answer back.
                A later answer for an image replaces the earlier one.
        """
        session, answers, known, added = self._session, [], self.class_names, list[str]()
        for path, label in labels.items():
            row = self._target.at_path(str(path), "answer()")
            image, name = hash_of(self._target.digests[row]), None
            if label is not None:
                text = _name_of(label, known)
                if not (name := matching.spelling_among(text, [*known, *added])):
                    if session.source_classes:
                        matching.check_is_not_misspelt(text, known, "answer()")
                    added.append(name := text)
            draw, among = self._draws.get(image), session.pool.target_size * (image in self._draws)
            answers.append(Answer(image, self._target.paths[row], name, draw, chosen_among=among))
        new = [Class(name) for name in sorted(added)]
        session.change("Python", answers, edit=lambda old: list(dict.fromkeys(old + new)))
        self._skipped |= {each.image for each in answers if each.label is None}
        if session.store.folder:
            export_tables(session.store, session.source_classes)

    def result(self, output_dir: str | os.PathLike[str] | None = None) -> Delivered:
        """The run with every answer so far, as `adapt` gives it.

        Args:
            output_dir: where to write it. That may be the folder of an earlier round of this run.
        """
        self._session.store.refresh()
        return self._run(self._session.store.history, os.fspath(output_dir) if output_dir else None)


def _name_of(label: str | int, class_names: tuple[str, ...]) -> str:
    if isinstance(label, str) and label.strip():
        return label.strip()
    if isinstance(label, int | np.integer) and not isinstance(label, bool) and label >= 0:
        if all(name.isdecimal() for name in class_names):
            return str(label)
        if label < len(class_names):
            return class_names[label]
    raise InputError(
        f"A label is a class's name or number, or None to skip the image. Received: {label!r}."
    )
