"""DICOM files, as a viewer shows them (PS3.3, C.11). pydicom does the arithmetic."""

import copy
import importlib.util
import io
from typing import Any

import numpy as np

from keras_uda.data.reading import Reading
from keras_uda.data.scientific import Raster, check_size, of_pages

_IS_INSTALLED = importlib.util.find_spec("pydicom") is not None
# Where an enhanced file keeps a frame's rescaling and its window (C.7.6.16.2.9 and 10).
_OF_A_FRAME = "PixelValueTransformationSequence", "FrameVOILUTSequence"


def is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM"


def lacks_an_image(path: str) -> bool:
    """Such as a report or a plan, which lie among a study's images."""
    if not _IS_INSTALLED:
        return False
    import pydicom

    try:
        file = pydicom.dcmread(path, stop_before_pixels=True)
        kind = file.file_meta.MediaStorageSOPClassUID
    except Exception:  # It may be a damaged image, and decoding will say so.
        return False
    return "Rows" not in file and "Image" not in kind.name


def read_dicom(content: bytes, reading: Reading) -> Raster:
    if not _IS_INSTALLED:
        raise ValueError("DICOM needs another package. Run: pip install 'keras-uda[dicom]'")
    import pydicom
    from pydicom import pixels

    file = pydicom.dcmread(io.BytesIO(content))
    if "Rows" not in file:
        raise ValueError("this DICOM file holds no image")
    check_size(file.Columns, file.Rows)

    def frame(number: int) -> Raster:
        values, kind = pixels.pixel_array(file, index=number), file.PhotometricInterpretation
        if kind == "PALETTE COLOR":
            return Raster(pixels.apply_color_lut(values, file)[..., :3])
        if kind.startswith("MONOCHROME"):
            values = pixels.apply_modality_lut(values, tags := _tags_of(file, number))
            values = values if reading.has_given_levels else _in_its_window(values, tags)
        is_negative = kind == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
        return Raster(np.atleast_3d(values), is_negative=is_negative)

    return of_pages(int(file.get("NumberOfFrames") or 1), reading.pages, frame)


def _tags_of(file: Any, frame: int) -> Any:
    """The file's, with those of that frame over them."""
    import pydicom

    tags = pydicom.Dataset()
    tags.update(file)
    tags.file_meta = file.file_meta
    own = file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for group in (*file.get("SharedFunctionalGroupsSequence", ()), *own):
        for item in (item for name in _OF_A_FRAME for item in group.get(name, [])[:1]):
            tags.update(item)
    return tags


def _in_its_window(values: np.ndarray, tags: Any) -> np.ndarray:
    """In 8 bits, by the file's first lookup table or window. Without either, as they are."""
    import pydicom
    from pydicom import pixels

    view = pydicom.Dataset()
    view.file_meta = tags.file_meta
    if tables := [each for each in tags.get("VOILUTSequence", ()) if each.get("LUTData")]:
        view.VOILUTSequence = [table := copy.deepcopy(tables[0])]
        entries, first, bits = table.LUTDescriptor
        # pydicom counts a table's entries in the type of its values, where 8 bits overflow.
        table.LUTDescriptor = [entries, first, 16]
        indices = np.round(values).astype(int).clip(first, first + (entries or 2**16) - 1)
        shown = pixels.apply_voi(indices, view) * (255 / (2**bits - 1))
    elif tags.get("WindowCenter") is not None and np.ravel(tags.get("WindowWidth") or 0)[0]:
        for name in ("PhotometricInterpretation", "WindowCenter", "WindowWidth"):
            setattr(view, name, tags.get(name))
        view.VOILUTFunction = tags.get("VOILUTFunction") or "LINEAR"
        view.BitsStored, view.PixelRepresentation = 8, 0
        shown = pixels.apply_windowing(values, view)
    else:
        return values
    return np.asarray(np.round(shown.clip(0, 255)), np.uint8)
