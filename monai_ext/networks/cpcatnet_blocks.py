"""CPCATNet's attention modules, transformer block and decoder block."""

from __future__ import annotations

from typing import Any

import torch
from timm.layers import Mlp
from timm.models.vision_transformer import Attention
from torch import nn
from torch.nn import functional as F

from monai_ext.networks.layers import channel_mean_and_max, conv_bn_relu, mixed, mixed_on_gpu, to_map, to_tokens


class ChannelAttention(nn.Module):
    """The channel prior: the input, weighted by a shared MLP of its average and its maximum."""

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = max(channels // reduction, 1)
        self.mlp = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(self.mlp(x.mean(dim=(2, 3))) + self.mlp(x.amax(dim=(2, 3))))[:, :, None, None]


class StripAttention(nn.Module):
    """CPCA's spatial half: a depthwise 5x5 and three pairs of depthwise strips, mixed and multiplied in."""

    def __init__(self, channels: int) -> None:
        super().__init__()

        def depthwise(rows: int, columns: int) -> nn.Conv2d:
            return nn.Conv2d(channels, channels, (rows, columns), padding=(rows // 2, columns // 2), groups=channels)

        self.square = depthwise(5, 5)
        self.strips = nn.ModuleList(nn.Sequential(depthwise(1, k), depthwise(k, 1)) for k in (7, 11, 21))
        self.mix = nn.Conv2d(channels, channels, 1)
        # The gate starts near one, so that the skip carries its features from the first step.
        nn.init.ones_(self.mix.get_parameter("bias"))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        total = local = self.square(x)
        if not torch.jit.is_scripting() and mixed(x):
            total = self.strips_as_products(local)
        else:
            for strip in self.strips:
                total = total + strip(local)
        return self.mix(total) * x

    def strips_as_products(self, local: torch.Tensor) -> torch.Tensor:
        """The same sum, with each strip as a banded matrix.

        cuDNN has no fast kernel for long depthwise strips, and oneDNN never returns from building its bf16 one for 21
        taps on 16 channels or fewer.
        """
        batch, channels, rows, columns = local.shape
        planes = local.permute(1, 2, 0, 3).contiguous()
        total = planes.view(channels, rows, -1)
        pairs: Any = self.strips
        for across, down in pairs:
            lines = torch.baddbmm(
                across.bias.view(-1, 1, 1), planes.view(channels, -1, columns), _band(across, columns).mT
            )
            total = torch.baddbmm(total, _band(down, rows), lines.view(channels, rows, -1))
        bias = torch.stack([down.bias for _, down in pairs]).sum(dim=0).to(total.dtype)
        summed = total.view(channels, rows, batch, columns).permute(2, 0, 1, 3)
        return summed.contiguous(memory_format=torch.channels_last) + bias.view(-1, 1, 1)


def _band(strip: nn.Conv2d, side: int) -> torch.Tensor:
    """(channels, side, side): what a depthwise strip, padded with zeros, multiplies a line by."""
    taps = strip.weight.flatten(1)
    at, tap = (torch.arange(count, device=taps.device) for count in (side, taps.shape[1]))
    chooses = at - at[:, None] == tap.view(-1, 1, 1) - taps.shape[1] // 2
    return (taps @ chooses.flatten(1).to(taps.dtype)).view(-1, side, side)


class PooledSpatialAttention(nn.Module):
    """CBAM's spatial half."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(self.conv(channel_mean_and_max(x)))


def skip_attention(kind: str, channels: int) -> list[nn.Module]:
    """`kind` is none, channel, spatial, cpca or cbam."""
    parts: list[nn.Module] = []
    if kind in ("channel", "cpca", "cbam"):
        parts.append(ChannelAttention(channels))
    if kind in ("spatial", "cpca"):
        parts.append(StripAttention(channels))
    if kind == "cbam":
        parts.append(PooledSpatialAttention())
    return parts


class TokenNorm(nn.LayerNorm):
    """Layer norm over the channels of a (batch, channels, H, W) map."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return to_map(F.layer_norm(to_tokens(x), self.normalized_shape, self.weight, self.bias, self.eps), x)


class MapNorm(nn.GroupNorm):
    """Group norm with one group. A GPU's own kernel gives each image one core, and undoes the channels-last layout."""

    def __init__(self, width: int) -> None:
        super().__init__(1, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting() and mixed_on_gpu(x):
            return self.from_moments(x)
        return F.group_norm(x, 1, self.weight, self.bias, self.eps)

    def from_moments(self, x: torch.Tensor) -> torch.Tensor:
        tokens = to_tokens(x).float()
        variance, mean = torch.var_mean(tokens, dim=(1, 2), keepdim=True, correction=0)
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return to_map(torch.addcmul(self.bias - mean * scale, tokens, scale), x)


class TransformerBlock(nn.Module):
    """On a (batch, width, H, W) map. With `local`, the global-local block; without, a ViT's plain block.

    `GLA(Z) = MSA(Z) + GN(Conv1x1(Z)) + GN(Conv3x3(Z))`, `Z' = GLA(GN(Z)) + Z`, `Z = MLP(GN(Z')) + Z'`.
    """

    def __init__(self, width: int, heads: int, dropout: float, local: bool, token_norm: bool = False) -> None:
        super().__init__()
        whole_map = local and not token_norm
        self.norm1, self.norm2 = (MapNorm(width) if whole_map else TokenNorm(width, eps=1e-6) for _ in range(2))
        self.attn = Attention(width, heads, qkv_bias=True)
        self.mlp = Mlp(width, 4 * width, drop=(dropout, 0.0))
        self.local = nn.ModuleList(_local_branch(width, kernel) for kernel in ((1, 3) if local else ()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm1(x)
        x = x + to_map(self.attn(to_tokens(normed)), x)
        for branch in self.local:
            x = x + branch(normed)
        return x + to_map(self.mlp(to_tokens(self.norm2(x))), x)


def _local_branch(width: int, kernel: int) -> nn.Module:
    norm = MapNorm(width)
    nn.init.zeros_(norm.weight)  # Starts silent, so that pretrained attention is not drowned.
    return nn.Sequential(nn.Conv2d(width, width, kernel, padding=kernel // 2, bias=False), norm)


class DecoderBlock(nn.Module):
    """Bilinear x2, concatenate the skip if there is one, two 3x3 conv-BN-ReLU."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            conv_bn_relu(in_channels + skip_channels, out_channels), conv_bn_relu(out_channels, out_channels)
        )

    def forward(self, x: torch.Tensor, skip: torch.Tensor | None) -> torch.Tensor:
        x = _doubled_in_half(x) if not torch.jit.is_scripting() and mixed_on_gpu(x) else _doubled(x)
        return self.convs(x if skip is None else torch.cat([x, skip], dim=1))


def _doubled(x: torch.Tensor) -> torch.Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=False)


def _doubled_in_half(x: torch.Tensor) -> torch.Tensor:
    """Autocast would enlarge in 32 bits what the next convolution rounds to 16."""
    half = torch.get_autocast_dtype("cuda")
    with torch.autocast("cuda", enabled=False):
        return _doubled(x.to(half, memory_format=torch.channels_last))
