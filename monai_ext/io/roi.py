"""What a user means by `--roi`: a list of names, patterns, values and colours."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from monai_ext.errors import InputError
from monai_ext.io.label_classes import Colour, LabelClass

#: How many levels a JPEG may move a colour that is still the same.
ROUGH_LEVELS = 24
#: Which of red, green and blue are lit.
_HUES = {"red": "100", "green": "010", "blue": "001", "yellow": "110", "cyan": "011", "magenta": "101", "white": "111"}
_TRIPLE = re.compile(r"(?:rgb)?[(\[]?\s*(\d{1,3})[\s,:]+(\d{1,3})[\s,:]+(\d{1,3})\s*[)\]]?")


@dataclass(frozen=True)
class Term:
    """One item of the list. Its text can always be a name, and may also read as a value or a colour."""

    text: str
    value: int | None = None
    colour: Colour | None = None

    @property
    def only_names(self) -> bool:
        return self.value is None and self.colour is None and self.text.casefold() not in _HUES

    def name_in(self, one: LabelClass) -> str | None:
        """The name of `one` that this matches, in any letter case."""
        wanted = self.text.casefold()
        for name in filter(None, (one.name, one.description)):
            if name.casefold() == wanted or fnmatchcase(name.casefold(), wanted):
                return name
        return str(one) if wanted == "*" and not (one.background or one.backdrop) else None

    def marks(self, one: LabelClass) -> bool:
        """Whether this is the value or colour of `one`."""
        if self.value is not None and self.value == one.value:
            return True
        if one.shade is None:
            return False
        if self.text.casefold() in _HUES and not one.name:
            lit = "".join(str(int(level > max(one.shade) / 2)) for level in one.shade)
            return max(one.shade) >= 64 and lit == _HUES[self.text.casefold()]
        # A named class is not looked for by the grey in which a viewer happens to show it.
        grey = None if self.value is None or one.name else (self.value,) * 3
        return any(alike(shade, one.shade, one.rough) for shade in (self.colour, grey) if shade)


def parse_roi(text: str) -> list[Term]:
    """The terms of a list such as `GTV*,Tumor`, `1,2`, `#fa3253`, `rgb(250,50,83)` or `red`."""
    parts = [part.strip() for part in re.findall(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])+", text) if part.strip()]
    if not parts:
        raise InputError(f"--roi {text!r} names nothing; give a name, a pattern, a value or a colour")
    return list(map(_term, parts))


def whole_term(text: str) -> Term:
    """All of `text` as one term: a name that holds a comma, or a colour written `250,50,83`."""
    return _term(text.strip())


def alike(one: tuple[int, ...], other: tuple[int, ...], rough: bool) -> bool:
    """Whether two colours are the same, as far as can be told."""
    return max(abs(a - b) for a, b in zip(one, other, strict=True)) <= ROUGH_LEVELS * rough


def _term(text: str) -> Term:
    value = int(text.partition(".")[0]) if re.fullmatch(r"-?[0-9]{1,18}(\.0*)?", text) else None
    if re.fullmatch(r"#?[0-9a-f]{6}", text.lower()):
        red, green, blue = bytes.fromhex(text[-6:])
        return Term(text, value, (red, green, blue))
    if triple := _TRIPLE.fullmatch(text.lower()):
        return Term(text, colour=(int(triple[1]), int(triple[2]), int(triple[3])))
    return Term(text, value)
