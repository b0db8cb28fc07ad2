"""Which rows are learnt from. Every draw is a pure function of the seed, and of any step."""

import dataclasses
import functools
import zlib

import numpy as np

from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.data.images import content_digests

ROWS_PER_PAIRED_CLASS = 4
# With fewer classes in a batch, batch norm makes a row's features depend on which they are.
_MIN_PAIRED_CLASSES = 8
# With more, a class's share nears COND's ridge, and COND starts to penalise telling classes apart.
MAX_PAIRED_CLASSES = 16
# A pseudo-labelled row is drawn at most so many times as often as in a plain shuffle.
MAX_OVERSAMPLING = 2.0
# An adapter's time is cubic in the target images that it is given.
MAX_UNLABELLED_ROWS, MAX_LABELLED_ROWS = 3000, 5000
MAX_SOURCE_ROWS, MIN_SOURCE_ROWS_A_CLASS = 20_000, 32


@dataclasses.dataclass(frozen=True, eq=False)
class Draw:
    """Rows of one domain, with their labels or pseudo-labels (-1 for none).

    Where `stand_ins` is true, the row is the source's, for a class that is rare in the target.
    """

    domain: str
    indices: np.ndarray
    labels: np.ndarray
    stand_ins: np.ndarray | None = None


def generator(seed: int, purpose: str, number: int) -> np.random.Generator:
    """Random numbers that depend on nothing but the arguments."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


def content_order(digests: np.ndarray, seed: int) -> np.ndarray:
    """A random order of images by their `content_digests`, and not by their names or places."""
    words = digests.view("<u8")
    factors = generator(seed, "order", 0).integers(2**63, size=words.shape[1], dtype=np.uint64)
    return np.argsort(words @ (factors | np.uint64(1)), kind="stable")


def first_of_each_class(order: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Those of the rows `order` that are among the first `count` of their class.

    >>> first_of_each_class(np.array([4, 3, 2, 1, 0]), np.array([0, 1, 0, 0, 0]), 2).tolist()
    [4, 3, 1]
    """
    is_kept = np.zeros(len(order), bool)
    for label in np.unique(labels[order]):
        is_kept[np.flatnonzero(labels[order] == label)[:count]] = True
    return order[is_kept]


