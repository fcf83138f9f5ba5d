import io
from fractions import Fraction

import av
import numpy as np
import pytest
from imagecodecs import jpeg8_encode
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_ext.io.dicom_index import index_dicom
from monai_ext.io.images import read_image
from monai_ext.io.video import VideoWriter, is_video, pixel_aspect, read_frames
from tests.support import cut_short, item, refusal

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")

GRAIN = np.random.default_rng(0).integers(0, 60, (48, 64, 3))
#: Each is brighter than the one before, and only its top left corner is white.
FRAMES = [(np.roll(GRAIN, 7 * number, axis=1) + 6 * number).astype(np.uint8) for number in range(20)]
for _frame in FRAMES:
    _frame[:8, :16] = 255
CODECS = {
    ".mp4": "libx264", ".avi": "libx264", ".mkv": "libx264", ".webm": "libvpx", ".mpg": "mpeg2video",
    ".wmv": "wmv2", ".mts": "libx264", ".m2ts": "libx264", ".ts": "libx264",
}  # fmt: skip


def save_video(path, aspect=None, **options):
    with av.open(str(path), "w", container_options=options) as file:
        settings = {".wmv": {"qmax": "3"}, ".webm": {}}.get(path.suffix, {"qmax": "8", "bf": "2", "b_strategy": "0"})
        stream = file.add_stream(CODECS[path.suffix], 25, options=settings)
        stream.codec_context.width, stream.codec_context.height = 64, 48
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for frame in FRAMES:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(stream.encode())
    return path


def save_dicom(path, syntax, **tags):
    dataset = item(
        SOPClassUID=uid.VideoEndoscopicImageStorage, SOPInstanceUID=uid.generate_uid(), Modality="ES", PatientID="P1",
        Rows=48, Columns=64, SamplesPerPixel=3, BitsAllocated=8, BitsStored=8, HighBit=7, PixelRepresentation=0,
        **{"PlanarConfiguration": 0, "PhotometricInterpretation": "RGB"} | tags,
    )  # fmt: skip
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def assert_whole(path, repeats=1):
    times, frames = zip(*read_frames(path), strict=True)
    assert times == pytest.approx(np.arange(20 * repeats) / 25, abs=1e-3)
    assert np.mean(frames, axis=(1, 2, 3)) == pytest.approx(np.mean(FRAMES * repeats, axis=(1, 2, 3)), abs=2.9)


@pytest.mark.parametrize("suffix", CODECS)
def test_every_container_gives_each_frame_at_its_time_and_is_refused_when_cut(tmp_path, suffix):
    path = save_video(tmp_path / f"a{suffix}", **({"movflags": "faststart"} if suffix == ".mp4" else {}))
    assert is_video(path)
    assert_whole(path)
    whole = path.read_bytes()
    for share in (0.31, 0.6, 0.87):
        path.write_bytes(whole)
        cut_short(path, share)
        assert "truncated" in refusal(list, read_frames(path))


@pytest.mark.parametrize(("suffix", "length"), [(".ts", 8 * 188), (".mpg", 3 * 2048)])
def test_a_stream_cut_between_its_packets_and_inside_a_frame_is_refused(tmp_path, suffix, length):
    whole = (path := save_video(tmp_path / f"a{suffix}")).read_bytes()
    path.write_bytes(whole[:length])
    assert "truncated" in refusal(list, read_frames(path))


def test_a_live_recording_is_read_and_refused_when_cut(tmp_path):
    assert_whole(path := save_video(tmp_path / "a.webm", live="1"))
    cut_short(path)
    assert "truncated" in refusal(list, read_frames(path))


def test_time_runs_on_after_a_reset(tmp_path):
    path = save_video(tmp_path / "a.ts")
    path.write_bytes(path.read_bytes() * 2)
    assert_whole(path, repeats=2)


def test_source_code_is_no_video(tmp_path):
    (tmp_path / "viewer.ts").write_text("export const Grey = 1;\n" * 99)
    assert not is_video(tmp_path / "viewer.ts")


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("down", [1, -1])
def test_the_display_matrix_and_the_pixel_aspect_are_kept(tmp_path, swapped, across, down):
    def packed(a, b, c, d):
        return np.array([a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30], ">i4").tobytes()

    path = save_video(tmp_path / "a.mp4", Fraction(64, 45))
    before, _, after = path.read_bytes().rpartition(packed(1, 0, 0, 1))
    path.write_bytes(before + (packed(0, down, across, 0) if swapped else packed(across, 0, 0, down)) + after)
    shown = next(read_frames(path))[1]
    expected = (FRAMES[0].swapaxes(0, 1) if swapped else FRAMES[0])[::down, ::across]
    assert np.array_equal(shown[..., 1] > 160, expected[..., 1] > 160)
    with VideoWriter(tmp_path / "b.mp4", pixel_aspect(path)) as writer:
        writer.write(0, shown)
    with av.open(str(tmp_path / "b.mp4")) as file:
        assert file.streams.video[0].sample_aspect_ratio == (Fraction(45, 64) if swapped else Fraction(64, 45))


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_an_animation_is_a_video(tmp_path, suffix):
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(path := tmp_path / f"a{suffix}", save_all=True, append_images=rest, duration=40)
    first.save(still := tmp_path / f"b{suffix}")
    assert is_video(path) and not is_video(still) and pixel_aspect(path) == 1
    assert_whole(path)
    assert "several frames" in refusal(read_image, path)


def test_endoscopy_saved_as_dicom(tmp_path):
    def jpeg(frame):
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=95)
        return file.getvalue()

    plain, run = uid.ExplicitVRLittleEndian, {"NumberOfFrames": 20, "FrameTime": 40}
    planes = FRAMES[0].transpose(2, 0, 1).tobytes()
    still = save_dicom(tmp_path / "still", plain, PlanarConfiguration=1, PixelData=planes)
    jpegs = {"PhotometricInterpretation": "YBR_FULL_422", "PixelData": encapsulate(list(map(jpeg, FRAMES)))}
    videos = [
        save_dicom(tmp_path / "plain", plain, PixelData=np.array(FRAMES).tobytes(), **run),
        save_dicom(tmp_path / "jpeg", uid.JPEGBaseline8Bit, **jpegs, **run),
    ]
    for suffix, fragments in ((".ts", 1), (".mp4", 3)):
        stream = encapsulate([save_video(tmp_path / f"a{suffix}").read_bytes()], fragments)
        videos.append(save_dicom(tmp_path / f"{suffix}.dcm", uid.MPEG4HP41, PixelData=stream, **run))
    found = index_dicom([still, *videos]).recordings
    assert [(one.origin.alias, one.is_video) for one in found] == [("P1", False)] + [("P1", True)] * 4
    exact = encapsulate([jpeg8_encode(FRAMES[0], lossless=True)])
    for path in (still, save_dicom(tmp_path / "lossless", uid.JPEGLosslessSV1, PixelData=exact)):
        assert np.array_equal(read_image(path), FRAMES[0])
    for path in videos:
        assert_whole(path)
        assert pixel_aspect(path) == 1
        cut_short(path)
        assert "truncated" in refusal(list, read_frames(path))
