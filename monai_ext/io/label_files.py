"""One case's label, which may be spread over several files, each read at most once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from monai_ext.io.label_choice import Choice
from monai_ext.io.label_classes import Label, LabelClass
from monai_ext.io.label_images import read_picture_label
from monai_ext.io.label_legends import Legends, name_from
from monai_ext.io.label_volumes import read_volume_label
from monai_ext.io.volumes import is_volume


class LabelFiles:
    """The pictures or volumes in `files`, each with the name that its class has if it holds one and names none."""

    def __init__(self, files: Mapping[Path, str | None], legends: Legends) -> None:
        self.files = files
        self._legends = {path: legends.of(path) for path in files}
        self._read: dict[Path, Label] = {}

    @property
    def naming(self) -> object:
        """All that names the classes from outside the files."""
        return [(name, self._legends[path]) for path, name in self.files.items()]

    def classes(self) -> list[LabelClass]:
        """Those of all the files. Their pixels are kept, compressed, for `masks`."""
        self._read = {path: self._label(path).packed() for path in self.files}
        return [one for label in self._read.values() for one in label.classes]

    def masks(self, choice: Choice) -> tuple[Iterator[tuple[Path, Label, np.ndarray]], str, str]:
        """The mask of each file that has a chosen class, or of the first if none has; their names; and a note."""
        if not self._read:
            self.classes()
        labels, self._read = self._read, {}
        classes = [one for label in labels.values() for one in label.classes]
        chosen = choice.among(classes, next(iter(labels)))
        wanted = [path for path, label in labels.items() if choice.picked(label.classes)] or list(labels)[:1]
        masks = ((path, labels[path], labels[path].mask(chosen)) for path in wanted)
        return masks, choice.describe(chosen), choice.note_on(classes)

    def _label(self, path: Path) -> Label:
        label = (read_volume_label if is_volume(path) else read_picture_label)(path)
        if self.files[path] and sum(not one.background for one in label.classes) == 1:
            return label.named(lambda _: self.files[path])
        return label.named(partial(name_from, self._legends[path]))
