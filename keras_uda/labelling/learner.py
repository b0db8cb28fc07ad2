"""Refit the tool's model in the background, so that no page waits for it."""

import threading
import traceback
from typing import NamedTuple

from keras_uda.adapters import Posterior
from keras_uda.common.threads import sparing_a_core
from keras_uda.labelling.labels import Labels
from keras_uda.labelling.progress import STARTING, Look, Progress, progress_of
from keras_uda.labelling.questions import Free
from keras_uda.labelling.session import Session, Snapshot

# The model chooses so many of the next images to teach with.
CHOSEN = 8
# While answers come faster than the model refits, the progress is still worked out this often.
_REFITS_A_PROGRESS = 4


class View(NamedTuple):
    """A run and its labels, as they are after one change."""

    session: Session
    snapshot: Snapshot
    free: Free
    look: Look


class Learner:
    """Hold `lock` to call or to read it.

    Attributes:
        view: the newest one. `learnt` is the one that `progress` is of.
        fit: the latest posterior, and the labels that it was fitted on.
        chosen: the rows that it would learn most from.
    """

    def __init__(self, lock: threading.Condition, view: View) -> None:
        self.lock, self.view, self.is_open = lock, view, True
        self.learnt: View | None = None
        self.fit: tuple[Posterior, Labels] | None = None
        self.chosen, self.progress = list(view.session.pool.asked), STARTING
        threading.Thread(target=self._keep_learning, daemon=True).start()

    @property
    def is_learning(self) -> bool:
        return self.is_open and self.learnt is not self.view

    def submit(self, view: View) -> None:
        self.view = view
        self.lock.notify_all()

    def close(self) -> None:
        self.is_open = False
        self.lock.notify_all()

    def _keep_learning(self) -> None:
        while view := self._next_view():
            try:
                with sparing_a_core():  # For the pages.
                    view, posterior = self._refit()
                    progress = progress_of(view.session, view.snapshot, posterior, view.look)
            except Exception as error:  # Answers are still taken, and Finish still works.
                traceback.print_exc()
                progress = Progress("The model could not refit", str(error))
            with self.lock:
                self.progress, self.learnt = progress, view
                self.lock.notify_all()

    def _next_view(self) -> View | None:
        with self.lock:
            self.lock.wait_for(lambda: self.is_learning or not self.is_open)
            return self.view if self.is_open else None

    def _refit(self) -> tuple[View, Posterior]:
        for _ in range(_REFITS_A_PROGRESS):
            session, snapshot, free, _ = view = self.view
            posterior, labels = session.refit(snapshot), snapshot.labels
            rows = session.questions.to_teach(posterior, labels.class_names, free.to_teach, CHOSEN)
            with self.lock:
                self.fit, self.chosen = (posterior, labels), rows.tolist()
                self.lock.notify_all()
                if view is self.view:
                    break
        return view, posterior
