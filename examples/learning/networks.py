"""Networks that are small enough to train on a CPU."""

import torch
from torch import nn


class Keypoints(nn.Module):
    """Turns uint8 frames, ``(..., 3, H, W)``, into the coordinates of a few learned points.

    Each point is the centre of mass of a feature map (a spatial softmax), so the network need not
    learn to turn places into numbers. Nothing tells it what to look at.
    """

    def __init__(self, count=4):
        super().__init__()
        self.size = 2 * count
        self.maps = nn.Sequential(
            nn.Conv2d(3, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 16, 4, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, count, 1),
        )
        # A fixed scale, so that a world model cannot lower its error by shrinking the points.
        self.standardize = nn.BatchNorm1d(self.size, affine=False)

    def forward(self, frames):
        maps = self.maps(frames.flatten(0, -4) / 127.5 - 1)
        axes = (torch.linspace(-1, 1, side, device=maps.device) for side in maps.shape[2:])
        points = maps.flatten(2).softmax(-1) @ torch.cartesian_prod(*axes)
        return self.standardize(points.flatten(1)).unflatten(0, frames.shape[:-3])


def mlp(inputs, width, outputs):
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )


def newest_frame(frames):
    """From a World's ``(..., history, H, W, 3)`` to a dataset's channel order."""
    return frames[..., -1, :, :, :].movedim(-1, -3)
