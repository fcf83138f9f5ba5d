"""The pixels of a DICOM image. pydicom unpacks them, with the codecs of imagecodecs for what is compressed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from monai_ext.errors import InputError
from monai_ext.io.dicom_header import frame_attribute
from monai_ext.io.volumes import AIR_HU

_CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
    uid.RLELossless: "dicomrle_decode",
}
_SYNTAX_OF_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def read_dataset(path: Path) -> Dataset:
    """The whole file, with its transfer syntax filled in if it has no file meta information."""
    dataset = pydicom.dcmread(path, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_OF_ENCODING[dataset.original_encoding]  # type: ignore[index]
    return dataset


def stored_frames(path: Path, dataset: Dataset) -> Iterator[np.ndarray]:
    """Each frame's stored values: (rows, columns), or (rows, columns, 3) RGB."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if (decoder := _decoder(syntax, grey=dataset.get("SamplesPerPixel", 1) == 1)) is None:
        raise InputError(f"{path}: its compression ({syntax.name[:64]}) is not supported; export it uncompressed")
    for pixels, _ in decoder.iter_array(dataset):
        yield pixels


def hounsfield_frames(path: Path) -> list[np.ndarray]:
    """Each frame as (rows, columns) int16 HU, with padding set to air.

    MONOCHROME1 only asks a viewer to show low values bright, so it changes nothing here.
    """
    dataset, frames = read_dataset(path), []
    # Some converters leave out what goes without saying for CT.
    dataset.setdefault("SamplesPerPixel", 1)
    dataset.setdefault("PhotometricInterpretation", "MONOCHROME2")
    dataset.setdefault("BitsStored", dataset.BitsAllocated)
    for index, stored in enumerate(stored_frames(path, dataset)):
        slope, intercept = (
            float(frame_attribute(dataset, index, "PixelValueTransformationSequence", keyword) or default)
            for keyword, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
        )
        values = stored.astype(np.float32)
        if slope != 1:
            values *= slope
        values += intercept
        pixels = np.rint(values, out=values).clip(AIR_HU, 32767, out=values).astype(np.int16)
        if (ends := _padding_range(dataset, stored.dtype)).size and (ends * slope + intercept).max() > AIR_HU:
            # Some files name a value that tissue has too, so only what reaches the image's sides is padding.
            padding = (stored >= ends.min()) & (stored <= ends.max())
            for way in (1, -1):
                pixels[:, ::way][np.logical_and.accumulate(padding[:, ::way], axis=1)] = AIR_HU
        frames.append(pixels)
    return frames


def shown_frames(path: Path, dataset: Dataset) -> Iterator[np.ndarray]:
    """Each frame of a photograph as (rows, columns, 3) uint8 RGB."""
    colours = dataset.get("PhotometricInterpretation")
    for pixels in stored_frames(path, dataset):
        top = 2 ** int(dataset.BitsStored) - 1
        if colours == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, dataset)[..., :3]
            top = 255 if pixels.max() <= 255 else 65535
        if pixels.dtype != np.uint8 or top != 255:
            pixels = np.rint(pixels * (255 / top)).clip(0, 255).astype(np.uint8)
        if pixels.ndim == 2:
            pixels = (255 - pixels if colours == "MONOCHROME1" else pixels)[..., None].repeat(3, axis=2)
        yield np.ascontiguousarray(pixels)


def _padding_range(dataset: Dataset, stored_type: np.dtype) -> np.ndarray:
    """The stored values at its ends. Files often give a signed value as unsigned, which the cast undoes."""
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    return np.array([end for end in ends if isinstance(end, int)], np.int64).astype(stored_type).astype(float)


@cache
def _decoder(syntax: uid.UID, grey: bool) -> Decoder | None:
    """None if no library here reads `syntax`. For colour pydicom's own plugins come first: they know its many forms."""
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        return None
    if syntax in _CODECS and (grey or not decoder.is_available):
        decoder = Decoder(syntax)
        decoder.add_plugin("imagecodecs", (__name__, "_decode_frame"))
    return decoder if decoder.is_available else None


def is_available(syntax: str) -> bool:
    """pydicom asks this of a module that serves as its decoding plugin."""
    return syntax in _CODECS


def _decode_frame(encoded: bytes, runner: DecodeRunner) -> bytearray:
    # Only run-length data does not say itself how wide its samples are.
    options = {"dtype": runner.pixel_dtype} if runner.transfer_syntax == uid.RLELossless else {}
    pixels = np.asarray(getattr(imagecodecs, _CODECS[runner.transfer_syntax])(encoded, **options))
    if not options:
        runner.set_option("bits_allocated", 8 * pixels.itemsize)
        runner.set_option("planar_configuration", 0)
    return bytearray(pixels.data.cast("B"))
