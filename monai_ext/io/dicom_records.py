"""What the headers of a heap of DICOM files say that it holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from monai_ext.files import digest
from monai_ext.io.dicom_origin import Origin

#: Slices that lie no further apart are at one position.
SAME_PLACE_MM = 0.02


@dataclass(frozen=True)
class Frame:
    """One slice: a file, or frame `index` of a multi-frame file.

    Attributes:
        number: its instance number.
        acquisition: its acquisition number and its temporal position; 0 where the file gives none.
    """

    path: Path
    index: int
    uid: str
    number: int
    position_lps_mm: tuple[float, ...]
    acquisition: tuple[int, int] = (0, 0)


@dataclass
class Series:
    """One acquisition: parallel slices of one size under one series UID.

    Attributes:
        steps_lps_mm: (3, 2): the step from one column to the next, and from one row to the next.
        fault: why it cannot be read, if that is known.
        description: the series description. It is free text, so it may name the patient.
        acquisition: tells it from the other passes under its series UID; 0 if there are none.
    """

    uid: str
    number: str
    modality: str
    origin: Origin
    shape_xy: tuple[int, int]
    steps_lps_mm: np.ndarray
    thickness_mm: float
    frames: list[Frame] = field(default_factory=list)
    fault: str | None = None
    description: str = field(default="", repr=False)
    acquisition: int = 0

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(frame.path for frame in self.frames))

    @property
    def key(self) -> str:
        """Tells it from every other series, and from the other parts of its own, wherever its files lie."""
        grid = self.shape_xy, self.steps_lps_mm.round(2).tolist()
        return digest(self.uid, self.origin.patient, *grid, *filter(None, [self.acquisition]))

    @property
    def normal(self) -> np.ndarray:
        """The unit vector square to its slices; zeros if the header gives no usable plane."""
        normal = np.cross(*self.steps_lps_mm.T)
        return normal / (np.linalg.norm(normal) or 1)

    def __str__(self) -> str:
        part = f", acquisition {self.acquisition}" if self.acquisition else ""
        return f"{self.frames[0].path.parent} (series {self.number or self.uid}{part})"


@dataclass(frozen=True)
class Structures:
    """An RTSTRUCT or SEG file, and the series that it says it belongs to."""

    path: Path
    uid: str
    modality: str
    origin: Origin
    series_uids: frozenset[str]


@dataclass(frozen=True)
class Recording:
    """An endoscopic still, which `read_image` reads, or a video, which `read_frames` reads."""

    path: Path
    uid: str
    origin: Origin
    is_video: bool
    description: str = field(default="", repr=False)


@dataclass
class DicomIndex:
    """Every file that was indexed is in one of these.

    Attributes:
        damaged: files that cannot be read and belong to no series found here, each with a line that names it.
        passed_over: every other file, with what it is, in words that follow its name: "is a localiser".
    """

    series: list[Series] = field(default_factory=list)
    structures: list[Structures] = field(default_factory=list)
    recordings: list[Recording] = field(default_factory=list)
    damaged: dict[Path, str] = field(default_factory=dict)
    passed_over: dict[Path, str] = field(default_factory=dict)
