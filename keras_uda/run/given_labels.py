"""Gather a run's labels in one history, in memory, and give its domains the class edits."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_uda.common import records
from keras_uda.common.files import file_hash, places, relocated
from keras_uda.common.roles import UNLABELLED
from keras_uda.data import Domain
from keras_uda.data.classes import Listing, class_key
from keras_uda.data.columns import Columns
from keras_uda.data.images import ImageRows, content_digests, picture_digests
from keras_uda.data.loading import domain_of, pooled
from keras_uda.errors import InputError, warn
from keras_uda.labelling import importing
from keras_uda.labelling.history import Change, History
from keras_uda.labelling.matching import ImageFinder, hash_of
from keras_uda.labelling.store import LabelStore
from keras_uda.labelling.tables import TableReader, is_unedited
from keras_uda.run.domains import Domains
from keras_uda.run.job import Job
from keras_uda.run.round import folder_of


def runs_with_labels(job: Job, folder: Path | None) -> list[Path]:
    """The run's own folder, and the runs that `labels` names or lies in."""
    found = dict.fromkeys(filter(None, [folder, *map(folder_of, _named(job))]))
    return [each for each in found if (each / records.IDENTITY).exists()]


def gather(job: Job, domains: Domains, folder: Path | None, given: History | None) -> History:
    """Each of these overrules the ones before it: the given model's labels, the stores of runs,
    what a session has `given`, the tables that lie in those runs, and the files of `labels`.
    """
    store, target, runs = LabelStore(), domains.target, runs_with_labels(job, folder)
    history, columns = store.history, Columns(job.config.path_column, job.config.label_column)

    def reader(place: Path) -> TableReader:
        classes = renamed(domains.source, history).class_names or ()
        plain = TableReader(finder_of(target, history), classes, columns)
        return importing.reader_in(place, plain, target.rows)

    for run in runs:
        store.merge(importing.history_in(run, reader(run)))
    store.merge(given or History())
    with store.transaction() as changes:
        changes += history.sighting(content_digests(target.rows), picture_digests(target.rows))
    _add_labels_of_the_model(job, target, history)
    folders = [place for place in (folder, *_named(job)) if place and place.is_dir()]
    files = [
        file
        for place in folders
        if place in runs or place != folder
        for file in importing.tables_in(place)
    ]
    for file in (*files, *(place for place in _named(job) if not place.is_dir())):
        if not file.is_file():
            raise InputError(f"{file} does not exist. `labels` is a run's to_label.csv, filled in.")
        for conflict in importing.import_table(store, file, reader(file.parent)):
            warn(conflict)
    for place in _named(job):
        if not (history.has_labels if place.is_dir() else _has_labels(place, history)):
            hint = " For the labels that a run has already, give its folder."
            raise InputError(
                f"{place} has no label yet. Fill in the column of labels in {records.TO_LABEL}, or "
                "use the file that label.html saves, which a browser puts among its downloads."
                f"{hint if history.has_labels else ''}"
            )
    return history


def _has_labels(file: Path, history: History) -> bool:
    """Whether the history has any from this file, or wrote it."""
    is_read = file_hash(file) in set().union(*history.file_hashes.values())
    return is_read or (is_unedited(file, history) and not is_unedited(file, History()))


def _named(job: Job) -> list[Path]:
    return list(map(Path, places(job.config.labels))) if job.config.labels else []


def _add_labels_of_the_model(job: Job, target: Domain, history: History) -> None:
    """An image that the given model has trained on must not score it."""
    model = job.own.get("model", job.config.model)
    labels = getattr(model, "given_labels", ()) if hasattr(model, "verdict") else ()
    if isinstance(model, str):
        labels = importing.read_given_labels(run := folder_of(model))
        for change in LabelStore(run).history.changes.values() if labels else ():
            if change.images and change.id not in history.changes:
                history.add(change)
    is_new = finder_of(target, history).by_hash.keys() - history.revisions.keys() if labels else ()
    answers = [a for a in importing.answers_in(labels) if history.first_hash(a.image) in is_new]
    if answers:
        history.add(Change("model", answers))


def finder_of(target: Domain, history: History) -> ImageFinder:
    """A finder of the domain's images, by the hashes that the history knows them by."""
    digests = history.identities(content_digests(target.rows), picture_digests(target.rows))
    return ImageFinder(target.paths or tuple(map(str, range(len(target)))), digests)


def with_outside_images(target: Domain, history: History, runs: Sequence[Path]) -> Domain:
    """Add the labelled images from elsewhere, if their files still show the same picture."""
    outside = [each for each in history.answers.values() if each.outside_of and each.label]
    if not (outside and isinstance(target.rows, ImageRows)):
        return target
    known, paths = finder_of(target, history).by_hash, dict[str, str]()
    for answer in (each for each in outside if each.image not in known):
        moved = [relocated(answer.path, answer.outside_of or "", run) for run in runs]
        for path in filter(os.path.isfile, (answer.path, *moved)):
            rows = ImageRows([path], reading=target.rows.reading)
            if hash_of(finder_of(Domain(rows), history).digests[0]) == answer.image:
                paths[answer.image] = path
    added = Listing(list(paths.values()), [None] * len(paths))
    return pooled([target, domain_of(added)]) if paths else target


def present_names(domain: Domain, history: History) -> dict[str, str | None]:
    """What each of a domain's classes is called after the class edits; `None` if it is removed."""
    now = {class_key(old): new for old, new in history.classes.renamed.items()}
    return {old: now.get(class_key(old), old) for old in domain.class_names or ()}


def renamed(domain: Domain, history: History, keeps_removed: bool = False) -> Domain:
    """Apply the class edits. Without `keeps_removed`, a removed class's images are dropped."""
    if not history.classes.renamed or domain.labels is None or domain.class_names is None:
        return domain
    now = present_names(domain, history)
    names = [new or old if keeps_removed else new for old, new in now.items()]
    kept = tuple(dict.fromkeys(filter(None, names)))
    numbers = np.array([*(kept.index(name) if name else UNLABELLED for name in names), UNLABELLED])
    labels = numbers[domain.labels]
    domain = dataclasses.replace(domain, labels=labels, class_names=kept, class_ids=None)
    is_whole = keeps_removed or np.all(labels != UNLABELLED)
    return domain if is_whole else domain.subset(np.flatnonzero(labels != UNLABELLED))


def source_corrections(source: Domain, history: History) -> list[str]:
    """For each image, the label that a person has corrected or confirmed, or nothing."""
    if not (labels := history.corrections) or not len(source):
        return [""] * len(source)
    return [labels.get(hash_of(each), "") for each in finder_of(source, history).digests]


def corrected(source: Domain, history: History) -> Domain:
    """Apply the corrected labels. An image that now has none of the classes is dropped."""
    if not any(names := source_corrections(source, history)) or source.labels is None:
        return source
    present = present_names(source, history).values()
    numbers = {class_key(name): number for number, name in enumerate(present) if name}
    given = [numbers.get(class_key(name), UNLABELLED) for name in names]
    labels = np.where(list(map(bool, names)), given, source.labels)
    return dataclasses.replace(source, labels=labels).subset(np.flatnonzero(labels != UNLABELLED))
