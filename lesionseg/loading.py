"""`lesionseg.load`: a bundle's model as a Python object."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lesionseg.bundles import find_runs, workflow
from monai_ext.errors import InputError, cause_of

if TYPE_CHECKING:
    from monai_ext.model import Model


def load(
    bundle: str | Path | Sequence[str | Path], device: str = "auto", precision: str = "auto", **settings: Any
) -> Model:
    """The model that a bundle's `inference.json` describes. Call it on an image to get a `Prediction`.

    Args:
        bundle: `cpcatnet` or `sdaformer`, a run's folder, or a pack or its folder. Several, or a study's folder of one
            variant, are averaged.
        device: `cpu`, `cuda` or `cuda:N`; by default a GPU if there is one.
        precision: `fp32` for exact arithmetic; by default the fastest that the hardware has.
        settings: any other setting of `inference.json`, such as `threshold=0.3`.

    Example:
        >>> found = lesionseg.load("sdaformer")("frame.png")
        >>> [lesion["area_px"] for lesion in found.lesions]

    Raises:
        InputError: with one line that names the cause.
    """
    from monai_ext.model import Ensemble

    if not (runs := find_runs(bundle)):
        raise InputError("no bundle was given; name cpcatnet, sdaformer or a run's folder")
    settings |= {"device": device, "precision": precision}
    try:
        models = [workflow(run, "inference.json", **settings).parser.get_parsed_content("model") for run in runs]
    except Exception as error:
        raise InputError(cause_of(error)) from None
    return models[0] if len(models) == 1 else Ensemble(models)
