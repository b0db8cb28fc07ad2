"""What makes two starts the same run."""

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_uda.common.files import file_hash, places
from keras_uda.common.records import Record
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import fingerprints, short_hash
from keras_uda.data.groups import groups_of, sites_of
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings import migrations
from keras_uda.settings.presets import PRESETS
from keras_uda.settings.run import AUTO, NOT_PART_OF_A_RUN

if TYPE_CHECKING:
    from keras_uda.network.warm_start import TrainedClassifier

# What a further round of labelling changes.
OF_A_ROUND = (
    *("the classes", "the target's labelling", "the given labels", "the class edits"),
    *("the source's corrections", "the agreement"),
)
# These may change in any run's folder, since they only judge its model anew.
OF_THE_GROUPS = "group_column", "group_pattern", "by", "the groups"


def identity_of(job: Job, task: Task) -> Record:
    """The settings and all of the data, under the names that a refusal calls them by."""
    config = job.config
    asked = dataclasses.asdict(config)
    for method, settings in job.plan.items():
        prefix = "" if method == config.method else f"{method}'s "
        if not prefix or config.method == AUTO:
            asked |= {prefix + name: value for name, value in dataclasses.asdict(settings).items()}
    labels, (source, target, _, model) = (task.test or task.target).labels, task.domains
    given = (
        a.astype("<i8") for a in (task.labels.checked, task.target.given_labels) if a is not None
    )
    parts = groups_of(config, target), sites_of(config, target) if config.by else None
    groups = None
    if any(each is not None for each in parts):
        groups = _hash([each is None or each.tolist() for each in parts])
    identity = {
        **{name: value for name, value in asked.items() if name not in NOT_PART_OF_A_RUN},
        **(fingerprints(source, SOURCE) if task.has_source else {SOURCE: None}),
        "the model": model and _of_the_model(model),
        **fingerprints(dataclasses.replace(target, labels=None), TARGET),
        **(fingerprints(task.test, "test split") if task.test else {}),
        "the classes": task.class_names,
        "the target's labelling": None if labels is None else short_hash(labels.astype("<i8")),
        "the given labels": short_hash(*given) if task.labels.answers else None,
        "the class edits": task.history.classes.renamed or None,
        "the source's corrections": task.history.corrections or None,
        "the agreement": task.history.agreement,
        "the groups": groups,
        **dict(_of_the_files(job)),
        **dict(_of_the_objects(job)),
        **({"the methods": list(job.plan)} if config.method == AUTO else {}),
    }
    return dict(json.loads(json.dumps(identity)))


def default_folder(method: str, identity: Record) -> Path:
    """A name that depends on the settings and data alone, so that a second start resumes."""
    # A key that is as earlier runs had it stays out, so that they keep their names.
    own = dict(item for item in identity.items() if item not in migrations.SINCE_0_5.items())
    return Path("runs", f"{method}-{_hash(own)[:8]}")


def _of_the_files(job: Job) -> Iterator[tuple[str, str]]:
    """Hashes of the files that options name, which can change under the same path."""
    for settings in job.plan.values():
        if prompts := getattr(settings, "prompts", None):
            yield "the prompts", file_hash(Path(prompts).expanduser())[:16]
    names = [] if "backbone" in job.own else places(job.config.backbone or "")
    if folders := [Path(name) for name in names if name not in PRESETS and Path(name).is_dir()]:
        files = [file for folder in folders for file in sorted(folder.iterdir()) if file.is_file()]
        yield "the backbone", _hash(list(map(file_hash, files)))


def _of_the_objects(job: Job) -> Iterator[tuple[str, str]]:
    """Hashes of the user's Python objects, which can change under the same name."""
    if job.own.keys().isdisjoint(("method", "augmentation", "backbone")):
        return

    from keras_uda.backbones.identity import describe_code, digest_of, foreign_code

    if "method" in job.own:
        classes = takewhile(
            lambda each: not each.__module__.startswith("keras_uda."), job.own["method"].__mro__
        )
        code = [describe_code(each, with_values=True) for each in classes]
        yield "the method's code", _hash(code)
    if "augmentation" in job.own and hasattr(job.own["augmentation"], "weights"):
        yield "the augmentation", digest_of(job.own["augmentation"]).hex()[:16]
    if "backbone" in job.own:
        backbone = job.own["backbone"]
        functions = filter(inspect.isfunction, foreign_code(backbone))
        closures = [describe_code(each, with_values=True) for each in functions]
        flags = [weight.trainable for weight in backbone.weights]
        yield "the backbone", _hash([digest_of(backbone).hex(), flags, closures])


def _of_the_model(model: "TrainedClassifier") -> str:
    from keras_uda.backbones.identity import digest_of

    arrays = model.kernel, model.bias, *(model.summary or ())[:3]
    arrays += () if model.patch_kernel is None else (model.patch_kernel,)
    networks = [digest_of(part).hex() for part in (model.backbone, model.neck)]
    return _hash([*networks, short_hash(*arrays), model.learnt.white_level])


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
