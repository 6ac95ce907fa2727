"""Videos of imagined frames beside the real ones."""

from collections.abc import Mapping

import numpy as np
import torch

from stable_world.comparison.predictions.clips import Batch, Predictions
from stable_world.comparison.predictions.report import BASELINE, Film
from stable_world.media import images
from stable_world.media.video import mp4_bytes

_SIDE, _FPS = 128, 4


def is_film(values: torch.Tensor) -> bool:
    return values.ndim == 5 and values.shape[2] in (1, 3)


def films_of(batch: Batch, predictions: Predictions, row: int, episode: int) -> list[Film]:
    films = []
    for column, by_model in predictions.items():
        if is_film(batch.columns[column]):
            real = batch.columns[column][row]
            imagined = {name: each[row] for name, each in by_model.items() if name != BASELINE}
            content = mp4_bytes(_side_by_side(real, imagined, batch.context), _FPS)
            films.append(Film(column, episode, batch.starts[row], content))
    return films


def _side_by_side(
    real: torch.Tensor, imagined: Mapping[str, torch.Tensor], context: int
) -> list[np.ndarray]:
    # One scale for all, so that a model's wrong brightness shows.
    known = real.float().nan_to_num()
    low, high = min(float(known.min()), 0), max(float(known.max()), 1)
    high = 255 if real.dtype == torch.uint8 else high
    zoom = -(-_SIDE // real.shape[-1])

    def panel(frame: torch.Tensor, label: str) -> np.ndarray:
        levels = ((frame.float().nan_to_num() - low) * (255 / (high - low))).round().clamp(0, 255)
        picture = images.viewable(levels.byte().movedim(0, 2)).repeat(zoom, 0).repeat(zoom, 1)
        return np.vstack([images.caption(label, picture.shape[1]), picture])

    frames = []
    for step, frame in enumerate(real, -context):
        panels = [panel(frame, f"real {step + 1:+}")]
        for name, own in imagined.items():
            panels.append(panel(frame, "context") if step < 0 else panel(own[step], str(name)))
        frames.append(np.hstack(panels))
    return frames
