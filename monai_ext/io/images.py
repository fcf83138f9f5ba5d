"""Colonoscopy frames and their masks, upright as a viewer shows them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from imagecodecs import PNG, png_decode, png_encode
from PIL import Image, ImageOps, ImageSequence
from pydicom import Dataset

from monai_ext.errors import InputError, reading
from monai_ext.files import atomic
from monai_ext.io.dicom_header import is_dicom, read_header
from monai_ext.io.dicom_pixels import read_dataset, shown_frames

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif")
MAX_PIXELS = 50_000_000
_ORIENTATION = 0x0112
#: Pillow also counts the further pictures in a camera's JPEG as frames, and those are only previews.
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP")
#: How long browsers show a frame that gives no duration.
_USUAL_FRAME_MS = 100


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_animation(path: Path) -> bool:
    """Whether it is a GIF, PNG or WebP of several frames. A damaged one is left for its reader to refuse."""
    if path.suffix[1:].upper() not in _ANIMATED_FORMATS or not path.is_file():
        return False
    try:
        with reading(path, "an image"), Image.open(path) as file:
            return _is_animated(file)
    except InputError:
        return False


def read_image(path: Path) -> np.ndarray:
    """(rows, columns, 3) uint8 RGB, from a picture or an endoscopic still saved as DICOM.

    Alpha is dropped, grey is repeated, and deeper samples are scaled to 8 bits.
    """
    pixels = decode_image(path)[0]
    pixels = eight_bit(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1])
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2))


def animation_frames(path: Path) -> Iterator[tuple[float, np.ndarray]]:
    """Each frame's time in seconds and its RGB pixels."""
    with Image.open(path) as file:
        elapsed_ms = 0
        for frame in ImageSequence.Iterator(file):
            check_size(path, *frame.size)
            yield elapsed_ms / 1000, np.array(frame.convert("RGB"))
            elapsed_ms += frame.info.get("duration") or _USUAL_FRAME_MS


def check_dicom_picture(path: Path) -> Dataset:
    """Refuse a DICOM file that is cut short, too large or a scanner's slice. Returns its header."""
    header, whole = read_header(path)
    if header is None or not whole:
        raise EOFError("the pixel data ends early")
    if header.get("Modality") in ("CT", "MR", "PT", "NM", "SEG", "RTDOSE"):
        raise InputError(f"{path}: is {header.Modality}, not endoscopy; give a colonoscopy frame or video")
    check_size(path, header.Columns, header.Rows)
    return header


def write_image(path: Path, pixels: np.ndarray) -> None:
    """As PNG; a bool array as 0 and 255. Pillow takes twice as long, since it tries every filter on every row."""
    pixels = np.ascontiguousarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    with atomic(path) as partial:
        partial.write_bytes(png_encode(pixels, level=1, filter=PNG.FILTER.SUB, strategy=PNG.STRATEGY.RLE))


def decode_image(path: Path) -> tuple[np.ndarray, int]:
    """Upright (rows, columns, samples) in the stored type, and the EXIF orientation that was applied."""
    with reading(path, "an image"):
        if not is_image(path) and is_dicom(path):
            return _decode_dicom(path), 1
        plain_tiff = _decode_tiff(path) if path.suffix.lower() in (".tif", ".tiff") else None
        pixels, orientation = plain_tiff or _decode_pillow(path)
    return np.atleast_3d(pixels), orientation


def _is_animated(file: Image.Image) -> bool:
    return file.format in _ANIMATED_FORMATS and getattr(file, "is_animated", False)


def _several_frames(path: Path) -> InputError:
    return InputError(f"{path}: holds several frames; segment it as a video, or save each frame as its own file")


def _decode_dicom(path: Path) -> np.ndarray:
    if int(check_dicom_picture(path).get("NumberOfFrames") or 1) > 1:
        raise _several_frames(path)
    return next(shown_frames(path, read_dataset(path)))


def _decode_pillow(path: Path) -> tuple[np.ndarray, int]:
    with Image.open(path) as file:
        check_size(path, *file.size)
        if _is_animated(file):
            raise _several_frames(path)
        # Of colour in 16 bits Pillow keeps the upper byte, which is all but empty where the values have 10.
        deep = file.format == "PNG" and file.mode in ("RGB", "RGBA") and ";16" in str(file.tile[0].args)
        orientation = file.getexif().get(_ORIENTATION, 1)
        if deep:
            return upright(png_decode(path.read_bytes()), orientation), orientation
        image: Image.Image = ImageOps.exif_transpose(file) if orientation != 1 else file
        if image.mode not in ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F"):
            image = image.convert("RGBA")
        return np.array(image), orientation


def _decode_tiff(path: Path) -> tuple[np.ndarray, int] | None:
    """Grey and RGB TIFFs; Pillow refuses CVC-ClinicDB's, which hold RGB under a grey tag. None for other colours."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        check_size(path, page.imagewidth, page.imagelength)
        if set(file.series[0].axes) - set("YXS"):
            raise InputError(f"{path}: holds a stack of images; save each frame as its own file")
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            return None
        pixels, orientation = page.asarray(), int(page.tags.valueof(_ORIENTATION, 1))
    return upright(pixels.transpose(1, 2, 0) if page.axes == "SYX" else pixels, orientation), orientation


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def eight_bit(pixels: np.ndarray) -> np.ndarray:
    """Scale by the smallest usual range that holds the values: 16-bit files often carry 8, 10 or 12 bits."""
    if pixels.dtype == np.uint8:
        return pixels
    pixels = np.nan_to_num(pixels.astype(np.float32))
    peak = pixels[..., :3].max() if pixels.ndim == 3 and pixels.shape[2] == 4 else pixels.max()
    top = next((top for top in (1, 255, 1023, 4095) if peak <= top), 65535)
    return (pixels * (255 / top)).round().clip(0, 255).astype(np.uint8)


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{path}: {width} x {height} is past the limit of {MAX_PIXELS // 10**6} megapixels; shrink it")
