"""The `label` command."""

import dataclasses
import threading
import warnings
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_uda.cli import flags, train
from keras_uda.common.console import open_console
from keras_uda.common.records import MODEL, POOL, TEACHER_MODEL
from keras_uda.errors import InputError
from keras_uda.settings.fields import setting


@dataclasses.dataclass(frozen=True)
class LabelFlags:
    run: str = setting("", "A finished run's folder. Required.")
    predictions: str | None = setting(
        None, "A file that predict has written. Its unknown and unsure images come first.", str
    )
    recent: bool = setting(
        False, "Start a new run beside this one, on the images that its log has seen lately."
    )
    source: str | None = setting(None, "Where the source is now, if it has moved.", str)
    target: str | None = setting(None, "The same for the target.", str)
    port: int = setting(0, "The port to listen on. 0 takes a free one.", high=65535)
    browser: bool = setting(True, "Open the page in a browser.")
    finish: bool = setting(False, "Open no page: deliver the run with the answers so far.")
    skip_unreadable: bool = setting(False, "Finish without the files that cannot be read.")
    allow_fewer_labels: bool = setting(
        False, "Finish although images are missing whose labels the last model has learnt."
    )


def main(arguments: Sequence[str]) -> None:
    """Label a run's images in the browser, while the model learns from each answer.

    Example: keras-uda label runs/field
    """
    if not (options := flags.read(arguments, LabelFlags, "label", main, ["run"])):
        return
    folder = Path(options.run).expanduser().absolute()
    if not options.finish and (options.skip_unreadable or options.allow_fewer_labels):
        raise InputError("`skip_unreadable` and `allow_fewer_labels` apply only with `finish`.")

    if options.recent:
        if options.finish or options.predictions or options.source or options.target:
            raise InputError("`recent` starts a new run, and so takes only `port` and `browser`.")
        return _serve(*_run_on_recent_images(folder), options)

    from keras_uda.labelling.pool import note_places
    from keras_uda.labelling.predicted import doubtful_images

    note_places(folder, source=options.source, target=options.target)
    if options.finish:
        _finish(folder, options)
    else:
        given = options.predictions and Path(options.predictions).expanduser()
        _serve(folder, doubtful_images(given) if given else [], options)


def _run_on_recent_images(run: Path) -> tuple[Path, list[str]]:
    """Its folder, and the doubtful images outside its target."""
    from keras_uda.serving.recent import recent_run

    folder, options, doubtful = recent_run(run)
    if (folder / POOL).exists():
        print(f"Going on with {folder}. For newer images, give that folder another name.")
    else:
        train.adapt([f"--{name}={value}" for name, value in options.items()])
    return folder, doubtful


def _serve(folder: Path, doubtful: list[str], options: LabelFlags) -> None:
    from keras_uda.labelling.server import AlreadyOpenError, listening

    more = _features_of(folder, doubtful) if doubtful else {}
    try:
        with listening(folder, options.port, more) as (server, address, tool):
            print(f"Label at {address}", flush=True)
            print(f"Each answer is stored in {folder} at once. Ctrl-C ends the tool.", flush=True)
            for notice in tool.inbox.notices:
                warnings.warn(notice, stacklevel=1)
            if options.browser:
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            server.run()
    except AlreadyOpenError as error:
        if options.predictions or options.port or not error.address:
            raise
        print(f"The tool is already open. Label at {error.address}")
        if options.browser:
            webbrowser.open(error.address)


def _features_of(folder: Path, paths: list[str]) -> dict[str, Any]:
    """The images' features, by their paths. `predict` has left them in the feature store."""
    import numpy as np

    from keras_uda.data.classes import Listing
    from keras_uda.data.inputs import read_unlabelled
    from keras_uda.data.loading import domain_of
    from keras_uda.run.predicting import open_model
    from keras_uda.run.stored_classifier import open_classifier

    # The pool has the features of a student's teacher.
    place = folder / (TEACHER_MODEL if (folder / TEACHER_MODEL).exists() else MODEL)
    model = open_classifier(place, lambda: open_model(place))
    images = read_unlabelled(
        domain_of(Listing(paths, [None] * len(paths))), "input", model.expected()
    )
    features = model.extractor.of(images).rows
    return {path: features.subset(np.array([row])) for row, path in enumerate(paths)}


def _finish(folder: Path, options: LabelFlags) -> None:
    from keras_uda.run.next_round import next_round

    with next_round(folder) as job:
        job = job.with_config(skip_unreadable=job.config.skip_unreadable or options.skip_unreadable)
        job = dataclasses.replace(job, allows_fewer_labels=options.allow_fewer_labels)
        train.deliver(job, open_console(True))
