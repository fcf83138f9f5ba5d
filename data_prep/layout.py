"""What the names of a collection's folders and files say: image or label, which split, which patient or video."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from monai_ext.files import digest, safe_name

_TEST = re.compile(r"^ts$|(?<![a-z])test", re.IGNORECASE)
_VALIDATION = re.compile(r"(?<![a-z])val(id|idation)?(data|dataset|set)?(?![a-z])", re.IGNORECASE)
_SPLIT_FOLDER = re.compile(r"tr|ts|(train|test|val)(ing|id|idation)?[ _-]?(data|dataset|set)?\d*", re.IGNORECASE)
_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]?\d[-_.][0-3]?\d[-_.](?:19|20)?\d\d|[0-3]\d[0-3]\d(?:19|20)\d\d"
_VISIT = (
    r"base[ _-]?line|follow[ _-]?up|fu|bl|pre|post|before|after|(?:pre|post)[ _-]?(?:op|rt|tx|treatment|therapy)"
    r"|initial|planning|arterial|venous|visit|ses|session|tp|time[ _-]?point|week|month|year|day|phase"
)
_VISIT_WORD = re.compile(rf"(?:^|[ _.-])(?:(?:{_VISIT})[ _-]?\d*|ses-[a-z0-9]+|{_DATE})(?=$|[ _.-])", re.IGNORECASE)
_NUMBERED_VISIT = re.compile(r"(?<=\d)[ _.-](?:t|v|scan|study|series|ct|run)[ _-]?\d{1,2}$", re.IGNORECASE)
_PATIENT_WORDS = "p|pt|pat|patient|sub|subj|subject|case|id"
_PATIENT_ID = re.compile(rf"(?:{_PATIENT_WORDS})[ _-]?\d+|sub-\w+", re.IGNORECASE)
#: As the public archives name patients: LUNG1-001, LIDC-IDRI-0001.
_STUDY_ID = re.compile(
    r"(?!TASK|DATASET|BATCH|SITE|FOLD)[A-Z][A-Z0-9]*(?:[_-][A-Z][A-Z0-9]*)*[_-](?!19\d\d|20\d\d)\d{3,5}"
)
_VIDEO_WORDS = f"video|vid|seq|sequence|clip|procedure|exam|study|{_PATIENT_WORDS}"
_VIDEO_ID = re.compile(
    rf"(?<![a-z])(?:{_VIDEO_WORDS})(?:[ _-]?\d+|[ _-][a-z](?![a-z]))|(?-i:(?:ideo|lip)[A-Z]\b)", re.I
)
_FRAME_NUMBER = re.compile(r"(.*?)[ _.-]*((?<![a-z])(?:frames?|frm|f)[ _.-]*)?(\d+)", re.IGNORECASE)
_PLAIN_WORD = re.compile(rf"{_VIDEO_WORDS}|{_VISIT}|site|cent(?:er|re)|batch|fold|lung|scan|ct|data|set|follow|up")


def given_split(folders: Sequence[str], whole_names: bool = False) -> str | None:
    """`test` or `validation` if one of the `folders` is named so. With `whole_names` a word in a name is not enough."""
    folders = [part for part in folders if not whole_names or _SPLIT_FOLDER.fullmatch(part)]
    if any(map(_TEST.search, folders)):
        return "test"
    named = any(_VALIDATION.search(part) and "train" not in part.lower() for part in folders)
    return "validation" if named else None


def patients_of(cases: Sequence[Sequence[str]]) -> list[str]:
    """For the folders and name of each scan, a text that it shares with the other scans of its patient."""
    parents = defaultdict(set)
    for *folders, name in cases:
        parents[name.casefold()].add(tuple(part for part in folders if not _SPLIT_FOLDER.fullmatch(part)))
    patients = []
    for parts in cases:
        kept = [rest for part in parts if (rest := _NUMBERED_VISIT.sub("", _VISIT_WORD.sub("", part)).strip(" _.-"))]
        # A name without a number that recurs in several folders says which of a patient's scans it is.
        if kept[-1:] == [parts[-1]] and len(parents[parts[-1].casefold()]) > 1 and not re.search(r"\d\d|^\d", kept[-1]):
            kept = kept if _is_id(kept[-1]) or re.search(r"(?<![tv])(?<!scan)\d", kept[-1], re.I) else kept[:-1]
        kept = next((kept[: number + 1] for number, part in enumerate(kept) if _is_id(part)), kept)
        # Collections often number each split from the start, so only a patient's visits are joined across them.
        if kept != list(parts):
            kept = [part for part in kept if not _SPLIT_FOLDER.fullmatch(part)]
        patients.append("/".join(kept or parts))
    return patients


def videos_of(cases: Sequence[Sequence[str]], nested: Sequence[bool]) -> list[str | None]:
    """For the folders and name of each frame, its video or patient; None where the names do not tell.

    Args:
        nested: whether it lies in a folder within the folder of images.
    """
    found: list[str | None] = []
    weak: dict[tuple[str, ...], set[str]] = defaultdict(set)
    numbered = [_FRAME_NUMBER.fullmatch(parts[-1]) for parts in cases]
    for (*folders, _), match in zip(cases, numbered, strict=True):
        if match:
            weak[tuple(folders)].add(match[1])
    for (*folders, name), match, inside in zip(cases, numbered, nested, strict=True):
        own = next((number for number, part in enumerate(folders) if _VIDEO_ID.search(part) or _is_id(part)), None)
        prefix = match[1] if match else ""
        if own is not None:
            found.append("/".join(folders[: own + 1]))
        elif (video := _VIDEO_ID.search(name)) and re.search(r"\d", name[video.end() :]):
            found.append("/".join([*folders, name[: video.end()]]))
        elif match and prefix and (match[2] or re.search(r"\d$", prefix) or len(weak[tuple(folders)]) > 2):
            # Random names such as Kvasir's may end in digits too, but not in ones that stand apart.
            apart = match.end(1) < match.start(3)
            found.append("/".join([*folders, prefix]) if apart else None)
        elif match and folders and not _SPLIT_FOLDER.fullmatch(folders[-1]) and (match[2] or inside):
            found.append("/".join(folders))
        else:
            found.append(None)
    return found


def public_folders(folders: Sequence[str]) -> list[str]:
    """Those that can be part of a case's name, since their form shows that they name no person."""
    return [safe_name(part) for part in folders if _SPLIT_FOLDER.fullmatch(part) or _words_in(part) == 0]


def public_name(folder: str) -> str:
    """The name of a case that has only its folder's: that, unless it has the form of a full name or a date."""
    return safe_name(folder) if _words_in(folder) < 2 else coded_name(folder)


def coded_name(text: str) -> str:
    return f"case-{digest(text)[:6]}"


def _is_id(part: str) -> bool:
    return bool(_PATIENT_ID.fullmatch(part) or _STUDY_ID.fullmatch(part))


def _words_in(text: str) -> int:
    """How many words could be parts of a name. A date counts as two."""
    if re.search(rf"(?<!\d)(?:{_DATE})(?!\d)", text):
        return 2
    if _STUDY_ID.fullmatch(text):
        return 0
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    return sum((len(word) > 1 or not word.isascii()) and not _PLAIN_WORD.fullmatch(word.lower()) for word in words)