def source_sample(source: Domain, seed: int, total: int = MAX_SOURCE_ROWS) -> np.ndarray:
    """About `total` rows in random order, shared evenly between the classes."""
    assert source.labels is not None
    each = max(total // len(np.unique(source.labels)), MIN_SOURCE_ROWS_A_CLASS)
    order = content_order(content_digests(source.rows), seed)
    return first_of_each_class(order, source.labels, each)


def target_sample(order: np.ndarray, given_labels: np.ndarray | None) -> np.ndarray:
    """The rows that an adapter is given: the first of `order`, and those with a given label."""
    is_kept = np.arange(len(order)) < MAX_UNLABELLED_ROWS
    if given_labels is not None:
        labelled = order[given_labels[order] != UNLABELLED]
        if len(labelled) > MAX_LABELLED_ROWS:
            each = MAX_LABELLED_ROWS // len(np.unique(given_labels[labelled]))
            labelled = first_of_each_class(labelled, given_labels, max(each, 1))
        is_kept |= np.isin(order, labelled)
    return order[is_kept]


class Sampler:
    """Draws `batch_size` rows at a time. A domain that is too small repeats its rows.

    With `follows_shares`, source rows stand in for a class as far as it is rare in the target.
    Each domain's batch norm then sees the same classes, and so removes the shift and not the skew.
    The few wrong pseudo-labels of an absent class are not repeated until they draw others along.
    """

    def __init__(
        self,
        source_labels: np.ndarray,
        pseudo_labels: np.ndarray,
        batch_size: int,
        seed: int,
        follows_shares: bool = False,
    ) -> None:
        self.labels = {SOURCE: source_labels, TARGET: pseudo_labels}
        self.batch_size = batch_size
        self.seed = seed
        self.members = {domain: _rows_by_class(labels) for domain, labels in self.labels.items()}
        self.uncertain_rows = np.flatnonzero(pseudo_labels == UNLABELLED)
        self.follows_shares = follows_shares

    def shuffled(self, domain: str, step: int) -> Draw:
        """The next rows in a series of shuffled passes over the domain."""
        count = len(self.labels[domain])
        passes, places = np.divmod(step * self.batch_size + np.arange(self.batch_size), count)
        indices = [
            _permutation(self.seed, domain, number, count)[places[passes == number]]
            for number in np.unique(passes).tolist()
        ]
        return self._draw(domain, np.concatenate(indices))

    def uniform(self, domain: str, step: int) -> Draw:
        """Labelled rows, every class equally often. If no row has a label, any rows."""
        classes = np.array(list(self.members[SOURCE if self.follows_shares else domain]))
        if not len(classes):
            return self.shuffled(domain, step)
        random = generator(self.seed, f"uniform {domain}", step)
        return self._of_classes(domain, _evenly(classes, self.batch_size, random), random)

    def paired(self, step: int) -> tuple[Draw, Draw]:
        """Source and target rows of the same few classes, taken evenly from the source's."""
        random = generator(self.seed, "paired", step)
        rows = max(1, min(ROWS_PER_PAIRED_CLASS, self.batch_size // _MIN_PAIRED_CLASSES))
        rows = max(rows, -(-self.batch_size // MAX_PAIRED_CLASSES))
        count = -(-self.batch_size // rows)
        classes = _evenly(np.array(list(self.members[SOURCE])), count, random)
        wanted = np.repeat(classes, rows)[: self.batch_size]
        return self._of_classes(SOURCE, wanted, random), self._of_classes(TARGET, wanted, random)

    def uncertain(self, step: int) -> Draw:
        """Target rows without a pseudo-label. Too few to fill a batch, and any rows will do."""
        if len(self.uncertain_rows) < self.batch_size:
            return self.shuffled(TARGET, step)
        random = generator(self.seed, "uncertain", step)
        return self._draw(TARGET, _evenly(self.uncertain_rows, self.batch_size, random))

    def _of_classes(self, domain: str, wanted: np.ndarray, random: np.random.Generator) -> Draw:
        """A row for each of `wanted`. For a class that the domain lacks, any row or a stand-in."""
        indices = random.integers(len(self.labels[domain]), size=len(wanted))
        members, stand_ins = self.members[domain], np.zeros(len(wanted), bool)
        if may_stand_in := self.follows_shares and domain == TARGET:
            stand_ins = random.random(len(wanted)) >= self._own_shares[wanted]
        for label in np.unique(wanted).tolist():
            for pools, among in ((members, ~stand_ins), (self.members[SOURCE], stand_ins)):
                if label in pools and (count := int(np.sum(among & (wanted == label)))):
                    indices[among & (wanted == label)] = _evenly(pools[label], count, random)
        if may_stand_in:
            return Draw(domain, indices, wanted.astype(np.int32), stand_ins)
        return self._draw(domain, indices)

    @functools.cached_property
    def _own_shares(self) -> np.ndarray:
        """For each class, how much of its place in a batch the target's own rows may fill."""
        labels, classes = self.labels[TARGET], self.members[SOURCE]
        counts = np.bincount(labels[labels >= 0], minlength=max(classes) + 1)
        return MAX_OVERSAMPLING * len(classes) * counts / max(counts.sum(), 1)

    def _draw(self, domain: str, indices: np.ndarray) -> Draw:
        return Draw(domain, indices, self.labels[domain][indices].astype(np.int32))


def _evenly(pool: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """`count` members of `pool`; none comes twice before all have come once."""
    rounds, rest = divmod(count, len(pool))
    return np.concatenate([np.tile(pool, rounds), random.choice(pool, rest, replace=False)])


def _rows_by_class(labels: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(labels, kind="stable")
    classes, starts = np.unique(labels[order], return_index=True)
    groups = dict(zip(classes.tolist(), np.split(order, starts[1:]), strict=True))
    groups.pop(UNLABELLED, None)
    return groups


@functools.lru_cache(maxsize=8)
def _permutation(seed: int, domain: str, number: int, count: int) -> np.ndarray:
    return generator(seed, f"shuffled {domain}", number).permutation(count)
