import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import lesionseg
from data_prep.phantoms import colon_phantom
from monai_ext.polyp.field_of_view import find_field_of_view
from monai_ext.polyp.previews import frame_preview
from tests.support import dice

VIEW, POLYP = colon_phantom(2, (360, 420))
TEXT = (0, 255, 255)


def screen(left, margin=(0, 0, 0), still=False):
    """The view at column `left` of a screen, with text and perhaps an earlier still on its other side."""
    picture = Image.new("RGB", (680, 380), margin)
    picture.paste(Image.fromarray(VIEW), (left, 10))
    panel = 10 if left > 130 else 470
    ImageDraw.Draw(picture).text((panel, 20), "Doe, Jane\n1950-03-17", TEXT, font_size=16)
    ImageDraw.Draw(picture).text((left + 2, 11), "Doe", TEXT, font_size=10)
    if still:
        picture.paste(Image.fromarray(colon_phantom(5, (140, 160))[0]), (panel, 220))
    return np.array(picture)


@given(st.sampled_from([0, 17, 230, 260]), st.sampled_from([(0, 0, 0), (20, 20, 22), (10, 20, 90)]), st.booleans())
def test_the_box_is_the_live_view_and_the_preview_shows_no_text(left, margin, still):
    pixels = screen(left, margin, still)
    rows, columns = find_field_of_view(pixels).box
    assert (
        np.abs(np.array([rows.start, rows.stop, columns.start, columns.stop]) - (10, 370, left, left + 420)).max() < 20
    )
    preview = frame_preview(pixels, np.zeros(pixels.shape[:2], bool)).astype(int)
    assert preview.mean() > 50 and (preview[..., 1] - preview[..., 0]).max() < 40


@pytest.mark.parametrize("pixels", [VIEW[60:300, 80:340], VIEW[60:300, 80:340] // 12, VIEW * 0, VIEW[:1, :1]])
def test_a_frame_without_margins_stays_whole(pixels):
    assert pixels[find_field_of_view(pixels).box].shape == pixels.shape
    assert frame_preview(pixels, np.zeros(pixels.shape[:2], bool)).shape == pixels.shape


def test_a_still_in_the_side_panel_changes_nothing():
    model = lesionseg.load("sdaformer")
    alone, beside = (model(screen(230, still=still)).mask for still in (False, True))
    assert np.array_equal(alone, beside) and dice(alone[10:370, 230:650], POLYP) > 0.8
