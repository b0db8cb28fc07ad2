"""Pool an image's patches so that a small defect is not averaged away. docs/method.md explains it.

Two codebooks are fitted to a target, without its labels: one of its usual patches, and one of its
odd ones. A patch's *oddness* is its cosine distance to the nearest usual one (after Damm,
Laszkiewicz, Lederer and Fischer, 2025), and an image is described by its best match for each
codeword (max pooling; Boureau, Bach, LeCun and Ponce, 2010).

Patches are `(images, patches, width)`, in the order of `PatchGrid`. `xp` is NumPy, or the
`ops` of Keras.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from keras_uda.adapters.neighbours import unit

Tensor: TypeAlias = Any

USUAL_WORDS, ODD_WORDS = 1024, 256
# The parts of the pooled features: the oddness, the matches of both codebooks, and the centre.
PARTS = slice(0, 1), slice(1, 257), slice(257, 1281), slice(1281, None)
# Of a patch. With more, the store would take over four times the room of the features alone.
_WIDTH = 168
# This share of a target's patches counts as odd.
_ODD_SHARE = 0.05
_SAMPLED_PATCHES, _WITNESSES, _ROUNDS = 16_000, 16, 4
# A codeword is a mean over so many images, so that a model holds no patch of a single one.
_MIN_IMAGES_A_WORD = 3
# A small target gets fewer odd words, since hardly any would otherwise span that many images.
_ODD_PATCHES_A_WORD = 16
_PATCHES_AT_ONCE = 4096


class PatchGrid(NamedTuple):
    """An image's patches: the whole view's, and then those of all its tiles, each row by row.

    Attributes:
        side: of the whole view and of one tile, in patches.
        width: of a patch's features.
        rows, columns: of tiles, if there are any.
    """

    side: int
    width: int
    rows: int = 0
    columns: int = 0

    @property
    def views(self) -> int:
        return 1 + self.rows * self.columns

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.side**2 * self.views

    @property
    def centre(self) -> np.ndarray:
        """`(count,)`: the weights that average the middle 3/7 of the whole view, on each axis."""
        is_central = np.abs(np.arange(self.side) - (self.side - 1) / 2) <= max(
            self.side * 3 / 14, 0.5
        )
        weights = np.outer(is_central, is_central).ravel() / is_central.sum() ** 2
        return np.pad(weights, (0, self.count - len(weights))).astype(np.float32)

    def as_map(self, values: Tensor, xp: Any = np) -> Tensor:
        """From `(images, count)` to `(images, height, width)`: the sum of both views."""
        side, _, rows, columns = self
        whole = xp.reshape(values[:, : side**2], (-1, side, 1, side, 1))
        if not rows:
            return xp.reshape(whole, (-1, side, side))
        tiled = xp.reshape(values[:, side**2 :], (-1, side, rows, side, columns))
        return xp.reshape(whole + tiled, (-1, side * rows, side * columns))


class PatchRows(Protocol):
    """The patches of some images, which may lie on the disk."""

    @property
    def grid(self) -> PatchGrid: ...

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> np.ndarray: ...


class PatchPooling(NamedTuple):
    """
    Attributes:
        usual, odd: the codebooks, `(width, words)`. A word that is not used is zero.
        sharpness: of the soft maximum that takes an image's oddness from its patches'.
        mean, scale: they centre the pooled features on the target, and give each part variance 1.
    """

    grid: PatchGrid
    usual: Tensor
    odd: Tensor
    sharpness: Tensor
    mean: Tensor
    scale: Tensor

    def __call__(self, patches: Tensor, xp: Any = np) -> Tensor:
        patches = _unit(patches, xp)
        usual, odd = xp.matmul(patches, self.usual), xp.matmul(patches, self.odd)
        oddness = self._soft_maximum(1 - xp.max(usual, axis=2), xp)[0]
        centre = xp.sum(patches * xp.array(self.grid.centre[:, None]), axis=1)
        parts = [oddness, xp.max(odd, axis=1), xp.max(usual, axis=1), centre]
        return (xp.concatenate(parts, axis=1) - self.mean) * self.scale

    def of_rows(self, rows: PatchRows) -> np.ndarray:
        return np.concatenate([self(batch) for batch in _batches(rows)])

    def oddness(self, patches: np.ndarray) -> np.ndarray:
        """`(images, patches)`."""
        return np.asarray(1 - np.max(_unit(patches, np) @ self.usual, axis=2))

    def evidence(self, patches: Tensor, weights: Tensor, xp: Any = np) -> Tensor:
        """`(images, patches)`: what each patch adds to the pooled features times `weights`, which
        are each image's own.

        A patch counts for a codeword as far as it matches better than a typical image's best does.
        """
        patches, weights = _unit(patches, xp), weights * self.scale
        usual, odd = xp.matmul(patches, self.usual), xp.matmul(patches, self.odd)
        oddness, shares = self._soft_maximum(1 - xp.max(usual, axis=2), xp)
        found = shares * xp.maximum(oddness - self.mean[PARTS[0]], 0.0) * weights[:, PARTS[0]]
        for matches, part in ((odd, PARTS[1]), (usual, PARTS[2])):
            excess = xp.maximum(matches - self.mean[part], 0.0)
            found = found + xp.sum(excess * weights[:, None, part], axis=2)
        central = (patches - self.mean[PARTS[3]]) * weights[:, None, PARTS[3]]
        return found + xp.sum(central, axis=2) * xp.array(self.grid.centre)

    def _soft_maximum(self, values: Tensor, xp: Any) -> tuple[Tensor, Tensor]:
        """Log-mean-exp over the patches, and each one's share in it."""
        largest = xp.max(values, axis=1, keepdims=True)
        powers = xp.exp((values - largest) * self.sharpness)
        found = largest + xp.log(xp.mean(powers, axis=1, keepdims=True)) / self.sharpness
        return found, powers / xp.sum(powers, axis=1, keepdims=True)


