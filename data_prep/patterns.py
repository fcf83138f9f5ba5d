"""Pairing images and labels by the user's own patterns, such as `{case}/ct.nii.gz` and `{case}/{class}.nii.gz`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.pairs import Entry, Pair, read_path
from monai_ext.errors import InputError
from monai_ext.files import stem

_FIELDS = ("case", "patient", "class")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def pairs_by_pattern(
    root: Path, files: Sequence[Path], images: str | None, labels: str | None, series: Sequence[Entry] = ()
) -> tuple[list[Pair], list[Entry]]:
    """The pairs, and the files that match a pattern but have no partner.

    Args:
        images, labels: paths from `root`, with `*`, `**`, `?` and the fields `{case}`, `{patient}` and `{class}`. An
            image and a label belong together if they agree in the fields that both have. Without any, the first `*`
            is `{case}`.
        series: DICOM series, which `images` can name by their folder.
    """
    if not images or not labels:
        raise InputError("--images and --labels go together; give both patterns, such as '{case}/ct.nii.gz'")
    image_form, label_form = _compile("--images", images), _compile("--labels", labels)
    if not (
        shared := [name for name in _FIELDS[:2] if name in image_form.groupindex and name in label_form.groupindex]
    ):
        raise InputError("--images and --labels must both have {case}, by which a label finds its image")
    found: dict[tuple[str, ...], list[tuple[Entry, dict[str, str]]]] = defaultdict(list)
    for entry in (*(read_path(root, path) for path in files), *series):
        text = entry.path.relative_to(root).as_posix()
        matches = [image_form.fullmatch(text), label_form.fullmatch(text) if entry.alias is None else None]
        # Where both fit, the one that leaves less to its wildcards and fields is meant.
        is_label = bool(matches[1]) and (not matches[0] or _literal(labels) > _literal(images))
        if match := matches[is_label]:
            key = tuple(match[name].casefold() for name in shared)
            found[key].append((replace(entry, is_label=is_label), match.groupdict()))
    pairs, left = [], []
    for same in found.values():
        scans, marks = ([one for one in same if one[0].is_label == side] for side in (False, True))
        if len(scans) == 1 and marks and (len(marks) == 1 or "class" in label_form.groupindex):
            image, fields = scans[0]
            if image.alias is None:
                name = fields.get("case") or fields["patient"]
                group = tuple(part for part in image.group if part != name)
                image = replace(image, group=group, name=name, named_by_folder=name not in stem(image.path))
            pairs.append(Pair(image, {one.path: its.get("class") for one, its in marks}, fields.get("patient")))
        else:
            left += [one for one, _ in same if one.alias is None]
    if not pairs:
        raise InputError(f"{root}: no image that fits {images} has one label that fits {labels}; check both patterns")
    return pairs, left


def _literal(pattern: str) -> int:
    return len(re.sub(r"\{\w*\}|[*?]", "", pattern))


def _compile(option: str, pattern: str) -> re.Pattern[str]:
    pattern = pattern.replace("\\", "/").removeprefix("./").rstrip("/")
    if "{case}" not in pattern and "{patient}" not in pattern:
        pattern = re.sub(r"(?<!\*)\*(?!\*)", "{case}", pattern, count=1)
    parts, seen = [], set()
    for piece in re.split(r"(\{[^{}]*\}|\*\*/|\*\*|[*?])", pattern):
        if not piece.startswith("{"):
            parts.append(_WILDCARDS.get(piece) or re.escape(piece))
        elif (name := piece[1:-1]) not in _FIELDS:
            raise InputError(f"{option}: no field {piece}; choose from {{case}}, {{patient}} and {{class}}")
        else:
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+)")
            seen.add(name)
    return re.compile("".join(parts), re.IGNORECASE)
