"""The images of a run, read and checked, before any label is given."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_uda.common.console import SILENT, Console
from keras_uda.common.files import places
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data import Domain, digits, load
from keras_uda.data.benchmarks import load_part
from keras_uda.data.classes import check_classes_are_not_splits, class_key, unknown_classes
from keras_uda.data.domain import GROUP, Shape
from keras_uda.data.groups import named_columns
from keras_uda.data.images import check_readable
from keras_uda.data.inputs import check_is_no_pair, read_named
from keras_uda.data.loading import pooled, say_label_column, with_reading, without_unreadable
from keras_uda.data.reading import Reading
from keras_uda.data.skewing import skewed_rows
from keras_uda.errors import InputError, warn
from keras_uda.run import given_model
from keras_uda.run.job import Job
from keras_uda.settings import SOLVED_METHODS
from keras_uda.settings.benchmarks import benchmark_of
from keras_uda.settings.run import numbers_by_class

if TYPE_CHECKING:
    from keras_uda.network.warm_start import TrainedClassifier


class Domains(NamedTuple):
    """
    Attributes:
        source: it has no rows, but still the classes, where there is none.
        test: what is scored in the place of the target, where a benchmark's protocol says so.
        model: the trained classifier that the run starts from.
    """

    source: Domain
    target: Domain
    test: Domain | None = None
    model: "TrainedClassifier | None" = None


def read_domains(job: Job, console: Console = SILENT) -> Domains:
    config = job.config
    if config.target is None:
        return Domains(*digits.builtin_task())
    model = given_model.open_given(job) if config.model else None
    source = _read_source(job, model)
    target, test = _read_target(job, config.target, source, model)
    say_label_column(source, SOURCE, console)
    say_label_column(target, TARGET, console)
    asked, inherited = job.settings_for_any(), model.settings if model else {}
    reading = Reading(**{n: asked[n] or inherited.get(n, ()) for n in ("bands", "pages")})

    def readable(domain: Domain) -> Domain:
        domain = with_reading(domain, reading)
        return without_unreadable(domain) if config.skip_unreadable else domain

    if len(source):
        source = _with_sought_classes(job, source)
        source = readable(source) if source.num_classes > 1 else source
        if (count := source.num_classes) < 2:
            raise InputError(
                f"The source {config.source} has {'one class' if count else 'no labels'}. "
                "It needs at least two classes: a subfolder for each, or a manifest with labels. "
                "There an empty label, or -1, means none. With `recall`, the default method also "
                "takes one subfolder of good parts."
            )
        check_classes_are_not_splits(source, SOURCE)
    target, test = readable(target), test and readable(test)
    roots = "`source_root` or `target_root`"
    check_readable(source.rows, target.rows, test and test.rows, console=console, root=roots)
    return Domains(source, target, test, model)


def _read_source(job: Job, model: "TrainedClassifier | None") -> Domain:
    config, source = job.config, None
    if config.source and config.dataset:
        source = pooled([_part(job, name)[0] for name in config.source.split(",")])
    elif config.source is not None:
        check_is_no_pair(job.own.get(SOURCE), job.own.get(TARGET))
        names = job.own.get("class_names")
        if model:
            names = model.class_names or given_model.numbers_of(model)
        source = _labelled_part(_read(job, SOURCE, names, model))
        if names and not model and source.class_names not in (None, tuple(names)):
            raise InputError("`class_names` names bare labels, and this source names its own.")
    if model:
        return given_model.in_its_classes(model, source)
    if source is None:
        return given_model.without_images(given_model.class_names_of(job) or ())
    return source


def _read_target(
    job: Job, name: str, source: Domain, model: "TrainedClassifier | None"
) -> tuple[Domain, Domain | None]:
    config, classes, test = job.config, source.class_names, None
    if not config.dataset:
        target = _read(job, TARGET, classes or None, model)
    else:
        target, test = _part(job, name)
        if config.skew is not None and target.labels is not None:
            target, test = target.subset(skewed_rows(target.labels, config.skew)), None
    if "groups" in job.own:
        groups = np.array([str(each) for each in job.own["groups"]], object)
        if len(groups) != len(target):
            raise InputError(f"There are {len(groups)} `groups` for {len(target)} target images.")
        target = dataclasses.replace(target, columns={**target.columns, GROUP: groups})
    if model and classes == given_model.numbers_of(model) and unknown_classes(target, classes):
        warn(
            "The model's classes have no names. Give them as `class_names`, in the order of its "
            "outputs."
        )
    return target, test


def _with_sought_classes(job: Job, source: Domain) -> Domain:
    """A source of one class gets the classes that `recall` names, for labels to show."""
    if source.num_classes != 1 or not source.class_names or job.config.method not in SOLVED_METHODS:
        return source
    sought = numbers_by_class("recall", job.config.recall)
    more = [name for name in sought if class_key(name) != class_key(source.class_names[0])]
    return dataclasses.replace(source, class_names=(*source.class_names, *more), class_ids=None)


def _labelled_part(source: Domain) -> Domain:
    """Labelling tools also export the images that nobody got to."""
    if source.labels is None or not len(rows := np.flatnonzero(source.labels == UNLABELLED)):
        return source
    example = source.paths[rows[0]] if source.paths else f"row {rows[0]}"
    warn(
        f"{len(rows)} of the source's images have no label or lie outside the class folders, such "
        f"as {example}, and are left out."
    )
    return source.subset(np.flatnonzero(source.labels != UNLABELLED))


def _part(job: Job, name: str) -> tuple[Domain, Domain | None]:
    folder = Path(job.config.data_dir or "").expanduser()
    return load_part(benchmark_of(job.config.dataset or "", folder), folder, name)


def _read(
    job: Job, role: str, class_names: Sequence[str] | None, model: "TrainedClassifier | None"
) -> Domain:
    """A domain from where an option names it, or from the object that it holds."""
    config = job.config
    if role not in job.own:
        return load(
            places(getattr(config, role)),
            root=getattr(config, f"{role}_root") or config.data_dir,
            path_column=config.path_column,
            label_column=config.label_column,
            other_columns=named_columns(config),
        )
    shape: Shape | None = (None, None, 3)
    if "backbone" in job.own:
        from keras_uda.backbones.pooling import declared_shape

        shape = declared_shape(job.own["backbone"])
    return read_named(job.own[role], role, model.row_shape if model else shape, class_names)
