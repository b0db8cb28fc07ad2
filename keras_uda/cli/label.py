"""The `label` command."""

import dataclasses
import threading
import webbrowser
from pathlib import Path

import numpy as np

from keras_uda.cli import flags, train
from keras_uda.cli.commands import Label, flags_of
from keras_uda.common.console import open_console
from keras_uda.common.records import MODEL, RESULTS, TEACHER_MODEL
from keras_uda.data.domain import Domain, FeatureRows
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import InputError, warn
from keras_uda.labelling.pool import note_places
from keras_uda.labelling.predicted import doubtful_images
from keras_uda.labelling.server import AlreadyOpenError, listening
from keras_uda.run.next_round import next_round
from keras_uda.run.stored_classifier import open_classifier
from keras_uda.serving.recent import recent_run


def label(options: Label) -> None:
    folder = Path(options.run).expanduser().absolute()
    if not options.finish and (options.skip_unreadable or options.allow_fewer_labels):
        raise InputError("`skip_unreadable` and `allow_fewer_labels` apply only with `finish`.")

    if options.recent:
        if options.finish or options.predictions or options.source or options.target:
            raise InputError("`recent` starts a new run, and so takes only `port` and `browser`.")
        return _serve(*_run_on_recent_images(folder), options)

    note_places(folder, source=options.source, target=options.target)
    if options.finish:
        _finish(folder, options)
    else:
        given = options.predictions and Path(options.predictions).expanduser()
        _serve(folder, doubtful_images(given) if given else [], options)


def _run_on_recent_images(run: Path) -> tuple[Path, list[str]]:
    """Its folder, and the doubtful images outside its target."""
    folder, options, doubtful = recent_run(run)
    if (folder / RESULTS).exists():
        print(f"Going on with {folder}. For newer images, give that folder another name.")
    else:
        train.adapt(flags.parse([f"--{n}={v}" for n, v in options.items()], flags_of("adapt")))
    return folder, doubtful


def _serve(folder: Path, doubtful: list[str], options: Label) -> None:
    more = _features_of(folder, doubtful) if doubtful else {}
    try:
        with listening(folder, options.port, more) as (server, address, tool):
            print(f"Label at {address}", flush=True)
            print(f"Each answer is stored in {folder} at once. Ctrl-C ends the tool.", flush=True)
            for notice in tool.inbox.notices:
                warn(notice)
            if options.browser:
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            server.run()
    except AlreadyOpenError as error:
        if options.predictions or options.port or not error.address:
            raise
        print(f"The tool is already open. Label at {error.address}")
        if options.browser:
            webbrowser.open(error.address)


def _features_of(folder: Path, paths: list[str]) -> dict[str, FeatureRows]:
    """The images' features, by their paths. `predict` has left them in the feature store."""
    # The pool has the features of a student's teacher.
    place = folder / (TEACHER_MODEL if (folder / TEACHER_MODEL).exists() else MODEL)
    model = open_classifier(place)
    images = read_unlabelled(Domain(ImageRows(paths)), "input", model.expected())
    features = model.extractor.all(images.rows)
    return {path: features.subset(np.array([row])) for row, path in enumerate(paths)}


def _finish(folder: Path, options: Label) -> None:
    with next_round(folder) as job:
        job = job.with_config(skip_unreadable=job.config.skip_unreadable or options.skip_unreadable)
        job = dataclasses.replace(job, allows_fewer_labels=options.allow_fewer_labels)
        train.deliver(job, open_console(True))
