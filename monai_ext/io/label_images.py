"""Labels of frames, from picture files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from monai_ext.errors import InputError, reading
from monai_ext.io.images import check_size, decode_image, eight_bit, upright
from monai_ext.io.label_choice import lesion_of
from monai_ext.io.label_classes import Label, LabelClass
from monai_ext.io.label_colours import LEAST_CONTRAST, even_areas, find_painting

_PALETTE_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff")


def read_picture_label(path: Path, prediction: bool = False) -> Label:
    """The classes of a mask, upright as a viewer shows it. A `prediction` may be a faint probability map."""
    lossy = path.suffix.lower() in (".jpg", ".jpeg") or _is_lossy_webp(path)
    pixels, indices = _read_palette(path) or (decode_image(path)[0], {})
    fractional = pixels.dtype.kind == "f" and not np.array_equal(pixels, pixels.round())
    pixels = _flattened(pixels, fractional)
    if lossy and 0 < pixels.max() < LEAST_CONTRAST and not prediction:
        raise InputError(
            f"{path}: JPEG cannot keep a mask of values up to {pixels.max()}; save it as PNG from its source"
        )
    painting = find_painting(pixels, lossy)
    marks = painting.marks
    border = np.concatenate([marks[0], marks[-1], marks[:, 0], marks[:, -1]])
    has_black = any(not any(shade) for shade in painting.shades)
    classes = []
    for mark, shade in enumerate(painting.shades):
        colour = (shade * 3)[:3]
        background = not any(shade) if has_black else indices.get(colour) == 0 and len(painting.shades) > 1
        classes.append(
            LabelClass(
                value=indices.get(colour, shade[0] if len(set(shade)) == 1 else None),
                colour=(colour[0], colour[1], colour[2]) if indices or len(set(shade)) > 1 else None,
                rough=painting.rough and any(shade),
                background=background,
                backdrop=len(painting.shades) > 1 and bool(np.mean(border == mark) >= 0.9),
            )
        )
    levels = eight_bit(pixels[..., 0]) if prediction and pixels.shape[2] == 1 else None
    places = tuple((0, mark) for mark in range(len(classes)))
    return Label(tuple(classes), (marks,), places, levels=levels, soft=painting.fading or fractional)


def read_mask(path: Path) -> np.ndarray:
    """(rows, columns) bool, of a picture that marks one class at most."""
    label = read_picture_label(path)
    return label.mask(lesion_of(label, path))


def read_mask_for(path: Path, image_path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The mask of an image whose upright size is `shape`. One that fits only the unrotated pixels is turned."""
    mask = read_mask(path)
    return mask if mask.shape == shape else fit_mask(mask, path, shape, decode_image(image_path)[1], lambda: False)


def fit_mask(
    mask: np.ndarray, source: object, shape: tuple[int, ...], orientation: int, turns: Callable[[], bool | None]
) -> np.ndarray:
    """`mask` on an image whose upright size is `shape` once its EXIF `orientation` is applied.

    Args:
        turns: says whether the mask was drawn on the pixels as they are stored, or None if nobody knows. It is asked
            only if the mask fits both ways and differs, as under a half turn.
    """
    turned = upright(mask, orientation)
    if shape not in (mask.shape, turned.shape):
        raise InputError(
            f"{source}: is {mask.shape[1]} x {mask.shape[0]} but its image is {shape[1]} x {shape[0]}; "
            "save the mask at the image's size"
        )
    if mask.shape != turned.shape or orientation == 1 or np.array_equal(mask, turned):
        return mask if mask.shape == shape else turned
    if (answer := turns()) is None:
        raise InputError(
            f"{source}: its image is to be turned or mirrored (EXIF orientation {orientation}), and the mask fits "
            "either way; save the image as the mask shows it, without that tag"
        )
    return turned if answer else mask


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """A picture's stored rows and columns and its EXIF orientation, mostly without decoding it; zeros if unreadable."""
    try:
        if not path.is_file():
            return (0, 0), 1
        if path.suffix.lower() in (".tif", ".tiff"):
            pixels, orientation = decode_image(path)
            return (pixels.shape[1], pixels.shape[0]) if orientation > 4 else pixels.shape[:2], orientation
        with Image.open(path) as file:
            # Pillow would decode a PNG to look for EXIF after its pixels, where the standard does not allow it.
            has_exif = file.format != "PNG" or any("exif" in str(key).lower() or key == "xmp" for key in file.info)
            return file.size[::-1], file.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
    except (InputError, OSError, Image.DecompressionBombError):
        return (0, 0), 1


def _is_lossy_webp(path: Path) -> bool:
    if path.suffix.lower() != ".webp":
        return False
    with reading(path, "an image"), path.open("rb") as file:
        return b"VP8L" not in file.read(1024)


def _read_palette(path: Path) -> tuple[np.ndarray, dict[tuple[int, ...], int]] | None:
    """A palette picture's RGBA pixels and the index of each colour; the indices if it shows two of them alike."""
    if path.suffix.lower() not in _PALETTE_SUFFIXES:
        return None
    try:
        file = Image.open(path)
    except (OSError, Image.DecompressionBombError):  # The general decoder reads more, and says what is wrong.
        return None
    with reading(path, "an image"), file:
        if file.mode != "P":
            return None
        check_size(path, *file.size)
        image = ImageOps.exif_transpose(file)
        stored, shown = np.asarray(image), np.asarray(image.convert("RGBA"))
    used, first = np.unique(stored, return_index=True)
    colours = shown.reshape(-1, 4)[first].tolist()
    if len(set(map(tuple, colours))) < len(used) <= 8:
        return stored[..., None], {}
    return shown, {tuple(colour[:3]): int(index) for index, colour in zip(used, colours, strict=True) if colour[3]}


def _flattened(pixels: np.ndarray, fractional: bool) -> np.ndarray:
    """Whole numbers without alpha, in one channel if the picture is grey."""
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * np.uint8(255)
    deep = pixels.dtype != np.uint8
    if fractional or (deep and pixels.max() > 255 and (pixels.shape[2] > 1 or len(np.unique(pixels)) > 8)):
        pixels = eight_bit(pixels)
    elif deep:
        pixels = pixels.astype(np.uint8 if pixels.min() >= 0 and pixels.max() <= 255 else np.int64)
    if pixels.shape[2] in (2, 4):
        pixels = _painted(pixels[..., :-1], pixels[..., -1])
    grey = pixels.shape[2] == 3 and all(np.array_equal(pixels[..., 0], pixels[..., other]) for other in (1, 2))
    return np.ascontiguousarray(pixels[..., :1]) if grey else pixels


def _painted(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Black where a layer is transparent. Paint that is all black is made white, since it would vanish."""
    if alpha.min() == alpha.max():
        return colour if alpha.max() else np.zeros_like(colour)
    even = np.flatnonzero(np.bincount(even_areas(alpha)))
    strokes = even[even >= int(alpha.min()) + LEAST_CONTRAST]
    weakest = strokes.min() if 0 < len(strokes) < 8 else alpha.max()
    painted = (alpha > (int(alpha.min()) + int(weakest)) / 2)[..., None]
    shown = colour * painted
    return shown if shown.any() else painted * np.uint8(255)
