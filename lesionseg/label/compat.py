"""The workaround that lets MONAI Label 0.8.5 run beside NumPy 2 and pydicom 3.

It imports `pydicom_seg`, which cannot be installed with them, and `itk`, which is large. Both serve only code that our
app never calls (its DICOMweb store and its own mask writer), so empty modules stand in while it is imported.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from monai_ext.errors import InputError

INSTALL = "pip install '.[label]' && pip install --no-deps monailabel==0.8.5"


def import_monai_label() -> None:
    importlib.import_module("monai")  # First, so that it does not take the stand-in for ITK.
    stand_ins = [name for name in ("pydicom_seg", "itk") if name not in sys.modules]
    sys.modules.update({name: ModuleType(name) for name in stand_ins})
    try:
        for module in ("monailabel.endpoints.infer", "uvicorn"):  # The first brings in all that needs a stand-in.
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"MONAI Label needs {error.name}; in the project's folder, run: {INSTALL}") from error
    finally:
        for name in stand_ins:
            del sys.modules[name]
