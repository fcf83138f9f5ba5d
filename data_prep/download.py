"""Fetching LUNG1 from the NCI Imaging Data Commons."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from monai_ext.errors import InputError, whole_number
from monai_ext.files import safe_name, walk
from monai_ext.store import staged, sweep

log = logging.getLogger(__name__)
COLLECTION = "nsclc_radiomics"
#: Room to leave on the disk, in megabytes.
_SPARE_MB = 500


def idc_client() -> Any:
    """It reads the index that its package ships, and needs no network until a transfer."""
    try:
        from idc_index import IDCClient
    except ImportError:
        raise InputError("downloading needs the `download` extra: pip install idc-index") from None
    logging.getLogger("idc_index").setLevel(logging.WARNING)
    return IDCClient.client()


def select_lung1(index: Any, patients: int | None = None) -> Any:
    """The rows of the IDC `index` for the CT and RTSTRUCT series of the first `patients`, by default all."""
    original = (index["collection_id"] == COLLECTION) & index["analysis_result_id"].isna()
    series = index[original & index["Modality"].isin(["CT", "RTSTRUCT"])].sort_values(["PatientID", "Modality"])
    if patients is None:
        return series
    return series[series["PatientID"].isin(series["PatientID"].unique()[: whole_number("--patients", patients)])]


def download_lung1(folder: Path, patients: int | None = None, agree: Callable[[], bool] = lambda: True) -> None:
    """Write `folder/PATIENT/{CT,RTSTRUCT}`. A patient's folder appears whole or not at all, and is then skipped.

    Args:
        agree: asked once the size and the licence have been shown; False leaves it at that.
    """
    client = idc_client()
    series = select_lung1(client.index, patients)
    missing = series[[not (folder / safe_name(patient)).exists() for patient in series["PatientID"]]]
    megabytes = missing["series_size_MB"].sum()
    log.info(
        "NSCLC-Radiomics (LUNG1), Aerts et al., doi:%s\nLicence: %s (non-commercial use, with credit)\n"
        "%d of %d patients to fetch into %s: %.1f GB",
        ", ".join(series["source_DOI"].unique()),
        ", ".join(series["license_short_name"].unique()),
        missing["PatientID"].nunique(),
        series["PatientID"].nunique(),
        folder,
        megabytes / 1000,
    )
    if missing.empty or not agree():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(folder).free / 1e6) < megabytes + _SPARE_MB:
        raise InputError(f"{folder}: has {free / 1000:.1f} GB free; make room, or ask for fewer --patients")
    groups = missing.groupby("PatientID")
    for number, (patient, own) in enumerate(groups, 1):
        _fetch_patient(client, own, folder / safe_name(patient))
        log.info("[%d/%d] %s", number, len(groups), patient)


def _fetch_patient(client: Any, series: Any, target: Path) -> None:
    sweep(target.parent)
    with staged(target) as staging:
        client.download_from_selection(
            str(staging),
            seriesInstanceUID=list(series["SeriesInstanceUID"]),
            dirTemplate="%Modality",
            show_progress_bar=False,
        )
        # The library logs a failed transfer and returns as if it had worked.
        files, wanted = [file for file in walk(staging) if file.suffix == ".dcm"], series["instanceCount"].sum()
        if len(files) != wanted or sum(file.stat().st_size for file in files) < 0.99e6 * series["series_size_MB"].sum():
            raise InputError(
                f"{target}: did not arrive whole ({len(files)} of {wanted} files); "
                "check the connection, and repeat the command to go on"
            )
        staging.rename(target)
