"""SDAFormer's second question: not where a polyp would be, but whether there is one."""

import torch
from torch import nn
from torch.nn import functional as F

from monai_ext.networks.layers import resize_like


class PresenceHead(nn.Module):
    """Rates what the outline marks, from the encoder's four maps. `cap` gives the rating as a logit map.

    Args:
        channels: of those maps. The third is rated, and the first three say whether the picture is endoscopy.
        reach: the deviation of the window that ratings are pooled in, as a share of the frame's side.

    Its buffers are fitted after training; as they start, they change nothing. `calibration` is the two slopes and the
    intercept that turn `evidence` into the log-odds of a real polyp. `centre`, `direction` and `offset` are a linear
    test for endoscopy.
    """

    calibration: torch.Tensor
    centre: torch.Tensor
    direction: torch.Tensor
    offset: torch.Tensor

    def __init__(self, channels: list[int], hidden: int = 128, reach: float = 0.15) -> None:
        super().__init__()
        self.local, self.whole = nn.Conv2d(channels[2], hidden, 1), nn.Conv2d(channels[2], hidden, 1)
        self.head, self.reach = nn.Conv2d(hidden, 1, 1), reach
        self.register_buffer("calibration", torch.tensor([1.0, 0.0, 0.0]))
        self.register_buffer("centre", torch.zeros(sum(channels[:3])))
        self.register_buffer("direction", torch.zeros(sum(channels[:3])))
        self.register_buffer("offset", torch.tensor(20.0))

    def forward(self, stages: list[torch.Tensor]) -> torch.Tensor:
        """A map whose mean over an outline is that outline's raw rating."""
        if self.training:  # Whatever users train on is endoscopy to them, however new it is to these weights.
            self.offset.add_((2 - self.is_endoscopy(stages).detach().median()).clamp(min=0))
        return self.head(F.gelu(self.local(stages[2]) + self.whole(stages[2].mean(dim=(2, 3), keepdim=True))))

    def summary(self, stages: list[torch.Tensor]) -> torch.Tensor:
        """(batch, features): what the test for endoscopy looks at."""
        return torch.cat([stage.float().mean(dim=(2, 3)) for stage in stages[:3]], dim=1)

    def is_endoscopy(self, stages: list[torch.Tensor]) -> torch.Tensor:
        """Each picture's log-odds."""
        return ((self.summary(stages) - self.centre) * self.direction).sum(dim=1) + self.offset

    def evidence(self, stages: list[torch.Tensor], outline: torch.Tensor) -> torch.Tensor:
        """Two channels: at each place, the mean raw rating and the mean logit of what `outline` marks nearby."""
        ratings = self.forward(stages).float()
        logits = F.interpolate(outline.float(), [4 * ratings.shape[2], 4 * ratings.shape[3]])
        weights = logits.sigmoid().square() + 1e-6
        marked = F.avg_pool2d(weights, 4)
        return self._blurred(torch.cat([ratings * marked, F.avg_pool2d(logits * weights, 4)], 1)) / self._blurred(
            marked
        )

    def cap(self, stages: list[torch.Tensor], outline: torch.Tensor) -> torch.Tensor:
        """The highest logit that each pixel of `outline` deserves."""
        rating = (self.evidence(stages, outline) * self.calibration[:2, None, None]).sum(1, True) + self.calibration[2]
        # Steep, so that it decides near its boundary and leaves the ratings of clear endoscopy alone.
        return resize_like(torch.minimum(rating, 4 * self.is_endoscopy(stages)[:, None, None, None]), outline)

    def _blurred(self, values: torch.Tensor) -> torch.Tensor:
        """By sums of products, which mixed precision leaves in 32 bits."""
        for _ in range(2):
            at = torch.arange(values.shape[3], device=values.device) / values.shape[3]
            window = (-(((at[:, None] - at) / self.reach) ** 2) / 2).exp()
            values = (values[..., None] * window).sum(dim=3).transpose(2, 3)
        return values
