"""The two kinds of extractor: a frozen preset, and a Keras model. Loads Keras only when it must."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_uda.adapters import Features
from keras_uda.adapters.patches import PatchGrid
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.extractor import (
    Encoded,
    Extractor,
    FeatureSource,
    keys_of,
    origin_of,
    unpacked,
)
from keras_uda.common.console import Console, counted
from keras_uda.common.framework import backend_name
from keras_uda.common.store import Store
from keras_uda.data.domain import Rows
from keras_uda.data.inputs import Expected
from keras_uda.data.reading import Reading
from keras_uda.errors import InputError
from keras_uda.network.int8_pass import Int8Pass
from keras_uda.settings.migrations import without_class_shares

_REPOOLING_RIDGE = 0.1


class NetworkExtractor(Extractor):
    """The backbone of one of our Keras models, as it is now."""

    def __init__(self, network: Any) -> None:
        self.network, self.expected, predictor = network, network.expected, network.predictor
        self.text_towers, self.image_size = predictor.text_towers, predictor.image_size
        self.is_frozen, self.has_learnt = network.is_frozen, network.has_learnt
        self.grid = predictor.grid

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[Encoded]:
        yield from self.network.predictor.features.parts(rows, console, role, digests)

    @property
    def fingerprint(self) -> bytes:
        return bytes(self.network.predictor.features.name())

    def for_repeated_calls(self) -> FeatureSource:
        return self.network.predictor.features.for_repeated_calls()

    def in_float32(self) -> FeatureSource | None:
        predictor = self.network.predictor
        return None if predictor.precision == "float32" else predictor.features_in("float32")

    def logits(self, features: Rows) -> np.ndarray:
        if self.network.overrides_call:
            return np.log(self.network.predictor.probabilities(origin_of(features)).clip(1e-30))
        return np.asarray(self.network.predictor.logits(features))

    def inherited_logits(self, features: Rows) -> np.ndarray:
        logits = self.network.predictor.logits(features)
        return without_class_shares(logits, self.network.learnt.target_shares)

    def refit_patch_head(
        self, target: Rows, features: Features, sameness: float
    ) -> np.ndarray | None:
        from sklearn.linear_model import Ridge

        if not (head := self.network.predictor.patch_head_in_use):
            return None
        ridge = Ridge(_REPOOLING_RIDGE).fit(features.target_patches, head.of_rows(target))
        head.take(features.pooling, ridge.coef_.T)
        # The mean tells of the classes' shares. But under a shift, every patch is odd to the former
        # codebook.
        bias = self.network.classifier.bias
        bias.assign(np.float32(bias.numpy() + sameness * ridge.intercept_))
        return np.asarray(ridge.coef_.T, np.float32)


def classifier_of(network: Any) -> Classifier:
    """One of our Keras models as a `Classifier`, which answers with that model's own head."""
    return Classifier(
        network.num_classes,
        network.class_names,
        network.settings,
        NetworkExtractor(network),
        calibration=network.calibration,
        learnt=network.learnt,
        statistics=network.remembered.source,
    )


class PresetInfo(NamedTuple):
    """What the store remembers of a preset, so that a run need not load it.

    Attributes:
        digest: of its weights and wiring.
        fingerprint: of those, the decoder, the device and the precision. It names the features.
    """

    digest: str
    fingerprint: str
    precision: str
    image_size: int
    read_shape: Sequence[int]
    resampling: str
    width: int
    text_tower: str | None
    grid: Sequence[int] | None


class PresetExtractor(Extractor):
    """A frozen preset, whose weights are loaded only for an image that the store lacks, and in 8
    bits not even then.

    Args:
        load: gives the `PresetBackbone`.
        key: from `key_for`; `None` if the weights may change under their name.
        precision: the one that is asked for.
    """

    def __init__(self, load: Callable[[], Any], key: bytes | None, precision: str) -> None:
        self.load, self.key, self.precision, self._has_served = load, key, precision, False
        self._preset: Any = None
        self._pass: Any = None
        if stored := key and Store().recall(key):
            self.info = PresetInfo(*stored)
        else:
            self.backbone()
        info, reading = self.info, Reading(resampling=self.info.resampling)
        self.image_size, self.text_towers = info.image_size, [(info.width, info.text_tower)]
        shapes = (None, None, 3), (*info.read_shape, 3)
        self.grid = PatchGrid(*info.grid) if info.grid else None
        self.expected = Expected(0, None, *shapes, reading=reading, takes_pixels=True)
        if self.grid and info.precision == "int8" and not self._pass:
            digest = bytes.fromhex(info.digest)
            self._pass = Int8Pass(digest, self.grid, info.image_size, self.backbone)

    @property
    def fingerprint(self) -> bytes:
        return bytes.fromhex(self.info.fingerprint)

    def in_float32(self) -> FeatureSource | None:
        if self.info.precision == "float32":
            return None
        return PresetExtractor(self.backbone, self.key and self.key + b"float32", "float32")

    def backbone(self) -> Any:
        """The preset, loaded once, and checked against the features that were served without it."""
        if self._preset is None:
            self._preset = preset = self.load()
            from keras_uda.backbones.identity import digest_of
            from keras_uda.network.auto_settings import frozen_precision
            from keras_uda.network.passes import pass_precision, preset_pass

            precision = pass_precision(frozen_precision(self.precision, preset))
            digest = digest_of(preset)
            has_changed = self._has_served and digest.hex() != self.info.digest
            self._pass = preset_pass(preset, preset, precision, digest)
            self.info = PresetInfo(
                digest.hex(),
                self._pass.name().hex(),
                precision,
                preset.image_size,
                preset.read_shape,
                preset.filter,
                preset.compute_output_shape((1,))[1],
                preset.text_tower,
                self._pass.grid,
            )
            if self.key:
                Store().remember(self.key, self.info)
            if has_changed:
                raise InputError(
                    "The backbone's weights are not those that the stored features came from. "
                    "Run the same command again, which computes them anew."
                )
        return self._preset

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[Encoded]:
        store, name, pieces = Store(), self.fingerprint, self.pieces(rows)
        if not self._pass and not all(all(store.claim(keys_of(name, digests[p]))) for p in pieces):
            self.backbone()
        if self._pass:
            self._has_served = True
            yield from self._pass.parts(rows, console, role, digests)
            return
        console.say(f"Features of the {role}: {counted(len(rows), 'image')} from the store")
        for piece in pieces:
            found = store.get(keys_of(name, digests[piece]))
            if any(vector is None for vector in found):  # Damaged, or dropped since.
                self.backbone()
                yield from self._pass.parts(rows.subset(piece), console, role, digests[piece])
            else:
                self._has_served = True
                yield unpacked(np.array(found, np.float32), self.grid)


def key_for(*description: object) -> bytes:
    """The store's key for a `PresetInfo` or a head. Any change to this package changes it."""
    return hashlib.sha256(f"{_code_version()} {backend_name()} {description!a}".encode()).digest()


@functools.cache
def _code_version() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    libraries = [metadata.version(name) for name in ("keras", "keras-hub")]
    return f"{libraries} {code}"
