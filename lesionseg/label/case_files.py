"""What the server asks about the files of one kind of case, so that it never needs to know which kind it serves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.case import Prediction

#: Volumes that are whole in one file. A client can send no other.
VOLUMES = (".nii.gz", ".nii", ".nrrd", ".mha")


class MaskFormat(NamedTuple):
    """How a client wants its mask. `compress` is for NRRD; of the other formats the suffix tells."""

    suffix: str
    dtype: str = "uint8"
    compress: bool = True


class CaseFiles(ABC):
    """The images, labels and masks of one kind of case, as viewers send and expect them.

    Attributes:
        image_suffixes: of the files in the studies that are cases.
        mask_suffixes: what a mask can be written as; the first is the default.
        dimension: of an image, as MONAI Label's clients are told.
        epochs: of a round, unless the client says otherwise.
        epoch_size: the most samples an epoch of a round; None for one of each case.
    """

    image_suffixes: tuple[str, ...]
    label_suffixes: tuple[str, ...]
    mask_suffixes: tuple[str, ...]
    dimension: int
    epochs: int
    epoch_size: int | None

    @abstractmethod
    def read(self, path: Path) -> Any:
        """A case's image, or a viewer's upload of one, as a model takes it."""

    @abstractmethod
    def is_same(self, image: Any, other: Any) -> bool:
        """Whether two images are one, though a viewer may have saved it in another format."""

    @abstractmethod
    def content(self, path: Path, image: Any) -> str:
        """A code of the image's values, whatever its file is called. Refuses an image that training cannot use."""

    @abstractmethod
    def copy_label(self, label: Path, path: Path, image: Any, target: Path) -> Path:
        """Check `label` against the `image` read from `path`, and copy it to `target` plus a suffix, for training."""

    @abstractmethod
    def write_mask(self, target: Path, found: Prediction, path: Path, wanted: MaskFormat) -> None:
        """Write the mask so that a viewer lays it exactly over the image at `path`."""

    def as_case(self, upload: Path, folder: Path) -> Path:
        """The upload as the studies should hold it: itself, or a new file in `folder`."""
        return upload

    def for_viewer(self, path: Path, case: str, folder: Path) -> Path:
        """The file that a viewer should open for a case: its own, or a new one under `folder`."""
        return path


def suffix_of(name: str, suffixes: Iterable[str]) -> str:
    """The end of `name` that is one of `suffixes` in any letter case, or "" if there is none."""
    return next((name[-len(suffix) :] for suffix in suffixes if name.lower().endswith(suffix)), "")
