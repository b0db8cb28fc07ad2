"""The `serve` command."""

import functools
import os
import signal
import sys
import threading
import time
from pathlib import Path

from keras_uda.cli.commands import Serve
from keras_uda.cli.opening import classifier_of
from keras_uda.errors import InputError, warn
from keras_uda.run.round import folder_of
from keras_uda.run.stored_classifier import name_of
from keras_uda.serving import server
from keras_uda.serving.batcher import Batcher, Served, take_up_new_round
from keras_uda.serving.log import Log
from keras_uda.serving.watch import write_page

_SECONDS_A_LOOK, _LOOKS_A_PAGE = 1, 60


def serve(options: Serve) -> None:
    server.check_exposure(options.host, token := os.environ.get(server.TOKEN_VARIABLE))
    place, folder = Path(options.model).expanduser(), folder_of(options.model)
    log = Log(folder, options.keep_images) if options.log or options.keep_images else None
    name, load = name_of(place) or "", functools.partial(classifier_of, options, options.threshold)
    batcher = Batcher(Served(load(), name), options.max_queue, log)

    def draw() -> None:
        try:
            if log and (found := write_page(folder)) and found.since:
                warn(found.headline)
        except (InputError, OSError) as error:
            warn(f"The log's page is not written: {error}")

    def keep_looking() -> None:
        while True:
            for _ in range(_LOOKS_A_PAGE):
                time.sleep(_SECONDS_A_LOOK)
                take_up_new_round(batcher, name_of(place), load)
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
