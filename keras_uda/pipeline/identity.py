"""What makes two starts the same run."""

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from keras_uda.backbones.identity import describe_code, digest_of, foreign_code
from keras_uda.data.domain import fingerprints, short_hash
from keras_uda.files import places
from keras_uda.network.warm_start import TrainedClassifier
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.records import Record
from keras_uda.roles import SOURCE, TARGET
from keras_uda.settings.presets import PRESETS
from keras_uda.settings.run import AUTO, NOT_PART_OF_A_RUN

# What a further round of labelling changes.
OF_A_ROUND = "the classes", "the target's labelling", "the given labels"
OF_THE_DOMAINS = SOURCE, TARGET, "the source's content", "the target's content"


def identity_of(job: Job, task: Task) -> Record:
    """The settings and all of the data, under the names that a refusal calls them by."""
    config = job.config
    asked = dataclasses.asdict(config)
    for method, settings in job.plan.items():
        prefix = "" if method == config.method else f"{method}'s "
        if not prefix or config.method == AUTO:
            asked |= {prefix + name: value for name, value in dataclasses.asdict(settings).items()}
    labels = (task.test or task.target).labels
    identity = {
        **{name: value for name, value in asked.items() if name not in NOT_PART_OF_A_RUN},
        **(fingerprints(task.source, SOURCE) if task.has_source else {SOURCE: None}),
        "the model": task.model and _of_the_model(task.model),
        **fingerprints(dataclasses.replace(task.target, labels=None, given_labels=None), TARGET),
        **(fingerprints(task.test, "test split") if task.test else {}),
        "the classes": task.class_names,
        "the target's labelling": None if labels is None else short_hash(labels.astype("<i8")),
        "the given labels": None
        if task.check_labels is None
        else short_hash(
            *(
                a.astype("<i8")
                for a in (task.check_labels, task.target.given_labels)
                if a is not None
            )
        ),
        **dict(_of_the_user_s_own(job)),
        **({"the methods": list(job.plan)} if config.method == AUTO else {}),
    }
    return dict(json.loads(json.dumps(identity)))


def default_folder(method: str, identity: Record) -> Path:
    """The same for the same command and data, so that running it again continues."""
    return Path("runs", f"{method}-{_hash(identity)[:8]}")


def _of_the_user_s_own(job: Job) -> Iterator[tuple[str, str]]:
    """What can change behind an unchanged name."""
    if "method" in job.own:
        classes = takewhile(
            lambda each: not each.__module__.startswith("keras_uda."), job.own["method"].__mro__
        )
        yield (
            "the method's code",
            _hash([describe_code(each, with_values=True) for each in classes]),
        )
    for settings in job.plan.values():
        if prompts := getattr(settings, "prompts", None):
            yield "the prompts", _file_hash(Path(prompts).expanduser())[:16]
    if "augmentation" in job.own and hasattr(job.own["augmentation"], "weights"):
        yield "the augmentation", digest_of(job.own["augmentation"]).hex()[:16]
    if "backbone" in job.own:
        backbone = job.own["backbone"]
        closures = [
            describe_code(each, with_values=True)
            for each in foreign_code(backbone)
            if inspect.isfunction(each)
        ]
        flags = [weight.trainable for weight in backbone.weights]
        yield "the backbone", _hash([digest_of(backbone).hex(), flags, closures])
    elif folders := [
        Path(name)
        for name in places(job.config.backbone or "")
        if name not in PRESETS and Path(name).is_dir()
    ]:
        files = [file for folder in folders for file in sorted(folder.iterdir()) if file.is_file()]
        yield "the backbone", _hash(list(map(_file_hash, files)))


def _of_the_model(model: TrainedClassifier) -> str:
    arrays = model.kernel, model.bias, *(model.summary or ())[:3]
    networks = [digest_of(part).hex() for part in (model.backbone, model.neck)]
    return _hash([*networks, short_hash(*arrays), model.learnt.white_level])


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
