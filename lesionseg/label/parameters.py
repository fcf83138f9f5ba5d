"""The parameters that clients may send with each request. Any other is refused, since ignoring it would mislead."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from lesionseg.label.studies import checked_tag
from monai_ext.errors import InputError, whole_number

if TYPE_CHECKING:
    from lesionseg.label.app import LesionApp

#: Each parameter's values that are honoured, or None if every value is.
Honoured = dict[str, tuple[object, ...] | None]
NO_PROMPTS = "this server takes no clicks, boxes or scribbles; run the model without them and correct with the brush"
#: Where the plug-ins for Slicer, OHIF and CVAT put prompts. They also put clicks under the label's own name.
_PROMPTS = ("foreground", "background", "points", "point_labels", "roi", "box", "bbox")
_EITHER = (False, True)


def for_inference(app: LesionApp, given: Mapping[str, Any], more: Honoured | None = None) -> dict[str, Any]:
    prompts = (*_PROMPTS, app.lesion)
    if any(given.get(name) for name in prompts):
        raise InputError(NO_PROMPTS)
    honoured: Honoured = {
        "result_extension": app.files.mask_suffixes,
        "result_dtype": ("uint8", "uint16"),
        "result_compress": _EITHER,
        "restore_label_idx": _EITHER,  # The one label is 1 either way.
        "label": (app.lesion,),
        "output": ("json", "all"),  # CVAT sends it here too, and reads the JSON from the answer's parts.
        "save_label": _EITHER,
        "label_tag": None,
    }
    if checked_tag(given.get("label_tag") or "original") == "final":
        raise InputError("a model's mask is not saved as final, which is for checked labels; choose another label_tag")
    return _checked(app, given, honoured | dict.fromkeys(prompts) | (more or {}))


def for_batch(app: LesionApp, given: Mapping[str, Any]) -> dict[str, Any]:
    """Cases are outlined one at a time, which is within any `max_workers`, and a line is logged for each."""
    whole_number("max_batch_size", given.get("max_batch_size", 0), least=0)
    more: Honoured = {"save_label": (True,), "max_batch_size": None, "max_workers": None, "logging": None}
    return for_inference(app, given, more)


def for_training(app: LesionApp, given: Mapping[str, Any]) -> dict[str, Any]:
    params = _checked(app, given, {"max_epochs": None, "pretrained": (True,), "run_id": ("",)})
    epochs = params.get("max_epochs", app.files.epochs)
    typed = isinstance(epochs, str) and epochs.isdecimal()  # OHIF sends what was typed.
    return {"max_epochs": whole_number("max_epochs", int(epochs) if typed else epochs)}


def for_next_sample(app: LesionApp, given: Mapping[str, Any]) -> dict[str, Any]:
    return _checked(app, given, {})


def _checked(app: LesionApp, given: Mapping[str, Any], honoured: Honoured) -> dict[str, Any]:
    """The parameters that have a value. To MONAI Label, `cuda` means a GPU if there is one."""
    device, gpus = app.rounds.model().hardware.device, torch.cuda.device_count()
    honoured = honoured | {
        "client_id": None,
        "device": tuple(dict.fromkeys((device.type, str(device), *(() if gpus else ("cuda",))))),
        "multi_gpu": _EITHER if gpus < 2 else (False,),
        "gpus": ("all",),
    }
    params = {name: value for name, value in given.items() if value is not None}
    for name, value in params.items():
        if name not in honoured:
            raise InputError(f"the parameter {name!r} is not honoured by this server; leave it out")
        if (values := honoured[name]) is not None and value not in values:
            raise InputError(f"{name} cannot be {value!r} here; leave it out, or give {' or '.join(map(repr, values))}")
    return params
