import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image, ImageOps

from data_prep.phantoms import colon_phantom
from monai_ext.io.images import read_image
from monai_ext.io.label_images import read_mask, read_mask_for
from tests.support import cut_short, dice, refusal

PIXELS, MASK = colon_phantom(0, (72, 96))
WHITE = MASK.astype(np.uint8) * 255
ZERO, FULL = np.zeros_like(WHITE), np.full_like(WHITE, 255)


def palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


MASKS = {
    "0 and 1": Image.fromarray(MASK.astype(np.uint8)),
    "0 and 255": Image.fromarray(WHITE),
    "one bit": Image.fromarray(MASK),
    "16 bit": Image.fromarray(MASK.astype(np.uint16) * 65535),
    "red": Image.fromarray(np.dstack([WHITE // 2, ZERO, ZERO])),
    "palette": palette(MASK, [0, 0, 0, 128, 0, 0]),
    "palette with black last": palette(~MASK, [255, 255, 255, 0, 0, 0]),
    "palette without black": palette(MASK, [68, 1, 84, 253, 231, 36]),
    "opaque RGBA": Image.fromarray(np.dstack([WHITE, WHITE, WHITE, FULL])),
    "white in alpha": Image.fromarray(np.dstack([FULL, FULL, FULL, WHITE])),
    "black in alpha": Image.fromarray(np.dstack([ZERO, ZERO, ZERO, WHITE])),
    "translucent green": Image.fromarray(np.dstack([ZERO, WHITE, ZERO, WHITE // 3])),
}


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("form", MASKS)
def test_every_form_of_a_mask_reads_alike(tmp_path, form, suffix):
    MASKS[form].save(tmp_path / f"m{suffix}")
    assert np.array_equal(read_mask(tmp_path / f"m{suffix}"), MASK)


def test_jpeg_noise_is_not_polyp(tmp_path):
    Image.fromarray(WHITE).save(tmp_path / "m.jpg", quality=60)
    Image.fromarray(MASK.astype(np.uint8) * 2).save(tmp_path / "noise.jpg")
    assert dice(read_mask(tmp_path / "m.jpg"), MASK) > 0.99
    assert "save it as PNG" in refusal(read_mask, tmp_path / "noise.jpg")


def test_a_mask_of_several_classes_is_refused(tmp_path):
    Image.fromarray(np.arange(3, dtype=np.uint8).repeat(4).reshape(3, 4)).save(tmp_path / "m.png")
    assert "holds the values 1, 2" in refusal(read_mask, tmp_path / "m.png")


IMAGES = {
    "alpha.png": lambda path: Image.fromarray(np.dstack([PIXELS, FULL])).save(path),
    "lzw.tif": lambda path: Image.fromarray(PIXELS).save(path, compression="tiff_lzw"),
    "deep.tif": lambda path: tifffile.imwrite(path, PIXELS.astype(np.uint16) * 257, photometric="rgb"),
    "twelve.tif": lambda path: tifffile.imwrite(
        path, (PIXELS / 255 * 4095).round().astype(np.uint16), photometric="rgb"
    ),
    "ten.png": lambda path: path.write_bytes(png_encode((PIXELS / 255 * 1023).round().astype(np.uint16))),
    "deep.png": lambda path: path.write_bytes(png_encode(PIXELS.astype(np.uint16) * 257)),
    "planar.tif": lambda path: tifffile.imwrite(path, PIXELS.transpose(2, 0, 1), photometric="rgb", planarconfig=2),
    "grey_tag.tif": lambda path: tifffile.imwrite(path, PIXELS, photometric="minisblack", planarconfig="contig"),
    "cmyk.tif": lambda path: Image.fromarray(PIXELS).convert("CMYK").save(path),
    "UPPER.BMP": lambda path: Image.fromarray(PIXELS).save(path),
}


@pytest.mark.parametrize("name", IMAGES)
def test_every_form_of_an_image_reads_alike(tmp_path, name):
    IMAGES[name](tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), PIXELS)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_grey_becomes_rgb(tmp_path, scale):
    Image.fromarray(PIXELS[..., 0] * scale).save(tmp_path / "g.png")
    assert np.array_equal(read_image(tmp_path / "g.png"), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, orientation, suffix):
    image = Image.fromarray(PIXELS)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / f"a{suffix}", exif=image.getexif())
    assert np.array_equal(read_image(tmp_path / f"a{suffix}"), ImageOps.exif_transpose(image))


def test_a_mask_drawn_before_the_rotation_turns_with_its_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    Image.fromarray(WHITE).save(tmp_path / "m.png")
    assert np.array_equal(read_mask_for(tmp_path / "m.png", tmp_path / "a.jpg", (96, 72)), np.rot90(MASK, -1))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_a_truncated_image_is_refused(tmp_path, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a{suffix}")
    cut_short(path)
    assert "truncated" in refusal(read_image, path)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    Image.new("1", (8000, 8000)).save(tmp_path / "a.png")
    assert "50 megapixels" in refusal(read_image, tmp_path / "a.png")
