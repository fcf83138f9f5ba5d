"""Whose data a DICOM file is, and a name for that patient which gives away neither name nor birth date."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field
from functools import lru_cache

from anyascii import anyascii
from pydicom import Dataset

from monai_ext.files import digest, safe_name

_NAME_FIELDS = ("PatientName", "PatientBirthName", "OtherPatientNames", "PatientMotherBirthName")
#: How each month begins in the languages of Western Europe, and its Roman numeral.
_MONTHS = (
    "jan|gen|ene|i", "feb|fev|ii", "mar|mae|maa|mrz|mrt|iii", "apr|avr|abr|iv", "may|mai|mag|mei|maj|v",
    "jun|juin|giu|vi", "jul|juil|lug|vii", "aug|aou|ago|viii", "sep|set|ix", "oct|okt|ott|out|x", "nov|xi",
    "dec|dez|dic|des|xii",
)  # fmt: skip


@dataclass(frozen=True)
class Origin:
    """Whose data a file is, and which study it belongs to.

    Attributes:
        patient: the patient ID as it is stored. It may hold a name, so only `alias` is shown.
        study_date: as DICOM writes it, YYYYMMDD; empty if unknown.
        names: every name that the header gives the patient.
    """

    patient: str = field(repr=False)
    study: str
    study_date: str
    frame_of_reference: str
    names: str = field(repr=False)
    birth_date: str = field(repr=False)

    @property
    def alias(self) -> str:
        """The patient ID if it gives away neither name nor birth date; else a code."""
        if self.patient and not self.is_given_away_by(self.patient):
            return safe_name(self.patient)
        return f"patient-{digest(self.patient or self.study)[:8]}"

    def is_given_away_by(self, text: str) -> bool:
        """Whether `text` holds a part of the patient's name in any spelling, or the birth date in any form."""
        return _gives_away(text, self.names, self.birth_date)


def read_origin(header: Dataset) -> Origin:
    spaces = [
        item.get("FrameOfReferenceUID") for item in (header, *header.get("ReferencedFrameOfReferenceSequence", []))
    ]
    patient, study, date, born = (
        str(header.get(key) or "").strip() for key in ("PatientID", "StudyInstanceUID", "StudyDate", "PatientBirthDate")
    )
    names = " ".join(str(header.get(key) or "") for key in _NAME_FIELDS)
    return Origin(patient, study, date, str(next(filter(None, spaces), "")), names, born)


@lru_cache(maxsize=4096)
def _gives_away(text: str, names: str, born: str) -> bool:
    plain, sound = anyascii(text).lower(), _sound(text)
    for part in _name_parts(names):
        if len(spelt := anyascii(part).lower()) > 1 and spelt in plain:
            return True
        if len(_sound(part)) > 2 and _sound(part) in sound:
            return True
    digits = re.sub(r"\D", "", born)
    return len(digits) == 8 and any(re.search(form, plain) for form in _date_forms(digits))


def _name_parts(names: str) -> list[str]:
    """A word with digits in it is a study's pseudonym, and no name."""
    words = [word for word in re.split(r"[\^=\s,]+", names) if not re.search(r"\d", word)]
    return [part for word in words for part in re.split(r"[_\-.'\u2019\"/\\()\[\]+&;:]+", word) if part]


def _sound(text: str) -> str:
    """What the ways to spell a name in ASCII share: Müller, Mueller and Muller give the same, as do Yuri and Jurij."""
    text = re.sub(r"[^a-z0-9]", "", anyascii(text).lower()).translate(str.maketrans("yjw", "iiv"))
    text = re.sub(r"(?<=[aou])e|(?<=s)c(?=h)|[kc](?=h)", "", text)
    return re.sub(r"(.)\1+", r"\1", text)


def _date_forms(digits: str) -> list[str]:
    """Patterns for the date in every order. Digits that run together must be padded, or any number might match."""
    century, year, month, day = (digits[start : start + 2] for start in range(0, 8, 2))
    years, days = f"({century})?{year}", f"0?{int(day)}(st|nd|rd|th|er)?"
    forms = [(years, month, day, r"[\W_]*"), (years, f"0?{int(month)}", days, r"[\W_]+")]
    if 1 <= int(month) <= 12:
        *words, numeral = _MONTHS[int(month) - 1].split("|")
        forms.append((years, f"(({'|'.join(words)})[a-z]*|(?<![a-z]){numeral}(?![a-z]))", days, r"[\W_]*"))
    # Chinese, Japanese and Korean put a word for year and for month after those numbers.
    spelt_out = rf"{years}[a-z\s]+0?{int(month)}[a-z\s]+0?{int(day)}"
    return [spelt_out, *(between.join(order) for *parts, between in forms for order in itertools.permutations(parts))]
