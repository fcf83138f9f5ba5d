"""`models/model.pt`: a plain state dict of CPU tensors, loaded as tensors only and only if it fits."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import torch

from monai_ext.errors import InputError, reading
from monai_ext.files import atomic


def read_tensors(path: Path) -> Any:
    with reading(path, "PyTorch weights"):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise InputError(f"{path}: is not a file of plain tensors, and nothing else is loaded") from None


def load_weights(network: torch.nn.Module, path: str | Path, new_head: bool = False) -> torch.nn.Module:
    """With `new_head`, weights that lack the network's presence head fit too, and it stays as it is."""
    path = Path(str(path))
    if not path.is_file():
        raise InputError(f"{path}: no weights here; train first and use the configs in the run's folder")
    state = read_tensors(path)
    if not isinstance(state, dict) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise InputError(f"{path}: is not a state dict; use a run's models/model.pt")
    own = network.state_dict()
    if new_head:
        state = {name: value for name, value in own.items() if name.startswith("presence.")} | state
    misfits = sorted(own.keys() ^ state.keys()) or [name for name in own if own[name].shape != state[name].shape]
    if misfits:
        raise InputError(
            f"{path}: these weights do not fit this network ({len(misfits)} tensors differ, first {misfits[0]}); "
            "use the configs and preset of the run that made them"
        )
    if not all(value.isfinite().all() for value in state.values()):
        raise InputError(f"{path}: holds values that are not finite; train again")
    network.load_state_dict(state)
    return network


def save_weights(network: torch.nn.Module, path: Path, half: bool = False) -> None:
    """With `half`, every tensor whose values fit is stored in 16 bits."""

    def stored(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.detach().cpu().contiguous()
        return tensor.half() if half and tensor.is_floating_point() and tensor.half().isfinite().all() else tensor

    with atomic(path) as partial, partial.open("wb") as file:
        torch.save({name: stored(tensor) for name, tensor in network.state_dict().items()}, file)
