"""DICOM files, as a viewer shows them (PS3.3, C.11). pydicom decodes, rescales and windows."""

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
    """Whether it is a DICOM report or plan, such as lie among a study's images."""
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
            tags = _tags_of(file, number)
            # An index into a table may not fit the pixels' own type.
            values = values.astype(np.int32) if tags.get("ModalityLUTSequence") else values
            values = pixels.apply_modality_lut(values, tags)
            if values.dtype == np.uint8 or not reading.has_given_levels:
                values = _in_its_window(values, tags)
        is_negative = kind == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
        return Raster(np.atleast_3d(values), is_negative=is_negative)

    return of_pages(int(file.get("NumberOfFrames") or 1), reading.pages, frame)


def _tags_of(file: Any, frame: int) -> Any:
    """The file's tags, updated by those of one frame."""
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

    if tables := [each for each in tags.get("VOILUTSequence", ()) if each.get("LUTData")]:
        shown = _looked_up(values, tables[0], tags)
    elif tags.get("WindowCenter") is not None and np.ravel(tags.get("WindowWidth") or 0)[0]:
        view = pydicom.Dataset()
        for name in ("PhotometricInterpretation", "WindowCenter", "WindowWidth"):
            setattr(view, name, tags.get(name))
        view.VOILUTFunction = tags.get("VOILUTFunction") or "LINEAR"
        view.BitsStored, view.PixelRepresentation = 8, 0
        shown = pixels.apply_windowing(values, view)
    else:
        return values
    return np.asarray(np.round(shown.clip(0, 255)), np.uint8)


def _looked_up(values: np.ndarray, table: Any, tags: Any) -> np.ndarray:
    """In 0..255. pydicom's `apply_voi` overflows on tables of 8 bits, and fails on packed ones."""
    (count, first, _), entries = table.LUTDescriptor, table.LUTData
    if isinstance(entries, bytes):
        order = "<" if tags.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(
            entries, "u1" if len(entries) < 2 * (count or 2**16) else f"{order}u2"
        )
    # A file with implicit types gives a negative first value as an unsigned one.
    first -= 2**16 * (first >= 2**15 and (tags.get("RescaleIntercept") or 0) < 0)
    # Makers declare other depths than their tables have.
    white = 2 ** max(int(np.max(entries)).bit_length(), 8) - 1
    return np.take(entries, np.round(values).astype(int) - first, mode="clip") * (255 / white)
