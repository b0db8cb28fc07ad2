"""All that labelling needs of a run, without its backbone: `labelling.npz`."""

import dataclasses
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.adapters import Adapter, Features, GaussianProcessAdapter, PrototypeAdapter
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.adapters.zero_shot import ZeroShot
from keras_uda.common.files import replacing
from keras_uda.common.records import FORMAT_VERSION, POOL, RESULTS, Record, as_stored
from keras_uda.errors import InputError, check_format
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.matching import Draw
from keras_uda.settings.run import RunConfig

# Half precision halves the file, and moves a feature by a two-thousandth of itself at most.
_HALVED = "target", "source", "augmentation_changes"
_EXACT = "source_labels", "head_logits"


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The images that may be asked about, as pool-based active learning calls them.

    Attributes:
        features: of the target's rows `sample`, without any given label.
        paths, digests, population: of all of the target's images.
        class_names: those of the features. The first `base_classes` come from no answer.
        draw: that of the next check images.
        files: what the labelling tool needs beyond that; `None` if it cannot open this run.
    """

    config: RunConfig
    adapter: Adapter
    features: Features
    sample: np.ndarray
    paths: Sequence[str]
    digests: np.ndarray
    population: Population
    class_names: Sequence[str]
    base_classes: int
    draw: Draw
    files: "Files | None" = None


@dataclasses.dataclass(frozen=True)
class Files:
    """
    Attributes:
        directory: the one that relative paths start from.
        plan, command: those of the run's job.
        origins: for each class of the source, its name among the pool's, or `None`.
        locked: the classes that an option or a given model names, which so cannot change.
        examples: for each base class, the paths and digests of some of its source images.
        reading: by domain, the options that show its files as the model saw them.
        asked: the rows that the run would teach with first.
    """

    directory: str
    plan: Mapping[str, Record]
    command: Sequence[str] | None
    origins: Mapping[str, str | None]
    locked: Sequence[str]
    examples: Sequence[Mapping[str, str]]
    reading: Mapping[str, Record]
    asked: Sequence[int]


def write_pool(folder: Path, pool: Pool) -> None:
    features, names = pool.features, pool.features.zero_shot
    assert pool.files is not None and dataclasses.is_dataclass(pool.adapter)
    record = {
        "config": dataclasses.asdict(pool.config),
        "files": dataclasses.asdict(pool.files),
        "adapter": {n: v for n, v in vars(pool.adapter).items() if n in ("rounds", "neighbours")},
        "paths": pool.paths,
        "class_names": pool.class_names,
        "base_classes": pool.base_classes,
        "draw": pool.draw,
        "skill": names and names.skill,
    }
    arrays: dict[str, Any] = {
        "record": np.frombuffer(json.dumps(as_stored(record)).encode(), np.uint8),
        "sample": pool.sample,
        "digests": pool.digests,
        **pool.population._asdict(),
        **({"names": names.kernel} if names else {}),
        **(features.head_statistics._asdict() if features.head_statistics else {}),
    }
    for name in (*_HALVED, *_EXACT):
        if (array := getattr(features, name)) is not None:
            arrays[name] = array.astype(np.float16) if name in _HALVED else array
    with replacing(folder / POOL) as partial:
        np.savez(partial, **arrays)


def read_pool(folder: Path) -> Pool:
    if not (path := folder / POOL).exists():
        if not (folder / RESULTS).exists():
            raise InputError(f"{folder} has no {RESULTS}. Give the folder of a finished run.")
        raise InputError(
            f"{folder} has no {POOL}. Start its run again with this `output_dir`, which adds the "
            "file. A run on arrays, or with a backbone or a method of your own, is labelled in "
            "its label.html, or through result.labelling()."
        )
    try:
        with np.load(path, allow_pickle=False) as stored:
            record = json.loads(stored["record"].tobytes())
            check_format(POOL, record["format_version"], FORMAT_VERSION)
            return _pool_of(record, dict(stored))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged. Remove it, and start the run again.") from error


def _pool_of(record: Record, arrays: dict[str, Any]) -> Pool:
    statistics = None
    if "means" in arrays:
        statistics = ClassStatistics(*(arrays[name] for name in ClassStatistics._fields))
    features = Features(
        num_classes=len(record["class_names"]),
        zero_shot=ZeroShot(arrays["names"], record["skill"]) if "names" in arrays else None,
        head_statistics=statistics,
        **{name: arrays[name].astype(np.float32) for name in _HALVED if name in arrays},
        **{name: arrays[name] for name in _EXACT if name in arrays},
    )
    adapter = PrototypeAdapter if "neighbours" in record["adapter"] else GaussianProcessAdapter
    return Pool(
        RunConfig(**record["config"]),
        adapter(**record["adapter"]),
        features,
        arrays["sample"],
        record["paths"],
        arrays["digests"],
        Population(arrays["groups"], arrays["may_score"]),
        record["class_names"],
        record["base_classes"],
        Draw(*record["draw"]),
        Files(**record["files"]),
    )
