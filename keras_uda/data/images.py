"""Image files, decoded on demand."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from keras_uda.data.domain import Shape, index_batches
from keras_uda.errors import InputError

_MODES = {1: "L", 3: "RGB"}


@dataclasses.dataclass(frozen=True, eq=False)
class ImageRows:
    """Files as uint8 pixels, resized to `size` (height, width) if it is given."""

    paths: tuple[Path, ...]
    size: tuple[int, int] | None = None
    channels: int = 3

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.channels) if self.size else self._read(self.paths[0]).shape

    def __len__(self) -> int:
        return len(self.paths)

    def read_as(self, shape: Shape | None) -> "ImageRows":
        """The same files, read at the size and with the channels that a model takes."""
        if shape is None:
            return self
        if len(shape) != 3 or shape[2] not in _MODES:
            raise InputError(
                "Image files need a backbone that takes (height, width, 1 or 3 channels). "
                f"This one takes {shape}."
            )
        height, width, channels = shape
        size = (height, width) if height and width else self.size
        return ImageRows(self.paths, size, channels or 3)

    def take(self, indices: np.ndarray) -> np.ndarray:
        shape = self.shape
        batch = np.empty((len(indices), *shape), np.uint8)
        for row, index in enumerate(indices):
            pixels = self._read(self.paths[index])
            if pixels.shape != shape:
                raise InputError(
                    f"{self.paths[index]} has shape {pixels.shape}, but {self.paths[0]} has "
                    f"{shape}. Give the backbone's input a height and a width, "
                    "and the images will be resized to it."
                )
            batch[row] = pixels
        return batch

    def check(self) -> None:
        """Decode every file, so that a broken one stops a run at its start and not hours in."""
        for indices in index_batches(len(self), 16):
            self.take(indices)

    def fingerprint(self, indices: np.ndarray) -> str:
        digest = hashlib.sha256(f"{self.size} {self.channels}".encode())
        for index in indices:
            digest.update(hashlib.sha256(self.paths[index].read_bytes()).digest())
        return digest.hexdigest()

    def _read(self, path: Path) -> np.ndarray:
        try:
            with Image.open(path) as file:
                image = _as_displayed(file).convert(_MODES[self.channels])
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(
                f"Cannot read the image {path}: {error}. Repair the file or remove it."
            ) from error
        if self.size:
            image = image.resize(self.size[::-1], Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image))


def _as_displayed(image: Image.Image) -> Image.Image:
    """Upright, in 8 bits, and over white: `convert` alone clips 16 bits and drops alpha."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
