"""A running config with its settings worked out: what a run stores, and what a fingerprint is made from."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ReferenceResolver

from monai_ext.files import digest

#: Top-level keys that MONAI or `bundle.start` give a meaning to. They are never settings.
RESERVED = ("_meta_", "imports", "initialize", "finalize", "run", "recipe", "resolved", "bundle_root")


class Resolved:
    """The config in force, overrides included. `bundle.start` puts one under the config's key `resolved`.

    Attributes:
        bundle: the folder that the config came from.
        settings: the top-level keys that build nothing and take their value from the user, the preset or their default.
        config: every key, with the settings as plain values.
    """

    def __init__(self, parser: ConfigParser | None = None, bundle: Path | None = None) -> None:
        self.bundle = bundle
        config = {} if parser is None else parser.get()
        self.settings: dict[str, Any] = {}
        for key, value in config.items():
            if key not in RESERVED and (is_plain(value) or references(value) == {"recipe"}):
                self.settings[key] = value if is_plain(value) else parser.get_parsed_content(key)  # type: ignore[union-attr]
        self.config = {key: value for key, value in config.items() if key not in ("_meta_", "resolved")} | self.settings

    def fingerprint(self, *keys: str) -> str:
        """Changes when any of these entries does, or anything that they refer to. The hardware does not count."""
        if not self.config:  # A bare parser runs no `start`. Nothing is known then, so nothing may be reused.
            return secrets.token_hex(10)
        entries, waiting = {}, list(keys)
        while waiting:
            if (key := waiting.pop()) not in entries and key != "hardware" and key in self.config:
                entries[key] = self.config[key]
                waiting += references(entries[key])
        return digest(json.dumps(entries, sort_keys=True, default=repr))


def references(entry: object) -> set[str]:
    """The top-level keys that a config's entry refers to."""
    if isinstance(entry, str):
        return {name.partition("::")[0] for name in ReferenceResolver.match_refs_pattern(entry)}
    inside = entry.values() if isinstance(entry, Mapping) else entry if isinstance(entry, (list, tuple)) else ()
    return set().union(*map(references, inside))


def is_plain(entry: object) -> bool:
    """Whether a config's entry is just a value: nothing in it would be evaluated, looked up or built."""
    if isinstance(entry, Mapping):
        return "_target_" not in entry and all(map(is_plain, entry.values()))
    if isinstance(entry, (list, tuple)):
        return all(map(is_plain, entry))
    return not (isinstance(entry, str) and entry.startswith(("$", "@", "%")))
