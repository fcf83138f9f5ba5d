"""A prepared data set's folder: what is already done, the split, the datalist and the report."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai_ext.datalist import DATALIST, DATASET_FORMAT, SPLITS
from monai_ext.errors import InputError
from monai_ext.files import digest, read_json, remove_partials, stamp, write_csv, write_json

log = logging.getLogger(__name__)
_RECORDS = ".prepared"


@dataclass
class Job:
    """One case to convert.

    Attributes:
        source: where it comes from, for the report.
        files: the files it is made from. It is converted again only if they or `options` change.
        convert: writes the case under the output folder and returns its `image` and `label` paths relative to that,
            and anything else worth reporting. Raises `InputError` to skip it.
        patient: cases of one patient stay in one split.
        split: set where the collection fixes it; `training` still gives up its validation cases.
    """

    name: str
    source: str
    files: Sequence[Path]
    convert: Callable[[], dict[str, Any]]
    options: object = None
    patient: str | None = None
    split: str | None = None
    test_set: str | None = None


@dataclass
class Prepared:
    """What `prepare` did: a row for each case, used or skipped."""

    folder: Path
    rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def used(self) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["status"] == "used"]


def skipped(name: str, source: object, reason: object) -> dict[str, Any]:
    log.warning("%s: skipped: %s", name, reason)
    return {"case": name, "status": "skipped", "split": "", "reason": str(reason), "source": str(source)}


def build(
    out: Path, jobs: Sequence[Job], unusable: Iterable[dict[str, Any]], test_share: float, seed: int, threads: int = 2
) -> Prepared:
    """Convert what is not yet converted, split by patient, and write `datalist.json` and `report.csv`."""
    earlier = _earlier_entries(out, jobs)
    (out / _RECORDS).mkdir(parents=True, exist_ok=True)
    remove_partials(out)
    pool = ThreadPoolExecutor(threads)
    try:
        rows = list(pool.map(lambda job: _convert(job, out), jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    used = [(job, row) for job, row in zip(jobs, rows, strict=True) if row["status"] == "used"]
    fixed = {job.patient or job.name: earlier[job.name] for job, _ in used if job.name in earlier}
    fixed |= {job.patient or job.name: "test" for job, _ in used if job.split == "test"}
    given_test = any(job.split == "test" for job, _ in used)
    splits = assign_splits({job.patient or job.name for job, _ in used}, fixed, 0 if given_test else test_share, seed)
    datalist: dict[str, Any] = {"format": DATASET_FORMAT, "labels": {"0": "background", "1": "lesion"}}
    datalist |= {split: [] for split in SPLITS}
    for job, row in used:
        row["split"] = splits[job.patient or job.name]
        extras = {key: value for key, value in (("patient", job.patient), ("set", job.test_set)) if value}
        datalist[row["split"]].append({"image": row.pop("image"), "label": row.pop("label"), **extras})
    result = Prepared(out, [*rows, *unusable])
    write_csv(out / "report.csv", result.rows)
    if not used:
        raise InputError(
            f"no case could be used; {out / 'report.csv'} gives each reason, first: {result.rows[0]['reason']}"
        )
    write_json(out / DATALIST, datalist)
    write_json(out / _RECORDS / "cases.json", {job.name: row["split"] for job, row in used})
    return result


def assign_splits(
    patients: set[str], fixed: dict[str, str], test_share: float, seed: int, validation_share: float = 0.1
) -> dict[str, str]:
    """Patients in `fixed` stay where they are, so that adding cases never moves a test patient into training."""
    splits = dict(fixed)
    free = sorted(patients - fixed.keys(), key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())

    def fill(split: str, wanted: int) -> None:
        spare = len(free) - ("training" not in splits.values())
        for _ in range(min(wanted - list(splits.values()).count(split), spare)):
            splits[free.pop()] = split

    fill("test", int(test_share * len(patients) + 0.5))
    remaining = len(patients) - list(splits.values()).count("test")
    fill("validation", max(int(validation_share * remaining + 0.5), 1))
    return splits | dict.fromkeys(free, "training")


def _earlier_entries(out: Path, jobs: Sequence[Job]) -> dict[str, str]:
    """The split of each case that an earlier `prepare` put here. Refuses a folder that holds something else."""
    if not (out / _RECORDS).is_dir():
        for name in (DATALIST, "report.csv", "images", "labels"):
            if (out / name).exists():
                raise InputError(f"{out / name}: is not ours to overwrite; choose another folder")
        return {}
    earlier = read_json(out / _RECORDS / "cases.json") if (out / _RECORDS / "cases.json").exists() else {}
    if earlier and not earlier.keys() & {job.name for job in jobs}:
        raise InputError(f"{out}: holds a data set prepared from other cases, which is kept; choose another folder")
    return earlier


def _convert(job: Job, out: Path) -> dict[str, Any]:
    path, wanted = out / _RECORDS / f"{digest(job.name)}.json", digest(stamp(job.files), job.options)
    record = read_json(path) if path.exists() else {}
    if record.get("stamp") != wanted or not all((out / record["result"][key]).exists() for key in ("image", "label")):
        try:
            record = {"stamp": wanted, "result": job.convert()}
        except InputError as error:
            return skipped(job.name, job.source, error)
        write_json(path, record)
    result = record["result"]
    if "roi" in result:
        note = f" ({result['note']})" if result.get("note") else ""
        log.info("%s: used %s, %.1f mL%s", job.name, result["roi"], result["volume_ml"], note)
    return {"case": job.name, "status": "used", "split": "", **result, "reason": "", "source": job.source}
