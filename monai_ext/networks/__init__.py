"""The networks. Each maps (batch, channels, H, W) to logits (batch, 1, H, W) and is built without downloading.

`load_pretrained()` fetches the initial weights, and `encoder_layers()` lists the pretrained part from input to output.
"""

from monai_ext.networks.cpcatnet import CPCATNet
from monai_ext.networks.padded import Padded
from monai_ext.networks.sdaformer import SDAFormer

__all__ = ["CPCATNet", "Padded", "SDAFormer"]
