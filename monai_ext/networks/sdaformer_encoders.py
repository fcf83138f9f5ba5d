"""timm encoders as four feature maps, finest first."""

from __future__ import annotations

from typing import Any

import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.nn import functional as F

from monai_ext.networks.layers import conv_bn_relu, position_grid, resize_like, to_map, to_tokens


def build_encoder(name: str) -> StagedEncoder | ViTEncoder:
    if not timm.is_model(name):
        raise ValueError(f"timm has no encoder {name!r}; use a name such as pvt_v2_b2.in1k")
    with torch.device("meta"):
        plain_vit = isinstance(timm.create_model(name), VisionTransformer)
    return ViTEncoder(name) if plain_vit else StagedEncoder(name)


class StagedEncoder(nn.Module):
    """The last four stages of a hierarchical encoder such as PVTv2, ConvNeXt, ResNet or Swin."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.body = self._create(pretrained=False)
        self.channels: list[int] = self.body.feature_info.channels()
        self.channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")

    def _create(self, pretrained: bool) -> Any:
        any_size = {"strict_img_size": False} if self.name.startswith("swin") else {}
        try:
            return timm.create_model(
                self.name, pretrained=pretrained, features_only=True, out_indices=(-4, -3, -2, -1), **any_size
            )
        except (IndexError, AssertionError) as error:
            raise ValueError(f"the encoder {self.name!r} does not have four stages") from error

    def load_pretrained(self) -> None:
        self.body.load_state_dict(self._create(pretrained=True).state_dict())

    def layers(self) -> list[list[nn.Parameter]]:
        return [parameters for child in self.body.children() if (parameters := list(child.parameters()))]

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        maps = self.body(x)
        return [stage.permute(0, 3, 1, 2) for stage in maps] if self.channels_last else maps


class ViTEncoder(nn.Module):
    """A plain ViT, which has one scale, tapped after each third of its blocks.

    The first two taps are unfolded to 4 and 2 times the token grid, the last is used as it is and pooled. A small
    convolutional stem joins the finest map, because tokens alone place an edge only coarsely.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        vit = timm.create_model(name)
        width, depth = vit.embed_dim, len(vit.blocks)
        self.patch: int = vit.patch_embed.patch_size[0]
        self.taps: list[int] = [round(depth * third / 3) - 1 for third in (1, 2, 3)]
        self.embed, self.norm_pre, self.blocks, self.norm = vit.patch_embed.proj, vit.norm_pre, vit.blocks, vit.norm
        self.position = nn.Parameter(position_grid(vit))
        self.prefix = nn.Parameter(_prefix_tokens(vit))
        self.tap_norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.unfold4 = nn.Sequential(nn.Conv2d(width, 32 * 16, 1), nn.PixelShuffle(4))
        self.unfold2 = nn.Sequential(nn.Conv2d(width, 64 * 4, 1), nn.PixelShuffle(2))
        self.stem = nn.Sequential(conv_bn_relu(3, 16, stride=2), conv_bn_relu(16, 32, stride=2), conv_bn_relu(32, 32))
        self.channels: list[int] = [64, 64, width, width]

    def load_pretrained(self) -> None:
        vit = timm.create_model(self.name, pretrained=True)
        self.embed.load_state_dict(vit.patch_embed.proj.state_dict())
        for part in ("norm_pre", "blocks", "norm"):
            self.get_submodule(part).load_state_dict(vit.get_submodule(part).state_dict())
        with torch.no_grad():
            self.position.copy_(position_grid(vit))
            self.prefix.copy_(_prefix_tokens(vit))

    def layers(self) -> list[list[nn.Parameter]]:
        embedding = [self.position, self.prefix, *self.embed.parameters(), *self.norm_pre.parameters()]
        blocks = [list(block.parameters()) for block in self.blocks]
        return [embedding, *blocks[:-1], [*blocks[-1], *self.norm.parameters()]]

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        grid = self.embed(self.fitted(x))
        tokens = self.tokens(grid + self.position_at(grid.shape[-2], grid.shape[-1]))
        tapped = []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.taps:
                tapped.append(tokens)
        return self.maps(tapped, grid, x)

    def fitted(self, x: torch.Tensor) -> torch.Tensor:
        """Resized to whole patches."""
        size = [(side + self.patch // 2) // self.patch * self.patch for side in x.shape[-2:]]
        return F.interpolate(x, size=size, mode="bilinear", align_corners=False)

    def position_at(self, rows: int, columns: int) -> torch.Tensor:
        return F.interpolate(self.position, size=[rows, columns], mode="bicubic", align_corners=False)

    def tokens(self, grid: torch.Tensor) -> torch.Tensor:
        return self.norm_pre(torch.cat([self.prefix.expand(grid.shape[0], -1, -1), to_tokens(grid)], dim=1))

    def maps(self, tapped: list[torch.Tensor], grid: torch.Tensor, x: torch.Tensor) -> list[torch.Tensor]:
        tapped = [tokens[:, self.prefix.shape[1] :] for tokens in tapped]
        fine = self.unfold4(to_map(self.tap_norms[0](tapped[0]), grid))
        middle = self.unfold2(to_map(self.tap_norms[1](tapped[1]), grid))
        deep = to_map(self.norm(tapped[2]), grid)
        fine = torch.cat([fine, resize_like(self.stem(x), fine)], dim=1)
        return [fine, middle, deep, F.avg_pool2d(deep, 2, ceil_mode=True)]


def _prefix_tokens(vit: VisionTransformer) -> torch.Tensor:
    """The class and register tokens, with their position embedding added."""
    own = [token for token in (vit.cls_token, vit.reg_token) if token is not None]
    tokens = torch.cat([vit.pos_embed[:, :0], *own], dim=1)
    return (tokens if vit.no_embed_class else tokens + vit.pos_embed[:, : tokens.shape[1]]).detach()
