"""Outlines of frames as COCO, LabelMe and CVAT export them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from monai_ext.errors import InputError, reading
from monai_ext.files import read_json
from monai_ext.io.annotation_shapes import Shape, draw
from monai_ext.io.images import check_size
from monai_ext.io.label_classes import LabelClass

MAX_ANNOTATION_BYTES = 2**30


@dataclass(frozen=True)
class Drawing:
    """What the annotation file `path` says of one picture.

    Attributes:
        image: the picture's path as the file gives it, with forward slashes.
        shape: its rows and columns.
        classes: those that the file uses anywhere, so that a picture without one is known to lack it.
        upright: it is known to be drawn on the picture as a viewer shows it.
    """

    path: Path
    image: str
    shape: tuple[int, int]
    classes: tuple[LabelClass, ...]
    shapes: tuple[tuple[LabelClass, Shape], ...]
    upright: bool = False

    def mask(self, chosen: list[LabelClass]) -> np.ndarray:
        """The `chosen` classes joined, as (rows, columns) bool."""
        check_size(self.path, *self.shape[::-1])
        mask = np.zeros(self.shape, bool)
        for one, shape in self.shapes:
            if one in chosen:
                if shape.kind == "box":
                    raise InputError(
                        f"{self.path}: marks {one} by a box, which is no outline; export polygons or masks"
                    )
                with reading(self.path, "annotations"):
                    mask |= draw(shape, self.shape)
        return mask


def is_annotation(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".xml")


def read_annotations(path: Path) -> list[Drawing]:
    """A drawing for each picture that the file lists; none if it is some other JSON or XML."""
    with reading(path, "annotations"):
        if path.stat().st_size > MAX_ANNOTATION_BYTES:
            raise InputError(f"{path}: is past the limit of {MAX_ANNOTATION_BYTES >> 30} GB; export it in parts")
        try:
            return _read(path)
        except KeyError as error:
            raise InputError(f"{path}: an entry has no {error.args[0]}; add that, or export the file again") from None


def _read(path: Path) -> list[Drawing]:
    if path.suffix.lower() == ".xml":
        return _cvat(path, ElementTree.parse(path).getroot())
    content = read_json(path)
    keys = content.keys() if isinstance(content, dict) else set()
    if keys >= {"images", "annotations"}:
        return _coco(path, content)
    return [_labelme(path, content)] if keys >= {"shapes", "imagePath"} else []


def _drawings(path: Path, pictures: list[tuple[str, Any, Any, list[tuple[LabelClass, Shape]]]]) -> list[Drawing]:
    classes = tuple(dict.fromkeys(one for *_, shapes in pictures for one, _ in shapes))
    return [
        Drawing(path, name.replace("\\", "/"), (int(float(height)), int(float(width))), classes, tuple(shapes))
        for name, height, width, shapes in pictures
    ]


def _coco(path: Path, content: dict[str, Any]) -> list[Drawing]:
    names = {
        str(entry["id"]): str(entry.get("name") or "").strip(" \t\n\0") for entry in content.get("categories") or []
    }
    shapes: dict[str, list[tuple[LabelClass, Shape]]] = defaultdict(list)
    for entry in content["annotations"]:
        category, outline = str(entry.get("category_id", 1)), entry.get("segmentation")
        one = LabelClass(names.get(category) or None, int(category) if category.isdecimal() else None)
        if not outline:
            found = [Shape("box")]
        elif isinstance(outline, dict):
            found = [Shape("column runs", data=outline["counts"])]
        else:
            found = [Shape("polygon", points) for points in (outline if isinstance(outline[0], list) else [outline])]
        shapes[str(entry["image_id"])] += [(one, shape) for shape in found]
    listed = [
        (one["file_name"], one["height"], one["width"], shapes.pop(str(one["id"]), [])) for one in content["images"]
    ]
    if shapes:
        raise InputError(f"{path}: has annotations for image {min(shapes)}, which it does not list; export it again")
    return _drawings(path, listed)


def _labelme(path: Path, content: dict[str, Any]) -> Drawing:
    kinds = {"polygon": "polygon", "circle": "circle", "mask": "picture"}
    shapes = [
        (LabelClass(str(entry["label"]).strip()), Shape(kinds.get(kind, "box"), entry["points"], entry.get("mask")))
        for entry in content["shapes"]
        if (kind := entry.get("shape_type") or "polygon") in kinds or "rectangle" in kind
    ]
    classes, size = tuple(dict.fromkeys(one for one, _ in shapes)), (content["imageHeight"], content["imageWidth"])
    image = content["imagePath"].replace("\\", "/")
    # LabelMe applies a picture's EXIF orientation before it shows it.
    return Drawing(path, image, (int(size[0]), int(size[1])), classes, tuple(shapes), upright=True)


def _cvat(path: Path, root: ElementTree.Element) -> list[Drawing]:
    if root.tag != "annotations":
        return []
    if root.find("track") is not None:
        raise InputError(f'{path}: CVAT\'s video tracks are not supported; export it as "CVAT for images"')
    pictures = []
    for image in root.iter("image"):
        shapes = [
            (LabelClass(element.attrib["label"].strip()), shape)
            for element in image
            if (shape := _cvat_shape(element.tag, element.attrib))
        ]
        pictures.append((image.attrib["name"], image.attrib["height"], image.attrib["width"], shapes))
    return _drawings(path, pictures)


def _cvat_shape(tag: str, values: dict[str, str]) -> Shape | None:
    if tag == "polygon":
        return Shape("polygon", values["points"].replace(";", ",").split(","))
    if tag == "mask":
        return Shape("row runs", [values[key] for key in ("left", "top", "width", "height")], values["rle"].split(","))
    if tag == "ellipse":
        return Shape("ellipse", [*(values[key] for key in ("cx", "cy", "rx", "ry")), values.get("rotation", 0)])
    return Shape("box") if tag in ("box", "cuboid") else None
