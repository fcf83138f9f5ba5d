"""SDAFormer's second question: not where a polyp would be, but whether there is one."""

import torch
from torch import nn
from torch.nn import functional as F

from monai_ext.networks.layers import resize_like


class PresenceHead(nn.Module):
    """Rates what the outline marks, from the encoder's features. `cap` gives the rating as a logit map.

    Buffers, which `lesionseg.remake.calibration` fits; as they start, they change nothing:
        calibration: the scale and shift that make a rating the log-odds of a real polyp.
        typical, whitening: the mean of endoscopy frames' pooled features, and a matrix that whitens them.
        furthest: the whitened distance past which a picture is not endoscopy.
    """

    calibration: torch.Tensor
    typical: torch.Tensor
    whitening: torch.Tensor
    furthest: torch.Tensor

    def __init__(self, channels: int, hidden: int = 128, reach: float = 0.15) -> None:
        super().__init__()
        self.local, self.whole = nn.Conv2d(channels, hidden, 1), nn.Conv2d(channels, hidden, 1)
        self.head = nn.Conv2d(hidden, 1, 1)
        #: The deviation of the window that ratings are pooled in, as a share of the frame's side.
        self.reach = reach
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("typical", torch.zeros(channels))
        self.register_buffer("whitening", torch.zeros(channels, channels))
        self.register_buffer("furthest", torch.tensor(1.0))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """A map whose mean over an outline is that outline's raw rating."""
        if self.training:  # Whatever users train on is endoscopy to them, however new it is to these weights.
            self.furthest.copy_(torch.maximum(self.furthest, 1.25 * self.distance(features.detach()).median()))
        return self.head(F.gelu(self.local(features) + self.whole(features.mean(dim=(2, 3), keepdim=True))))

    def distance(self, features: torch.Tensor) -> torch.Tensor:
        """How unlike endoscopy each picture is; about 1 for the frames that the buffers were fitted on."""
        whitened = ((features.float().mean(dim=(2, 3)) - self.typical)[:, :, None] * self.whitening).sum(dim=1)
        return whitened.square().mean(dim=1).sqrt()

    def pooled(self, features: torch.Tensor, outline: torch.Tensor) -> torch.Tensor:
        """At each place, the raw rating of what `outline` marks nearby."""
        ratings = self.forward(features).float()
        finer = F.interpolate(outline.float().sigmoid().square(), [4 * ratings.shape[2], 4 * ratings.shape[3]])
        marked = F.avg_pool2d(finer, 4) + 1e-6
        return self._blurred(ratings * marked) / self._blurred(marked)

    def cap(self, features: torch.Tensor, outline: torch.Tensor) -> torch.Tensor:
        """The highest logit that each pixel of `outline` deserves."""
        rating = self.pooled(features, outline) * self.calibration[0] + self.calibration[1]
        is_endoscopy = 100 * (1 - self.distance(features) / self.furthest)
        return resize_like(torch.minimum(rating, is_endoscopy[:, None, None, None]), outline)

    def _blurred(self, values: torch.Tensor) -> torch.Tensor:
        """By sums of products, which mixed precision leaves in 32 bits."""
        for _ in range(2):
            at = torch.arange(values.shape[3], device=values.device) / values.shape[3]
            window = (-(((at[:, None] - at) / self.reach) ** 2) / 2).exp()
            values = (values[..., None] * window).sum(dim=3).transpose(2, 3)
        return values
