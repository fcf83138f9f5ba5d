"""Small pieces that both networks use."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

#: The timm encoders known to launch the same kernels for every batch, so that a GPU can record and replay them.
REPLAYABLE_ENCODERS = ("resnet", "pvt_v2", "vit_small_patch14_dinov2", "convnext_")


def conv_bn_relu(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def mixed(x: torch.Tensor) -> bool:
    """Whether to take the paths for 16-bit floats. Exact fp32 and an export take the plain ones.

    TorchScript leaves a path out only if the caller tests `torch.jit.is_scripting` itself.
    """
    if torch.jit.is_scripting():  # It compiles this function even so, and cannot compile the last line.
        return False
    return torch.is_autocast_enabled(x.device.type) and not torch.jit.is_tracing()


def mixed_on_gpu(x: torch.Tensor) -> bool:
    return x.is_cuda and mixed(x)


def resize_like(x: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return F.interpolate(x, size=like.shape[-2:], mode="bilinear", align_corners=False)


def channel_mean_and_max(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.mean(dim=1, keepdim=True), x.amax(dim=1, keepdim=True)], dim=1)


def to_tokens(x: torch.Tensor) -> torch.Tensor:
    """(batch, channels, H, W) to (batch, H * W, channels)."""
    return x.flatten(2).transpose(1, 2)


def to_map(tokens: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """(batch, H * W, channels) to (batch, channels, H, W), with the H and W of `like`."""
    return tokens.reshape(-1, like.shape[-2], like.shape[-1], tokens.shape[-1]).permute(0, 3, 1, 2)


def position_grid(vit: nn.Module) -> torch.Tensor:
    """A timm ViT's position embedding as a (1, width, H, W) map, without its class token's."""
    rows, columns = vit.get_submodule("patch_embed").grid_size  # type: ignore[misc]
    embedding = vit.get_parameter("pos_embed").detach()[:, -int(rows * columns) :]
    return embedding.reshape(1, int(rows), int(columns), -1).permute(0, 3, 1, 2).contiguous()
