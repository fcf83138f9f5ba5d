"""A pretrained ViT in timm's layout, from timm's own catalogue or from a Transformers checkpoint."""

from __future__ import annotations

import json
from pathlib import Path

import timm
import torch
from timm.models.vision_transformer import VisionTransformer

_BLOCK_PARTS = {
    "norm1": "layernorm_before",
    "attn.proj": "attention.output.dense",
    "norm2": "layernorm_after",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}


def pretrained_vit(name: str) -> VisionTransformer:
    """`name` is a timm model, or `owner/model` on Hugging Face; of the latter, blocks and positions are loaded."""
    if "/" not in name:
        return timm.create_model(name, pretrained=True)
    from huggingface_hub import hf_hub_download  # Both come with timm.
    from safetensors.torch import load_file

    config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    source = {
        key.removeprefix("vit."): value for key, value in load_file(hf_hub_download(name, "model.safetensors")).items()
    }
    vit = VisionTransformer(
        img_size=config["image_size"],
        patch_size=config["patch_size"],
        embed_dim=config["hidden_size"],
        depth=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
    )
    for index, block in enumerate(vit.blocks):
        layer, state = f"encoder.layer.{index}", dict[str, torch.Tensor]()
        for kind in ("weight", "bias"):
            state |= {f"{ours}.{kind}": source[f"{layer}.{theirs}.{kind}"] for ours, theirs in _BLOCK_PARTS.items()}
            thirds = [source[f"{layer}.attention.attention.{third}.{kind}"] for third in ("query", "key", "value")]
            state[f"attn.qkv.{kind}"] = torch.cat(thirds)
        block.load_state_dict(state)
    vit.pos_embed.data.copy_(source["embeddings.position_embeddings"])
    return vit
