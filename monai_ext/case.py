"""The two records that pass between readers, models and writers: a case to outline, and what was found in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from monai_ext.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from monai_ext.io.dicom_index import Series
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
        image: its file or DICOM series; None only beside an `error`.
        kind: which models can take it; None if it failed before that was known.
        is_video: whether `image` is a file of many frames.
        label: the file of its reference mask, if it has one.
        patient: cases that share it stay in one split.
        test_set: the named test set that it belongs to.
        input: where it came from, as the user would write it.
        identity: tells it from other inputs of its name.
        stamp: changes when its files do.
        private: patients' names and birth dates that its path may hold.
        shown_as: a temporary folder in its path, and the zip that messages should name instead.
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
    identity: str = ""
    stamp: str = ""
    private: frozenset[str] = field(default=frozenset(), repr=False)
    shown_as: tuple[str, str] = ("", "")
    error: str | None = None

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
