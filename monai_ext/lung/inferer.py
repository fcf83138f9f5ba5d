"""Running a 2D network over the axial slices of a scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.utils import str2bool

from monai_ext.inference.hardware import Hardware
from monai_ext.lung.ct import spacing_of
from monai_ext.lung.planes import plane_offsets, planes_at
from monai_ext.transforms.base import EMPTY_LOGIT, without_metadata

#: The logit, a probability of 5 %, at which a slice of the first, sparse pass has the slices around it looked at too.
LOOK_CLOSER_ABOVE = -3.0
#: The logit from which a slice is worth the mirrored look. Fainter ones would double the time and change little.
LOOK_AGAIN_ABOVE = 1.5


class AxialInferer(Inferer):
    """For (batch, 1, X, Y, Z): each (X, Y) slice goes through a 2D network.

    Args:
        context_mm: the planes above and below a slice that the network is given as further channels.
        scout_mm: look first at slices up to this far apart, and between them only next to a hint of tumour. Slices
            further from a hint are empty. Keep it below the length of the shortest lesion that cleaning lets through.
        mirror: take a second look, left and right swapped, at each slice with a likely tumour, and average the two.
        normalize: applied to each batch of planes, after they have been interpolated from the slices.
    """

    def __init__(
        self,
        hardware: Hardware,
        context_mm: Sequence[float] = (),
        scout_mm: float = 0,
        mirror: bool = False,
        normalize: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        self.mirror, self.normalize = str2bool(mirror), normalize or torch.nn.Identity()
        self.hardware, self.offsets_mm, self.scout_mm = hardware, plane_offsets(context_mm), float(scout_mm)
        # On a CPU, few enough to stay in its cache.
        self.chunk = 64 if hardware.device.type == "cuda" else 16 // hardware.dtype.itemsize

    def __call__(self, inputs: torch.Tensor, network: torch.nn.Module) -> torch.Tensor:
        if not isinstance(inputs, MetaTensor) and (self.scout_mm or len(self.offsets_mm) > 1):
            raise TypeError("context_mm and scout_mm need the slice spacing, so give a MetaTensor")
        apart_mm = float(spacing_of(inputs)[2]) if isinstance(inputs, MetaTensor) else 1.0
        scans = without_metadata(inputs)[:, 0].permute(0, 3, 1, 2).to(self.hardware.device)
        return torch.stack([self._scan(slices, apart_mm, network) for slices in scans]).permute(0, 2, 3, 4, 1)

    def _scan(self, slices: torch.Tensor, apart_mm: float, network: torch.nn.Module) -> torch.Tensor:
        logits = slices.new_full((len(slices), 1, *slices.shape[1:]), EMPTY_LOGIT, dtype=torch.float32)
        levels = torch.arange(len(slices), device=slices.device)
        offsets = torch.tensor(self.offsets_mm, device=slices.device) / apart_mm

        def look_at(chosen: torch.Tensor, mirrored: bool = False) -> None:
            for start in range(0, len(chosen), self.chunk):
                chunk = chosen[start : start + self.chunk]
                # Each new batch size costs a GPU more than these repeats do.
                full = chunk[torch.arange(self.chunk) % len(chunk)] if slices.is_cuda else chunk
                planes = self.normalize(planes_at(slices, full[:, None] + offsets))
                seen = self.hardware.forward(network, planes.flip(2) if mirrored else planes)[: len(chunk)]
                logits[chunk] = (logits[chunk] + seen.flip(2)) / 2 if mirrored else seen

        stride = max(int(self.scout_mm / apart_mm + 0.01), 1)
        scouted = (levels % stride == 0) | (levels == levels[-1])
        look_at(levels[scouted])
        hints = levels[logits.amax(dim=(1, 2, 3)) > LOOK_CLOSER_ABOVE]
        from_hints = (levels[:, None] - hints).abs()
        look_at(levels[~scouted & (from_hints < stride).any(dim=1)])
        if self.scout_mm:
            logits[(from_hints > stride).all(dim=1)] = EMPTY_LOGIT
        if self.mirror:
            look_at(levels[logits.amax(dim=(1, 2, 3)) > LOOK_AGAIN_ABOVE], mirrored=True)
        return logits
