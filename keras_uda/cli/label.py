"""The `label` command."""

import contextlib
import dataclasses
import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path

from keras_uda.cli import flags, train
from keras_uda.common.console import open_console
from keras_uda.common.records import ANSWERS
from keras_uda.settings.fields import setting


@dataclasses.dataclass(frozen=True)
class LabelFlags:
    run: str = setting("", "A finished run's folder. Required.")
    predictions: str | None = setting(
        None, "A file that predict has written. Its unknown and unsure images come first.", str
    )
    port: int = setting(0, "The port to listen on. 0 takes a free one.", high=65535)
    browser: bool = setting(True, "Open the page in a browser.")
    finish: bool = setting(False, "Open no page: deliver the run with the answers so far.")


def main(arguments: Sequence[str]) -> None:
    """Label a run's images in the browser, while the model learns from each answer.

    Example: keras-uda label runs/field
    """
    if not (options := flags.read(arguments, LabelFlags, "label", main, ["run"])):
        return
    folder = Path(options.run).expanduser().absolute()
    if options.finish:
        _finish(folder)
        return

    from keras_uda.labelling.predicted import doubtful_images
    from keras_uda.labelling.server import listening

    more = doubtful_images(Path(options.predictions).expanduser()) if options.predictions else {}
    with listening(folder, options.port, more) as (server, address):
        print(f"Label at {address}", flush=True)
        print(f"Each answer goes to {folder / ANSWERS} at once. Ctrl-C ends the tool.", flush=True)
        if options.browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.run()


def _finish(folder: Path) -> None:
    from keras_uda.run.next_round import next_round

    job, directory = next_round(folder)
    with contextlib.chdir(directory):
        train.deliver(job, open_console(True))
