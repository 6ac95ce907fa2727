"""Draws the pictures in docs/images and rewrites the factor tables in docs/envs.md.

Run it after changing an env: python docs/make_gallery.py
"""

import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stable_world import spaces
from stable_world_envs.canvas import FLOOR_PATTERNS
from stable_world_envs.push_t.block import SHAPES
from stable_world_envs.two_room.variations import AGENT_SHAPES, GOAL_MARKERS

DOCS = Path(__file__).parent
#: Each env, and the first seed of the episodes that show it.
ENVS = {"TwoRoom": 3, "PushT": 20, "Reach": 45, "PickPlace": 61}
TILE, GAP, CAPTION = 184, 6, 28
COLUMNS, SAMPLED_ROWS = 6, 2
FRAME_MS, PAUSE_MS = 80, 900


def _choices(names: Any) -> str:
    return ", ".join(f"{index} {name}" for index, name in enumerate(names))


#: What a factor's name leaves unsaid. A key is a factor of any env, or "Env factor".
NOTES = {
    "agent.position": "Start: x, y",
    "agent.shape": f"{_choices(AGENT_SHAPES)}. All collide as discs.",
    "agent.speed": "Distance a step along each axis, for an action of 1",
    "arm.damping": "Multiplies the joints' damping",
    "arm.friction": "Dry friction in the joints, N m",
    "arm.start_position": "Start of the gripper frame: x, y, z",
    "arm.strength": "Multiplies the servos' torque limits",
    "background.pattern": _choices(FLOOR_PATTERNS),
    "block.angle": "Start, in radians clockwise",
    "block.center_of_mass": "Offset from the centroid, in the block's frame",
    "block.friction": "Between the agent and the block",
    "block.mass": "In agent masses. A heavier block slows the agent more.",
    "block.position": "Start of the centroid: x, y",
    "block.shape": _choices(SHAPES),
    "door.position": "The y of each door's centre. The first `door.count` are used.",
    "door.width": "Doors that overlap become one",
    "goal.marker": _choices(GOAL_MARKERS),
    "goal.opacity": "Of the block's shadow at the goal",
    "physics.drag": "Share of its speed that a body loses in a sixth of a step",
    "physics.wind": "Added to every action",
    "wall.position": "The x of the dividing wall",
    "PushT wall.color": "The rim",
    "Reach object.size": "The ball's diameter",
    "PickPlace object.size": "The cube's side",
}


def expert_episode(env: Any, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The frames, and the goal image."""
    _, info = env.reset(seed=seed)
    frames, over = [env.render()], False
    while not over:
        _, _, terminated, truncated, info = env.step(env.unwrapped.expert_action())
        frames.append(env.render())
        over = terminated or truncated
    return frames, info["goal"]


def sampled_frame(env: Any, seed: int) -> np.ndarray:
    env.reset(seed=seed, options={"variation": ["all"]})
    return env.render()


def strip(tiles: list[np.ndarray], captions: list[str]) -> np.ndarray:
    """Tiles side by side, under their captions if there are any."""
    top = CAPTION if captions else 0
    sheet = Image.new("RGB", (len(tiles) * (TILE + GAP) + GAP, top + TILE + GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for column, tile in enumerate(tiles):
        sheet.paste(Image.fromarray(tile), (GAP + column * (TILE + GAP), top))
    for column, caption in enumerate(captions):
        pen.text((GAP + column * (TILE + GAP), top - 7), caption, "#333", font, anchor="ls")
    return np.asarray(sheet)


def grid(env: Any, frames: list[np.ndarray], goal: np.ndarray, seed: int) -> Image.Image:
    steps = np.linspace(0, len(frames) - 1, COLUMNS - 1).round().astype(int)
    captions = [f"Expert, step {step}" for step in steps]
    rows = [strip([*(frames[step] for step in steps), goal], [*captions, "Goal image"])]
    for row in range(SAMPLED_ROWS):
        tiles = [sampled_frame(env, seed + row * COLUMNS + column) for column in range(COLUMNS)]
        rows.append(strip(tiles, [] if row else ["All factors sampled"]))
    return Image.fromarray(np.vstack(rows))


def save_gif(episodes: dict[str, list[np.ndarray]], path: Path) -> None:
    length = max(map(len, episodes.values()))
    strips = [
        strip([frames[min(step, len(frames) - 1)] for frames in episodes.values()], list(episodes))
        for step in range(length)
    ]
    # One palette for all frames, so that pixels which do not change cost nothing.
    palette = Image.fromarray(np.vstack(strips[::4])).quantize(255, Image.Quantize.MAXCOVERAGE, 3)
    first, *rest = (
        Image.fromarray(each).quantize(palette=palette, dither=Image.Dither.NONE) for each in strips
    )
    durations = [FRAME_MS] * (length - 1) + [PAUSE_MS]
    first.save(path, save_all=True, append_images=rest, duration=durations, loop=0)


def _numbers(value: Any) -> str:
    texts = [f"{number:.3g}" for number in np.ravel(value).tolist()]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def _range(factor: Any) -> str:
    if isinstance(factor, spaces.RGBBox):
        return "RGB"
    if isinstance(factor, spaces.Discrete):
        return f"{factor.start} to {factor.start + factor.n - 1}"
    if np.ptp(factor.low) == np.ptp(factor.high) == 0:
        return f"{_numbers(factor.low.min())} to {_numbers(factor.high.max())}"
    return f"{_numbers(factor.low)} to {_numbers(factor.high)}"


def factor_table(name: str, env: Any) -> str:
    lines = ["| Factor | Default | Range | Notes |", "|---|---|---|---|"]
    for key, factor in spaces.factors(env.variation_space).items():
        default = "by seed" if key in env.default_variations else _numbers(factor.init_value)
        note = NOTES.get(f"{name} {key}", NOTES.get(key, ""))
        lines.append(f"| `{key}` | {default} | {_range(factor)} | {note} |")
    return "\n".join(lines)


def main(docs: Path = DOCS) -> None:
    page = (docs / "envs.md").read_text(encoding="utf-8")
    episodes = {}
    for name, seed in ENVS.items():
        env: Any = gym.make(f"sw/{name}-v0", render_mode="rgb_array")
        with env:
            env.unwrapped.set_image_shape((TILE, TILE))
            episodes[name], goal = expert_episode(env, seed)
            picture = grid(env, episodes[name], goal, seed)
            picture.save(docs / "images" / f"{name.lower()}.png", optimize=True)
            table = f"<!-- {name} -->\n\n{factor_table(name, env.unwrapped)}\n\n<!-- end -->"
            page = re.sub(f"<!-- {name} -->.*?<!-- end -->", table, page, flags=re.DOTALL)
    save_gif(episodes, docs / "images" / "rollout.gif")
    (docs / "envs.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
