"""The `serve` command."""

import dataclasses
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from keras_uda.cli import flags
from keras_uda.cli.trained import ModelFlags, PredictFlags, classifier_of, folder_of
from keras_uda.errors import InputError
from keras_uda.settings.fields import inherited, setting

_SECONDS_A_LOOK, _LOOKS_A_PAGE = 1, 60


@dataclasses.dataclass(frozen=True)
class ServeFlags(ModelFlags):
    port: int = setting(8501, "The port to listen on. 0 takes a free one.", high=65535)
    host: str = setting(
        "127.0.0.1", "The address to listen on. Beyond this machine, it needs $KERAS_UDA_TOKEN."
    )
    name: str = setting("model", "The model's name in TensorFlow Serving's addresses.")
    threshold: str | None = inherited(PredictFlags, "threshold", None)
    max_megabytes: float = setting(32.0, "The largest request.", low=0.001)
    max_queue: int = setting(256, "So many images may wait. Then requests get status 503.", low=1)
    log: bool = inherited(PredictFlags, "log", False)
    keep_images: int = setting(0, "With the log, keep so many images a day, to label later.")


def main(arguments: Sequence[str]) -> None:
    """Answer images over HTTP, with the run's newest model.

    Example: keras-uda serve runs/field --log
    """
    if not (options := flags.read(arguments, ServeFlags, "serve", main, ["model"])):
        return
    from keras_uda.run.stored_classifier import name_of
    from keras_uda.serving import server
    from keras_uda.serving.batcher import Batcher, Served, take_up_new_round
    from keras_uda.serving.log import Log
    from keras_uda.serving.watch import write_page

    server.check_exposure(options.host, token := os.environ.get(server.TOKEN_VARIABLE))
    place, folder = Path(options.model).expanduser(), folder_of(options)
    log = Log(folder, options.keep_images) if options.log or options.keep_images else None
    name = name_of(place) or ""
    batcher = Batcher(Served(classifier_of(options), name), options.max_queue, log)

    def draw() -> None:
        try:
            if log and (found := write_page(folder)) and found.since:
                warnings.warn(found.headline, stacklevel=1)
        except (InputError, OSError) as error:
            warnings.warn(f"The log's page is not written: {error}", stacklevel=1)

    def keep_looking() -> None:
        while True:
            for _ in range(_LOOKS_A_PAGE):
                time.sleep(_SECONDS_A_LOOK)
                take_up_new_round(batcher, name_of(place), lambda: classifier_of(options))
            draw()

    has_drained = threading.Event()

    def stop() -> None:
        batcher.close()
        time.sleep(_SECONDS_A_LOOK)  # The last replies are on their way.
        has_drained.set()
        signal.raise_signal(signal.SIGTERM)

    app = server.make_app(batcher, options.name, token)
    listening = server.listen(app, options.host, options.port, int(options.max_megabytes * 1e6))
    threading.Thread(target=keep_looking, daemon=True).start()
    # That is how a container is stopped.
    signal.signal(
        signal.SIGTERM,
        lambda *_: sys.exit() if has_drained.is_set() else threading.Thread(target=stop).start(),
    )
    host = f"[{options.host}]" if ":" in options.host else options.host
    print(f"Serving at http://{host}:{listening.effective_port}", flush=True)
    listening.run()
    draw()
