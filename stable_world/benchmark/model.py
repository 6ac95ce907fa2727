"""The model that every backend feeds: a small action-chunking transformer."""

import torch
from torch import nn

_WIDTH, _GRID = 64, 4


class ChunkTransformer(nn.Module):
    """Image patches and the state go in; one learned query for each action comes out."""

    def __init__(
        self, image_shape: tuple[int, int, int], state_size: int, action_size: int, chunk: int
    ) -> None:
        super().__init__()
        patch = tuple(max(1, side // (2 * _GRID)) for side in image_shape[1:])
        self.patches = nn.Sequential(
            nn.Conv2d(image_shape[0], _WIDTH, (patch[0], patch[1]), (patch[0], patch[1])),
            nn.AdaptiveAvgPool2d(_GRID),
            nn.Flatten(2),
        )
        self.state = nn.Linear(state_size, _WIDTH)
        self.places = nn.Parameter(0.02 * torch.randn(_GRID**2 + 1, _WIDTH))
        self.queries = nn.Parameter(torch.randn(chunk, _WIDTH))
        self.transformer = nn.Transformer(_WIDTH, 4, 1, 1, 2 * _WIDTH, 0.0, batch_first=True)
        self.head = nn.Linear(_WIDTH, action_size)

    def forward(self, image: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        tokens = torch.cat([self.patches(image).mT, self.state(state)[:, None]], 1) + self.places
        return self.head(self.transformer(tokens, self.queries.expand(len(state), -1, -1)))
