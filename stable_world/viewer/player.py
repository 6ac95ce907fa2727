"""The videos and plots of some episodes, as a figure."""

import math

import numpy as np

from stable_world import pages
from stable_world.core.episode import is_action, is_view
from stable_world.core.progress import ProgressBar
from stable_world.data.reader import DatasetReader
from stable_world.data.schema import TEXT
from stable_world.media.images import viewable
from stable_world.media.video import mp4_bytes
from stable_world.viewer.episodes import REWARDS, EpisodeList

FPS = 15
MAX_ROWS = 2000
MAX_LINES = 32
#: How many values of the other columns a page takes, at about 9 bytes each.
MAX_VALUES = 2_000_000
_BOOKKEEPING = ("ep_idx", "id", "seed", "step_idx")
#: For each number of a row, its value at each step, or one value if that never changes.
_Lines = list[list[float | str | None]]


def player(reader: DatasetReader, chosen: EpisodeList, verbose: int) -> pages.Figure:
    numbers = chosen.columns["episode"].tolist()
    rows = [reader.episode_rows(number)[:MAX_ROWS] for number in numbers]
    views, (main, others, too_many) = _views(reader), _columns(reader, sum(map(len, rows)))
    episodes = []
    with ProgressBar("Filmed", len(rows), verbose) as bar:
        for number, label, its_rows in zip(numbers, chosen.labels(), rows, strict=True):
            length = reader.lengths[number]
            episodes.append(
                {
                    "number": number,
                    "label": label + f", first {MAX_ROWS} rows shown" * bool(length > MAX_ROWS),
                    "rows": len(its_rows),
                    "video": _video(reader, views, its_rows) if views else None,
                    "columns": [_column(reader, name, its_rows, length) for name in main],
                    "others": [_column(reader, name, its_rows, length) for name in others],
                }
            )
            bar.update()
    widths = {view: viewable(reader.take(view, rows[0][0])).shape[1] for view in views}
    data = {"fps": FPS, "episodes": episodes}
    html = pages.render(__package__, "player.html", data=data, views=widths, others=others)
    rest = f"To plot {', '.join(too_many)} too, view fewer episodes."
    return pages.Figure(html, rest if too_many else "")


def _views(reader: DatasetReader) -> list[str]:
    """The cameras, or else any pictures, and then the goal."""
    pictures = [name for name, kind in reader.kinds.items() if kind.is_image and name != "goal"]
    has_goal = "goal" in reader.kinds and len(reader.kinds["goal"].shape) > 1
    return ([name for name in reader.kinds if is_view(name)] or pictures) + ["goal"] * has_goal


def _columns(reader: DatasetReader, rows: int) -> tuple[list[str], list[str], list[str]]:
    """Those that are always shown, those that the reader may pick, and those that do not fit."""
    main, others, too_many, room = list[str](), list[str](), list[str](), MAX_VALUES
    for name, kind in sorted(reader.kinds.items(), key=lambda pair: math.prod(pair[1].shape)):
        size = math.prod(kind.shape) if kind.dtype.kind in "biuf" else 0
        is_left_out = kind.is_frame or kind.is_image or reader.is_mask(name) or name in _BOOKKEEPING
        if kind.dtype == TEXT:
            (others if name.endswith(".json") else main).append(name)
        elif size and (is_action(name) or name in REWARDS):
            main.append(name)
        elif size and not is_left_out:
            room -= rows * min(size, MAX_LINES)
            (others if room >= 0 else too_many).append(name)
    main.sort(key=lambda name: (reader.kinds[name].dtype == TEXT, name))
    return main, sorted(others), too_many


def _video(reader: DatasetReader, views: list[str], rows: np.ndarray) -> str:
    frames = (_side_by_side([viewable(reader.take(view, row)) for view in views]) for row in rows)
    return str(pages.data_uri(mp4_bytes(frames, FPS), "video/mp4"))


def _side_by_side(pictures: list[np.ndarray]) -> np.ndarray:
    """With grey between them, so that two pictures of a room do not look like one of two."""
    height = max(map(len, pictures))
    gap = 2 * (height // 32 + 1)
    margins = [((0, height - len(each)), (gap, 0), (0, 0)) for each in pictures]
    padded = [np.pad(*pair, constant_values=160) for pair in zip(pictures, margins, strict=True)]
    return np.hstack(padded)[:, gap:]


def _column(reader: DatasetReader, name: str, rows: np.ndarray, length: int) -> dict[str, object]:
    values, lines = reader.take(name, rows), _Lines()
    if values.dtype == TEXT:
        lines.append(list(map(str, values)))
    else:
        # Whole numbers keep their digits.
        form = ".5g" if values.dtype.kind == "f" else ".0f"
        shown = values.reshape(len(rows), -1)[:, :MAX_LINES].astype(float)
        shown[~reader.present(name, rows)] = np.nan
        if is_action(name):
            shown[length - 1 :] = np.nan
        for line in shown.T.tolist():
            lines.append([float(format(v, form)) if math.isfinite(v) else None for v in line])
    lines = [line if len(set(line)) > 1 else line[:1] for line in lines]
    return {"name": name, "size": values[0:1].size, "lines": lines}
