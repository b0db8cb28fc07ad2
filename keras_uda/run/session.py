"""The labelling loop in Python: ask, answer, and ask again."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from keras_uda.common.roles import CHECK, TEACH
from keras_uda.errors import InputError, check_choice
from keras_uda.labelling.given_labels import Answer, check_is_not_misspelt, resolve
from keras_uda.labelling.learner import Learner, Refit
from keras_uda.labelling.matching import Draw
from keras_uda.labelling.pool import Pool
from keras_uda.run.job import Job
from keras_uda.run.task import Task

Image = str | int
# A `Result`, which itself starts sessions.
Delivered = TypeVar("Delivered")


class LabellingSession(Generic[Delivered]):
    """What `Result.labelling()` returns. It holds the target's features, so it learns from an
    answer in a moment. Answers are kept on disk only by `result(output_dir=...)`.

    >>> session = keras_uda.adapt("studio", "field").labelling()  # doctest: +SKIP
    >>> for _ in range(6):  # doctest: +SKIP
    ...     session.answer({path: my_label(path) for path in session.ask(5)})
    >>> result = session.result(output_dir="runs/field")  # doctest: +SKIP
    """

    def __init__(
        self, job: Job, task: Task, pool: Pool, run: Callable[[Job, Task], Delivered]
    ) -> None:
        self._job, self._task, self._run, self._learner = job, task, run, Learner(pool)
        self._answers = {answer.image: answer for answer in task.answers}
        self._class_names = task.class_names
        self._lesson = self._learnt()
        self._finder = task.finder
        self._is_free = task.is_unlabelled
        self._draws = dict[int, Draw | None]()

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes so far."""
        return self._class_names

    def ask(self, count: int = 5, purpose: str = TEACH) -> list[Image]:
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
        questions = self._learner.questions
        free = questions.free(self._is_free)
        rows = (
            free[:count] if purpose == CHECK else self._learner.to_teach(self._lesson, free, count)
        )
        self._draws |= dict.fromkeys(rows.tolist(), questions.draw if purpose == CHECK else None)
        paths = self._task.target.paths
        return [paths[row] if paths else row for row in rows.tolist()]

    def answer(self, labels: Mapping[Any, str | int | None]) -> None:
        """Learn from labels. If one of them is refused, none is taken.

        Args:
            labels: for images as `ask` names them, a class's name or number, or `none of these`.
                Another name is a new class. `None` skips an image, or takes its answer back.
                A later answer for an image replaces the earlier one.
        """
        task, answers, rows = self._task, dict(self._answers), []
        for image, label in labels.items():
            rows.append(row := self._finder.at_path(str(image), "answer()"))
            earlier = answers.pop(row, None)
            draw = earlier.draw if earlier else self._draws.get(row)
            if label is not None:
                answers[row] = Answer("answer()", row, self._name_of(label), not draw, True, draw)
                if task.base_classes:
                    check_is_not_misspelt(answers[row], self._class_names)
        given = resolve(
            list(answers.values()), task.image_names, task.base_classes, self._class_names
        )
        self._answers = {answer.image: answer for answer in given.answers}
        self._is_free[rows] = False
        # A class keeps its number while the session lasts, as the features' columns do.
        names = (*task.base_classes, *given.new_classes)
        self._class_names += tuple(name for name in names if name not in self._class_names)
        self._lesson = self._learnt()

    def result(self, output_dir: str | os.PathLike[str] | None = None) -> Delivered:
        """The run with every answer so far, as `adapt` gives it.

        Args:
            output_dir: where to write it. That may be the folder of an earlier round of this run.
        """
        job = self._job.with_config(output_dir=output_dir and os.fspath(output_dir))
        job = dataclasses.replace(job, replaces_earlier_round=True)
        return self._run(job, self._task.with_answers(list(self._answers.values())))

    def _learnt(self) -> Refit:
        taught = [answer for answer in self._answers.values() if answer.teaches]
        return self._learner.learn(taught, self._class_names)

    def _name_of(self, label: str | int) -> str:
        if isinstance(label, str) and label.strip():
            return label.strip()
        if isinstance(label, int | np.integer) and not isinstance(label, bool) and label >= 0:
            if all(name.isdecimal() for name in self._class_names):
                return str(label)
            if label < len(self._class_names):
                return self._class_names[label]
        raise InputError(
            f"A label is a class's name or number, or None to skip the image. Received: {label!r}."
        )
