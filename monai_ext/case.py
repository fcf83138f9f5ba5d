"""The two records that pass between readers, models and writers: a case to outline, and what was found in it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from monai_ext.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from monai_ext.io.dicom_index import Series
    from monai_ext.io.zipped import Zipped
    from monai_ext.task import Task

Kind = Literal["scan", "frame"]
#: One lesion's measurements, by their column in `lesions.csv`.
Lesion = dict[str, float]
#: What the tables say of one case: its name under `case`, and its `lesions`, `scores` or `error`.
Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """One scan, picture or video, not yet read.

    Attributes:
        name: unique among its fellows, and safe as a relative path.
        image: its file or DICOM series; None beside an `error`, and for a case in a zip until it is `opened`.
        kind: which models can take it; None if it failed before that was known.
        is_video: whether `image` is a file of many frames.
        label: the file of its reference mask, if it has one.
        patient: cases that share it stay in one split.
        test_set: the named test set that it belongs to.
        input: where it came from, as the user would write it. Like `file`, `part`, `study_date` and
            `series_description` it may name the patient, so it is for `sources.csv` and the terminal alone.
        file: what holds it on the disk: its file, its series' folder or its zip.
        part: what tells it from the other cases in that folder or zip.
        content: a code of what its image's files hold, once they have been read; `label_content` is its label's.
        named_by_file: whether `name` is its file's, and not a patient ID or a code.
        beside_dicom: whether it is a picture among DICOM scans, and so most likely a viewer's icon.
        zipped: how to reach its image, if that lies in a zip.
        error: the one line that says why it cannot be used.
    """

    name: str
    image: Path | Series | None = None
    kind: Kind | None = None
    is_video: bool = False
    label: Path | None = None
    patient: str | None = None
    test_set: str | None = None
    input: str = ""
    file: Path | None = None
    part: tuple[str | None, ...] = ()
    study_date: str = field(default="", repr=False)
    series_description: str = field(default="", repr=False)
    content: str = ""
    label_content: str = ""
    named_by_file: bool = True
    beside_dicom: bool = False
    zipped: Zipped | None = field(default=None, repr=False)
    error: str | None = None

    @contextmanager
    def opened(self) -> Iterator[Case]:
        """The case with an `image` that can be read within the block. One that lies in a zip is unpacked for it."""
        if self.zipped is None:
            yield self
        else:
            with self.zipped.image() as image:
                yield replace(self, image=image, zipped=None)

    def labelled_files(self) -> tuple[Path, Path]:
        """The image's file and the label's, for training and scoring."""
        if not isinstance(self.image, Path) or self.label is None:
            raise InputError(f'{self.name}: has no "label"; training and scoring need one for every case')
        return self.image, self.label


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a model found in one image.

    Attributes:
        mask: bool, indexed as the input is.
        probability: float32 from 0 to 1, indexed as the input is.
        image: the input as it was read: a `Volume` in Hounsfield units, or (rows, columns, 3) uint8 RGB.
        task: measures, draws and writes it.
        notes: whatever the user should know about this outline, a sentence each.
        edited: whether a person has corrected `mask`, which what is written from it must then say.
    """

    mask: np.ndarray = field(repr=False)
    probability: np.ndarray = field(repr=False)
    image: Any = field(repr=False)
    task: Task = field(repr=False)
    notes: tuple[str, ...] = ()
    edited: bool = False

    @cached_property
    def lesions(self) -> list[Lesion]:
        """The rows of `lesions.csv`, largest lesion first."""
        return self.task.measure(self, self.mask)

    @cached_property
    def doubtful_mask(self) -> np.ndarray | None:
        """What the model narrowly rejected, apart from the lesions; None if there is nothing of the kind."""
        return self.task.find_doubtful(self)

    @cached_property
    def doubtful(self) -> list[Lesion]:
        """A row like those of `lesions` for each finding that the model narrowly rejected."""
        return [] if self.doubtful_mask is None else self.task.measure(self, self.doubtful_mask)
