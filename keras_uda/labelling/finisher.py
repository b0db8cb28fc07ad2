"""Deliver the run in another process, so that the tool needs no framework and keeps answering."""

import collections
import subprocess
import sys
import threading
from pathlib import Path

from keras_uda.common.records import REPORT, Record

_KEPT_LINES = 6
# With these, Finish goes on although some images are missing or broken.
_WITHOUT_MISSING = "--allow_fewer_labels", "--skip_unreadable"


class Finisher:
    """`stage` is `idle`, `running`, `done` or `failed`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.stage, self.lock = folder, "idle", threading.Lock()
        self.lines = collections.deque[str](maxlen=_KEPT_LINES)

    def start(self, without_missing: bool) -> None:
        with self.lock:
            if self.stage != "running":
                self.stage = "running"
                self.lines.clear()
                flags = _WITHOUT_MISSING if without_missing else ()
                threading.Thread(target=self._run, args=flags, daemon=True).start()

    def state(self) -> Record:
        lines = list(self.lines)
        return {
            "stage": self.stage,
            "lines": lines,
            "has_report": (self.folder / REPORT).exists(),
            "lacks_images": any(flag in line for flag in _WITHOUT_MISSING for line in lines),
        }

    def _run(self, *flags: str) -> None:
        # Without -P, Python would import a user's files from the working folder.
        command = [sys.executable, "-P", "-m", "keras_uda", "label", f"--run={self.folder}"]
        try:
            with subprocess.Popen(
                [*command, "--finish", *flags],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process:
                for line in process.stdout or ():
                    self.lines.append(line.rstrip())
            self.stage = "failed" if process.returncode else "done"
        except OSError as error:
            self.lines.append(str(error))
            self.stage = "failed"
