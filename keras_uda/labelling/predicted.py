"""The images of a `predictions.csv` that a person should look at, and how they join a pool."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.extractor import patches_of
from keras_uda.common.roles import UNKNOWN, UNSURE
from keras_uda.data.columns import Columns
from keras_uda.data.domain import FeatureRows
from keras_uda.data.paths import Locator
from keras_uda.data.tables import read_rows
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.pool import Pool

_MAX_IMAGES = 1000


class Outsider(NamedTuple):
    """An image from outside the target, as the one row of `encoded`."""

    path: str
    digest: np.ndarray
    encoded: FeatureRows

    @property
    def features(self) -> np.ndarray:
        return np.asarray(unit(self.encoded.array)[0])

    @property
    def patches(self) -> np.ndarray:
        return patches_of(self.encoded).take(np.arange(1))


def doubtful_images(file: Path) -> list[str]:
    """The paths of the unknown and unsure ones, the least confident first."""
    if not file.is_file():
        raise InputError(
            f"{file} does not exist. `predictions` is a file that predict has written."
        )
    rows = read_rows(file, Columns(label="label", others=("status", "confidence")))
    if not {"status", "confidence"} <= (rows[0].cells or {}).keys():
        raise InputError(f"{file} has no status and confidence. Give a file that predict wrote.")
    doubtful = sorted(
        (row.cells["status"] != UNKNOWN, row.cells["confidence"].replace(",", "."), row.path)
        for row in rows
        if row.cells and row.cells["status"] in (UNKNOWN, UNSURE)
    )[:_MAX_IMAGES]
    paths, missing = Locator([".", str(file.parent)]).locate([path for *_, path in doubtful])
    if missing:
        raise InputError(
            f"{len(missing)} image(s) of {file} are not found, such as {doubtful[missing[0]][2]}. "
            "Start the command in the folder where predict ran."
        )
    return [str(Path(path).absolute()) for path in paths]


def have_one_extractor(first: Pool, second: Pool) -> bool:
    """Whether two rounds give an image the same features. Other tiles or weights do not."""
    old, new = first.features, second.features
    hashes = [list(map(hash_of, pool.digests)) for pool in (first, second)]
    _, before, after = np.intersect1d(hashes[0], hashes[1], return_indices=True)
    return (
        (old.pooling and old.pooling.grid) == (new.pooling and new.pooling.grid)
        and old.target.shape[1] == new.target.shape[1]
        and np.allclose(old.target[before], new.target[after], atol=1e-3)
    )


def joined(pool: Pool, outsiders: Sequence[Outsider]) -> Pool:
    """The pool with these images after its own. Each is a group by itself, and never scores."""
    if not outsiders:
        return pool
    paths, digests, _ = zip(*outsiders, strict=True)
    rows = [each.features for each in outsiders]
    features, (groups, may_score, copies) = pool.features, pool.population
    target, logits = np.vstack([features.target, *rows]), features.head_logits
    if logits is not None:
        # The head that the run started from is not at hand, so its nearest image stands in.
        nearest = np.argmax(np.stack(rows) @ features.target.T, axis=1)
        logits = np.vstack([logits, logits[nearest]])
    if (patches := features.target_patches) is not None and features.pooling:
        patches = np.vstack([patches, *(features.pooling(each.patches) for each in outsiders)])
    new = 1 + max(groups.max(), copies.max()) + np.arange(len(paths))
    return dataclasses.replace(
        pool,
        features=dataclasses.replace(
            features, target=target, head_logits=logits, target_patches=patches
        ),
        paths=[*pool.paths, *paths],
        digests=np.vstack([pool.digests, *digests]),
        population=Population(np.r_[groups, new], np.r_[may_score, new < 0], np.r_[copies, new]),
        baseline_logits=None,
        is_final=False,
    )
