"""All that labelling needs of a run, without its backbone: `labelling.npz`."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.adapters import Features
from keras_uda.adapters.patches import PatchGrid, PatchPooling
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.adapters.zero_shot import ZeroShot
from keras_uda.common.files import places, relocated, replacing
from keras_uda.common.records import POOL, RESULTS, Record
from keras_uda.common.rounds import settle
from keras_uda.errors import InputError, check_format
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.matching import Draw
from keras_uda.settings import migrations
from keras_uda.settings.run import RunConfig

FORMAT_VERSION = 2
_OF_THE_FEATURES = (
    *("target", "source", "augmentation_changes", "source_labels", "head_logits"),
    *("target_patches", "source_patches", "head_patch_kernel"),
)
_ARRAYS = "digests", "blanks", "baseline_logits", "store_keys"


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The target's sample, in random order: the images that may be asked about.

    Attributes:
        config, plan, command: those of the run's job.
        features: without any given label.
        blanks: the features of blank frames.
        class_names: those of the features and of `baseline_logits`.
        origins: for each class of the source, its name among those, or `None`.
        locked: the classes that an option or a given model names, which so cannot change.
        draw: that of the next check images.
        asked: the rows that the run would teach with first.
        can_be_opened: by the tool, which has to find the images and run the job from this file.
        is_final: whether a run would deliver and measure the very classifier that these features
            give. It would not if it trains a network, or if the target has labels of its own.
        directory, folder: the one that relative paths start from, and the run's, as they were.
        examples: for each of the source's classes, the paths and digests of some of its images.
        reading: by domain, the options that show its files as the model saw them.
        suspects: by hash, the source's entries of the record's `suspects`.
        corrections: by hash, the labels of source images that the features have been given.
        store_keys: `(n, 32)` bytes: where the feature store has each image's patches, for its map.
    """

    config: RunConfig
    plan: Mapping[str, Record]
    command: Sequence[str] | None
    features: Features
    paths: Sequence[str]
    digests: np.ndarray
    population: Population
    blanks: np.ndarray
    baseline_logits: np.ndarray | None
    class_names: Sequence[str]
    origins: Mapping[str, str | None]
    locked: Sequence[str]
    draw: Draw
    asked: Sequence[int]
    target_size: int
    is_pretrained: bool
    is_final: bool
    directory: str
    folder: str
    examples: Sequence[Mapping[str, str]]
    reading: Mapping[str, Record]
    can_be_opened: bool
    suspects: Mapping[str, Record] = dataclasses.field(default_factory=dict)
    corrections: Mapping[str, str] = dataclasses.field(default_factory=dict)
    store_keys: np.ndarray | None = None

    def locate(self, path: str, folder: Path) -> str:
        """Where one of the run's files or folders is, now that the run is in `folder`."""
        return relocated(os.path.join(self.directory, path), self.folder, folder)

    def places(self, text: str, folder: Path) -> list[str]:
        """The same for an option's value. What names no file, such as a preset, stays."""
        if os.path.exists(whole := self.locate(os.path.expanduser(text), folder)):
            return [whole]
        found = {place: self.locate(place, folder) for place in places(text)}
        return [now if os.path.exists(now) else place for place, now in found.items()]


def write_pool(place: Path, pool: Pool, folder: Path) -> None:
    """`folder` is the run's, where the file is to end up."""
    features, names, record = pool.features, pool.features.zero_shot, dict(vars(pool))
    arrays: dict[str, Any] = {name: record.pop(name) for name in _ARRAYS}
    arrays |= {name: getattr(features, name) for name in _OF_THE_FEATURES}
    arrays |= record.pop("population")._asdict() | {"names": names and names.kernel}
    arrays |= features.head_statistics._asdict() if features.head_statistics else {}
    arrays |= features.pooling._asdict() if features.pooling else {}
    record |= {"config": vars(pool.config), "features": None, "skill": names and names.skill}
    record |= {"folder": os.path.abspath(folder)}
    text = json.dumps({"format_version": FORMAT_VERSION, **record})
    arrays["record"] = np.frombuffer(text.encode(), np.uint8)
    with replacing(place / POOL) as partial:
        np.savez(partial, **{name: each for name, each in arrays.items() if each is not None})


def note_places(folder: Path, **domains: str | None) -> None:
    """Tell a run where its `source` or its `target` has gone. `None` leaves one as it is."""
    now = {role: list(map(os.path.abspath, places(text))) for role, text in domains.items() if text}
    if not now:
        return
    if missing := [path for paths in now.values() for path in paths if not os.path.exists(path)]:
        raise InputError(f"{missing[0]} does not exist. Give the place where the images are now.")
    pool = read_pool(folder)
    config = dataclasses.replace(pool.config, **{role: ",".join(now[role]) for role in now})  # type: ignore[arg-type]
    pool = dataclasses.replace(pool, config=config, directory=pool.locate("", folder))
    write_pool(folder, pool, folder)


def read_pool(folder: Path) -> Pool:
    settle(folder)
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
            return _pool_of(*migrations.pool(record, stored))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged. Remove that file, which holds no answer, and start the run again."
        ) from error


def _pool_of(record: Record, arrays: Record) -> Pool:
    statistics = [arrays[name] for name in ClassStatistics._fields if name in arrays]
    own = {name: arrays[name] for name in _OF_THE_FEATURES if name in arrays}
    pooling = None
    if "grid" in arrays:
        grid = PatchGrid(*arrays["grid"].tolist())
        pooling = PatchPooling(grid, *(arrays[name] for name in PatchPooling._fields[1:]))
    record["features"] = Features(
        pooling=pooling,
        num_classes=len(record["class_names"]),
        zero_shot=ZeroShot(arrays["names"], record["skill"]) if "names" in arrays else None,
        head_statistics=ClassStatistics(*statistics) if statistics else None,
        # Format 1 held them in half precision.
        **{name: a.astype(np.float32) if a.dtype == np.float16 else a for name, a in own.items()},
    )
    record |= {name: arrays.get(name) for name in _ARRAYS}
    record |= {"config": RunConfig(**record["config"]), "draw": Draw(*record["draw"])}
    record["population"] = Population(*(arrays[name] for name in Population._fields))
    names = record.keys() & {field.name for field in dataclasses.fields(Pool)}
    return Pool(**{name: record[name] for name in names})
