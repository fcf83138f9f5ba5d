"""CPCATNet: a residual CNN, global-local transformer blocks, and a decoder with attention on its skips."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import timm
import torch
from monai.utils import str2bool
from torch import nn
from torch.nn import functional as F

from monai_ext.networks.cpcatnet_blocks import DecoderBlock, MapNorm, TransformerBlock, skip_attention
from monai_ext.networks.layers import REPLAYABLE_ENCODERS, conv_bn_relu, position_grid, resize_like
from monai_ext.networks.pretrained import pretrained_vit

#: The paper's ablations: (attention on the skips, whether the transformer blocks have local branches).
VARIANTS = {
    "TransUNet": ("none", False),
    "CPCANet": ("cpca", False),
    "GLTBTNet": ("none", True),
    "CATNet": ("channel", True),
    "SATNet": ("spatial", True),
    "MHATNet": ("cbam", True),
    "CPCATNet": ("cpca", True),
}
HEAD_WIDTH = 64
POSITION_GRID = 14


class CPCATNet(nn.Module):
    """Tumour logits (batch, 1, H, W) from slices (batch, channels, H, W); H and W are multiples of 16.

    Args:
        variant: one of `VARIANTS`, in any letter case.
        encoder: a timm ResNet; its stem and first three stages are used.
        transformer: the ViT whose weights `load_pretrained` puts in the blocks, or None to leave them random.
        width: token width, a multiple of 64; there is one attention head for every 64.
        depth: number of transformer blocks.
        decoder_widths: output channels of the four decoder blocks.
        skip_widths: if given, each skip is narrowed to this many channels first, deepest first. Attention on the
            widest map is otherwise half of a light network's time.
        dropout: inside the blocks' MLPs.
        in_channels: 3 for colour frames; otherwise the slice to outline, then any planes around it.
        planes: the channels are such planes, not colours. `load_pretrained` then starts it on the first alone.
        token_norm: global-local blocks normalise each token, as the plain blocks do, and not the whole map. Only then
            does a ViT's pretrained norm mean the same in every variant.
    """

    def __init__(
        self,
        variant: str = "CPCATNet",
        encoder: str = "resnet50.a1_in1k",
        transformer: str | None = "google/vit-base-patch16-224",
        width: int = 768,
        depth: int = 12,
        decoder_widths: Sequence[int] = (256, 128, 64, 16),
        skip_widths: Sequence[int] | None = None,
        dropout: float = 0.5,
        in_channels: int = 1,
        planes: bool = False,
        token_norm: bool = False,
    ) -> None:
        super().__init__()
        settings = {name.lower(): setting for name, setting in VARIANTS.items()}
        if str(variant).lower() not in settings:
            raise ValueError(f"CPCATNet has no variant {variant!r}; choose from {', '.join(VARIANTS)}")
        if width % HEAD_WIDTH or len(decoder_widths) != 4:
            raise ValueError(f"width must be a multiple of 64 and decoder_widths four long: {width}, {decoder_widths}")
        if not timm.is_model(encoder):
            raise ValueError(f"timm has no encoder {encoder!r}; use a name such as resnet50.a1_in1k")
        attention, local = settings[variant.lower()]
        self.encoder_name, self.transformer_name, self.in_channels = encoder, transformer, in_channels
        self.planes, self.replayable = str2bool(planes), encoder.startswith(REPLAYABLE_ENCODERS)
        self.cnn = self._create_cnn(pretrained=False)
        if self.cnn.feature_info.reduction() != [2, 4, 8, 16]:
            raise ValueError(f"the encoder {encoder!r} must have maps at strides 2, 4, 8 and 16, as a ResNet does")
        *skips, deepest = self.cnn.feature_info.channels()
        skips.reverse()
        self.embed = nn.Conv2d(deepest, width, 1)
        self.position = nn.Parameter(0.02 * torch.randn(1, width, POSITION_GRID, POSITION_GRID))
        self.blocks = nn.Sequential(
            *(TransformerBlock(width, width // HEAD_WIDTH, dropout, local, str2bool(token_norm)) for _ in range(depth))
        )
        self.norm = MapNorm(width)
        narrow = [conv_bn_relu(*pair, 1) for pair in zip(skips, skip_widths, strict=True)] if skip_widths else []
        skips = list(skip_widths or skips)
        self.attentions = nn.ModuleList(
            nn.Sequential(*narrow[i : i + 1], *skip_attention(attention, channels)) for i, channels in enumerate(skips)
        )
        inputs = [width, *decoder_widths]
        self.decoder = nn.ModuleList(DecoderBlock(inputs[i], skip, inputs[i + 1]) for i, skip in enumerate([*skips, 0]))
        self.head = nn.Conv2d(decoder_widths[-1], 1, 1)
        nn.init.constant_(self.head.get_parameter("bias"), -4.0)  # About 2 % of a slice is tumour.

    def _create_cnn(self, pretrained: bool) -> Any:
        return timm.create_model(
            self.encoder_name,
            pretrained=pretrained,
            in_chans=self.in_channels,
            features_only=True,
            out_indices=(0, 1, 2, 3),
        )

    def load_pretrained(self) -> None:
        """ImageNet weights for the CNN and, with a `transformer`, for positions, attention, MLPs and their norms."""
        self.cnn.load_state_dict(self._create_cnn(pretrained=True).state_dict())
        if (
            self.planes and self.in_channels > 1
        ):  # It starts as a network of the first plane alone, and learns to use the others.
            first = next(self.cnn.parameters()).data
            grey = next(timm.create_model(self.encoder_name, pretrained=True, in_chans=1).parameters()).data
            first.copy_(F.pad(grey, (0, 0, 0, 0, 0, self.in_channels - 1)))
        if self.transformer_name is None:
            return
        vit = pretrained_vit(self.transformer_name)
        if vit.embed_dim != self.embed.out_channels or len(vit.blocks) < len(self.blocks):
            raise ValueError(f"{self.transformer_name} has {len(vit.blocks)} blocks of width {vit.embed_dim}")
        with torch.no_grad():
            self.position.copy_(resize_like(position_grid(vit), self.position))
            for block, source in zip(self.blocks, vit.blocks, strict=False):
                for part in ("norm1", "attn", "norm2", "mlp"):
                    block.get_submodule(part).load_state_dict(source.get_submodule(part).state_dict())
                for scale, layer in ((source.ls1, "attn.proj"), (source.ls2, "mlp.fc2")):
                    if hasattr(scale, "gamma"):  # DINOv2's layer scale folds into the layer before it.
                        block.get_parameter(f"{layer}.weight").mul_(scale.gamma[:, None])
                        block.get_parameter(f"{layer}.bias").mul_(scale.gamma)

    def encoder_layers(self) -> list[list[nn.Parameter]]:
        return [list(self.cnn.parameters())]

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        if image.shape[-2] % 16 != 0 or image.shape[-1] % 16 != 0:
            raise ValueError(f"got {image.shape[-2]} x {image.shape[-1]}; resize or pad both sides to multiples of 16")
        maps = self.cnn(image)
        x = self.embed(maps[3])
        x = x + F.interpolate(self.position, size=x.shape[-2:], mode="bilinear", align_corners=False)
        x = self.norm(self.blocks(x))
        skips: list[torch.Tensor | None] = []
        for index, attention in enumerate(self.attentions):
            skips.append(attention(maps[2 - index]))
        skips.append(None)
        for index, block in enumerate(self.decoder):
            x = block(x, skips[index])
        return self.head(x)