@functools.cache
def projection(width: int) -> np.ndarray:
    """`(width, fewer)`: takes layer-normed tokens to patches that fill the range of 8 bits.

    It is a cosine transform of randomly flipped signs, which keeps distances nearly as they are
    (Ailon and Chazelle, 2006). Stored models depend on it, so it must never change.
    """
    signs = np.random.RandomState(0).choice([-1, 1], width)
    waves = np.linspace(0, width - 1, min(width // 4 * 4, _WIDTH)).astype(int)
    basis = np.cos(np.pi * np.outer(np.arange(width) + 0.5, waves) / width) * np.sqrt(2 / width)
    return np.asarray(signs[:, None] * basis * 127 / 5, np.float32)


def evidence_map(
    pooling: PatchPooling, kernel: Tensor, patches: Tensor, one_hot: Tensor, xp: Any = np
) -> Tensor:
    """What speaks for each image's class, against the others, under a head's `patch_kernel`."""
    contrast = one_hot - xp.mean(one_hot, axis=1, keepdims=True)
    evidence = pooling.evidence(patches, xp.matmul(contrast, xp.transpose(kernel)), xp)
    return pooling.grid.as_map(xp.maximum(evidence, 0.0), xp)


def fit_pooling(rows: PatchRows, rng: np.random.Generator) -> tuple[PatchPooling, np.ndarray]:
    """The pooling for a target, and that target's pooled features."""
    pooling = PatchPooling(rows.grid, _usual_words(rows, rng), None, None, 0, 1)
    oddness = np.concatenate(list(map(pooling.oddness, _batches(rows))))
    # In a large target, a few per cent of the patches would drown those of a rare defect.
    count = min(max(round(_ODD_SHARE * oddness.size), 1), _SAMPLED_PATCHES)
    oddest = rng.permutation(np.argsort(-oddness, axis=None, kind="stable")[:count])
    images, places = np.unravel_index(oddest, oddness.shape)
    words = min(math.ceil(count / _ODD_PATCHES_A_WORD), ODD_WORDS)
    odd = _codebook(_gather(rows, images, places), images, words)
    odd = np.pad(odd, [(0, 0), (0, ODD_WORDS - words)])
    sharpness = np.array([1 / max(oddness.std(), 1e-3)], np.float32)
    pooling = pooling._replace(odd=odd, sharpness=sharpness)
    pooled = pooling.of_rows(rows)
    mean, scale = pooled.mean(axis=0), np.empty(pooled.shape[1], np.float32)
    for part in PARTS:
        scale[part] = 1 / np.sqrt(max(pooled[:, part].var(axis=0).sum(), 1e-6))
    return pooling._replace(mean=mean, scale=scale), (pooled - mean) * scale


def _usual_words(rows: PatchRows, rng: np.random.Generator) -> np.ndarray:
    """The target has defects too, and they would look usual beside each other. So the patches that
    other images match least are left out first (after Jiang et al., 2022).
    """
    count, size = len(rows), len(rows) * rows.grid.count
    images, places = np.divmod(
        rng.choice(size, min(size, _SAMPLED_PATCHES), False), rows.grid.count
    )
    sample = _gather(rows, images, places)
    witnesses = _unit(rows.take(rng.permutation(count)[:_WITNESSES]), np)
    matches = sum((sample @ rng.permutation(each)[:256].T).max(axis=1) for each in witnesses)
    is_kept = matches >= np.quantile(matches, _ODD_SHARE)
    return _codebook(sample[is_kept], images[is_kept], USUAL_WORDS)


def _codebook(patches: np.ndarray, images: np.ndarray, count: int) -> np.ndarray:
    """`(width, count)`: the centres of spherical k-means, which starts from the first patches."""
    centres = np.pad(patches[:count], [(0, max(count - len(patches), 0)), (0, 0)])
    for _ in range(_ROUNDS):
        members, centres = np.argmax(patches @ centres.T, axis=1), np.zeros_like(centres)
        np.add.at(centres, members, patches)
        centres = unit(centres)
    pairs = np.unique(np.column_stack([members, images]), axis=0)
    return np.asarray(centres.T * (np.bincount(pairs[:, 0], None, count) >= _MIN_IMAGES_A_WORD))


def _gather(rows: PatchRows, images: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Single patches, with only one image in memory at a time."""
    found = np.empty((len(images), rows.grid.width), np.float32)
    for image in np.unique(images):
        found[images == image] = rows.take(np.array([image]))[0, places[images == image]]
    return unit(found)


def _batches(rows: PatchRows) -> Iterator[np.ndarray]:
    size = max(_PATCHES_AT_ONCE // rows.grid.count, 1)
    for start in range(0, len(rows), size):
        yield rows.take(np.arange(start, min(start + size, len(rows))))


def _unit(patches: Tensor, xp: Any) -> Tensor:
    patches = np.asarray(patches, np.float32) if xp is np else patches
    return patches / xp.sqrt(xp.sum(patches * patches, axis=2, keepdims=True) + 1e-12)
