"""Masks of frames, from picture files."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from monai_ext.errors import InputError, reading
from monai_ext.io.images import check_size, decode_image, eight_bit, upright


def read_grey(path: Path) -> np.ndarray:
    """(rows, columns) uint8: a soft prediction as it was saved, or 0 and 255 if it holds only a mask."""
    pixels = _stored_pixels(path)
    if pixels.shape[2] in (2, 4):
        colour, alpha = pixels[..., :-1], pixels[..., -1:]
        if alpha.min() < alpha.max():  # A layer painted over a transparent background.
            painted = alpha > alpha.max() / 2
            shown = colour.max(axis=2, keepdims=True) * painted
            pixels = shown if 0 < np.count_nonzero(shown) < painted.sum() and shown.max() > 128 else painted
        else:
            pixels = colour if alpha.max() > 0 else np.zeros_like(colour)
    grey = pixels.max(axis=2)
    lossy = path.suffix.lower() in (".jpg", ".jpeg")
    if grey.dtype.kind != "f" and not lossy and ((grey == 0) | (grey == grey.max())).all():
        return (grey > 0).astype(np.uint8) * 255
    return eight_bit(grey)


def read_mask(path: Path) -> np.ndarray:
    """(rows, columns) bool. Two values are background and foreground whatever they are; more are cut at > 128."""
    grey = read_grey(path)
    if 0 < grey.max() <= 128 and path.suffix.lower() not in (".jpg", ".jpeg"):
        values = ", ".join(map(str, np.unique(grey)[:6]))
        raise InputError(f"{path}: holds several low values ({values}), so the polyp is unclear; save it as 0 and 255")
    return grey > 128


def read_mask_for(path: Path, image_path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The mask of an image whose upright size is `shape`. One drawn on the unrotated pixels is turned with them."""
    mask = read_mask(path)
    if mask.shape != shape:
        mask = upright(mask, decode_image(image_path)[1])
    if mask.shape != shape:
        raise InputError(
            f"{path}: is {mask.shape[1]} x {mask.shape[0]} but its image is {shape[1]} x {shape[0]}; "
            "save the mask at the image's size"
        )
    return mask


def _palette_mask(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Where black is in use the colours say what is background; otherwise index 0 does."""
    shade = palette.max(axis=1).astype(np.uint8)[indices.astype(int)]
    return shade if shade.min() == 0 and (shade.max() > 0 or indices.min() == indices.max()) else indices


def _stored_pixels(path: Path) -> np.ndarray:
    if path.suffix.lower() not in (".tif", ".tiff"):
        with reading(path, "an image"), Image.open(path) as file:
            if file.mode == "P" and not file.has_transparency_data:
                check_size(path, *file.size)
                image = ImageOps.exif_transpose(file)
                return np.atleast_3d(_palette_mask(np.asarray(image), np.reshape(image.getpalette() or [], (-1, 3))))
    return decode_image(path)[0]
