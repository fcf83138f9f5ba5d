"""SDAFormer: an encoder, two attention bridges, a dense parallel decoder and multi-scale prediction."""

from __future__ import annotations

import torch
from monai.utils import str2bool
from torch import nn

from monai_ext.networks.layers import REPLAYABLE_ENCODERS, channel_mean_and_max, conv_bn_relu, resize_like
from monai_ext.networks.presence import PresenceHead
from monai_ext.networks.sdaformer_encoders import build_encoder

VARIANTS = ("M1", "M2", "M3", "M4")
STAGES = 4


class SpatialBridge(nn.Module):
    """Spatial attention from one dilated convolution that all stages share."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=9, dilation=3)

    def forward(self, maps: list[torch.Tensor]) -> list[torch.Tensor]:
        return [x + torch.sigmoid(self.conv(channel_mean_and_max(x))) * x for x in maps]


class ChannelBridge(nn.Module):
    """Channel attention for each stage, computed from all stages."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 3, padding=1, bias=False)
        self.linears = nn.ModuleList(nn.Linear(STAGES * width, width) for _ in range(STAGES))

    def forward(self, maps: list[torch.Tensor]) -> list[torch.Tensor]:
        pooled = self.conv(torch.cat([x.mean(dim=(2, 3)) for x in maps], dim=1).unsqueeze(1)).squeeze(1)
        result = []
        for stage, linear in enumerate(self.linears):
            result.append(maps[stage] + torch.sigmoid(linear(pooled))[:, :, None, None] * maps[stage])
        return result


class Fusion(nn.Module):
    """One decoder step: the deeper map gates the shallower one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.deep, self.shallow, self.smooth = (conv_bn_relu(width, width) for _ in range(3))

    def forward(self, deep: torch.Tensor, shallow: torch.Tensor) -> torch.Tensor:
        deep = self.deep(resize_like(deep, shallow))
        return self.smooth(deep * self.shallow(shallow) + deep)


class SingleScaleHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, maps: list[torch.Tensor], image: torch.Tensor) -> torch.Tensor:
        return resize_like(self.head(maps[0]), image)


class MultiScaleHead(nn.Module):
    """A logit map from each decoder output, summed with weights that depend on the image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Conv2d(width, 1, 1) for _ in range(STAGES))
        self.summaries = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(STAGES))
        self.weigh = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, STAGES), nn.Sigmoid())

    def forward(self, maps: list[torch.Tensor], image: torch.Tensor) -> torch.Tensor:
        logits, summaries = [], []
        for stage, (head, summary) in enumerate(zip(self.heads, self.summaries)):  # noqa: B905 (TorchScript)
            logits.append(resize_like(head(maps[stage]), image))
            summaries.append(summary(maps[stage].mean(dim=(2, 3), keepdim=True)).flatten(1))
        weights = self.weigh(torch.stack(summaries).sum(dim=0))
        return (torch.cat(logits, dim=1) * weights[:, :, None, None]).sum(dim=1, keepdim=True)


class SDAFormer(nn.Module):
    """Polyp logits (batch, 1, H, W) from normalised RGB frames (batch, 3, H, W).

    Args:
        encoder: any timm model with four stages, or a plain ViT.
        variant: M1 is encoder and decoder; M2 adds the spatial bridge, M3 the channel bridge, M4 the multi-scale head.
        width: channels of the bridges and the decoder.
        presence: add a head, which the paper has not, that rates whether what is outlined is a polyp at all. In
            training its map is a second channel of the output.
        gate: outside training, cap the logits at that head's rating.
    """

    def __init__(
        self,
        encoder: str = "pvt_v2_b2.in1k",
        variant: str = "M4",
        width: int = 32,
        presence: bool = False,
        gate: bool = True,
    ) -> None:
        super().__init__()
        if str(variant).upper() not in VARIANTS:
            raise ValueError(f"SDAFormer has no variant {variant!r}; choose from {', '.join(VARIANTS)}")
        level = VARIANTS.index(variant.upper())
        self.encoder = build_encoder(encoder)
        self.replayable = encoder.startswith(REPLAYABLE_ENCODERS)
        self.reductions = nn.ModuleList(conv_bn_relu(channels, width, 1) for channels in self.encoder.channels)
        self.bridges = nn.ModuleList([SpatialBridge(), ChannelBridge(width)][:level])
        self.fusions = nn.ModuleList(Fusion(width) for _ in range(STAGES - 1))
        self.head = MultiScaleHead(width) if level == 3 else SingleScaleHead(width)
        self.presence = PresenceHead(self.encoder.channels) if str2bool(presence) else None
        self.gate = str2bool(gate)

    def load_pretrained(self) -> None:
        self.encoder.load_pretrained()

    def encoder_layers(self) -> list[list[nn.Parameter]]:
        return self.encoder.layers()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.decode(self.encoder(image), image)

    def decode(self, stages: list[torch.Tensor], image: torch.Tensor) -> torch.Tensor:
        logits = self.outline(stages, image)
        if self.presence is not None:
            if self.training:
                logits = torch.cat([logits, resize_like(self.presence(stages), image)], dim=1)
            elif self.gate:
                logits = torch.minimum(logits.float(), self.presence.cap(stages, logits))
        return logits

    def outline(self, stages: list[torch.Tensor], image: torch.Tensor) -> torch.Tensor:
        maps = []
        for stage, reduction in enumerate(self.reductions):
            maps.append(reduction(stages[stage]))
        for bridge in self.bridges:
            maps = bridge(maps)
        decoded = [maps[-1]]
        for step, fusion in enumerate(self.fusions):
            decoded.insert(0, fusion(decoded[0], maps[-2 - step]))
        return self.head(decoded, image)
