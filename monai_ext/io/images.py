"""Colonoscopy frames and their masks, upright as a viewer shows them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from imagecodecs import PNG, png_encode
from PIL import Image, ImageOps

from monai_ext.errors import InputError, reading
from monai_ext.files import atomic

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif")
MAX_PIXELS = 50_000_000
_ORIENTATION = 0x0112


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image(path: Path) -> np.ndarray:
    """(rows, columns, 3) uint8 RGB. Alpha is dropped; grey is repeated; deeper samples are scaled to 8 bits."""
    pixels = eight_bit(decode_image(path)[0])
    return np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2))


def write_image(path: Path, pixels: np.ndarray) -> None:
    """As PNG; a bool array as 0 and 255. Pillow takes twice as long, since it tries every filter on every row."""
    pixels = np.ascontiguousarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    with atomic(path) as partial:
        partial.write_bytes(png_encode(pixels, level=1, filter=PNG.FILTER.SUB, strategy=PNG.STRATEGY.RLE))


def decode_image(path: Path) -> tuple[np.ndarray, int]:
    """Upright (rows, columns, samples) in the stored type, and the EXIF orientation that was applied."""
    with reading(path, "an image"):
        plain_tiff = _decode_tiff(path) if path.suffix.lower() in (".tif", ".tiff") else None
        pixels, orientation = plain_tiff or _decode_pillow(path)
    return np.atleast_3d(pixels), orientation


def _decode_pillow(path: Path) -> tuple[np.ndarray, int]:
    with Image.open(path) as file:
        check_size(path, *file.size)
        orientation = file.getexif().get(_ORIENTATION, 1)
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
