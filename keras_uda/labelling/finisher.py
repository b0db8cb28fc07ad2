"""Deliver the run in another process, so that the tool needs no framework and keeps answering."""

import collections
import subprocess
import sys
import threading

from keras_uda.common.records import REPORT, Record
from keras_uda.errors import InputError
from keras_uda.labelling.session import ToolSession

_KEPT_LINES = 6


class Finisher:
    """`stage` is `idle`, `running`, `done` or `failed`."""

    def __init__(self, session: ToolSession) -> None:
        self.session, self.stage = session, "idle"
        self.lines = collections.deque[str](maxlen=_KEPT_LINES)

    def start(self) -> None:
        with self.session.lock:
            if self.stage != "running":
                self.stage = "running"
                self.lines.clear()
                threading.Thread(target=self._run, daemon=True).start()

    def check_is_not_running(self) -> None:
        if self.stage == "running":
            raise InputError("The run is being finished. Answer again in a moment.")

    def state(self) -> Record:
        has_report = (self.session.folder / REPORT).exists()
        return {"stage": self.stage, "lines": list(self.lines), "has_report": has_report}

    def _run(self) -> None:
        try:
            self.stage = "done" if self._finish() else "failed"
        except (InputError, OSError) as error:
            self.lines.append(str(error))
            self.stage = "failed"

    def _finish(self) -> bool:
        # Without -P, Python would import a user's files from the working folder.
        command = [sys.executable, "-P", "-m", "keras_uda", "label", f"--run={self.session.folder}"]
        with subprocess.Popen(
            [*command, "--finish"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                self.lines.append(line.rstrip())
        self.session.reload()
        return not process.returncode
