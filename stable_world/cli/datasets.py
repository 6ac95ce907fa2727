"""The commands that look at datasets, check them and copy them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import gymnasium as gym
import numpy as np

import stable_world as sw
from stable_world.cli import inputs
from stable_world.cli.command import Answer, Commands
from stable_world.data.paths import dataset_path
from stable_world.errors import DatasetError, NotFoundError, UsageError
from stable_world.media.codec import CODECS

_COPYING = ("columns", "skip_keys", "frames", "archive", "overwrite", "verbose")


def register(commands: Commands) -> None:
    add = commands.add("inspect", inspect).add_argument
    add("dataset", help=inputs.DATASET_HELP)
    add("--sort-by", help="list every episode, by episode, length, outcome, return or seed")
    add("--descending", action="store_true", help="put the highest first")

    add = commands.add("view", view).add_argument
    add("dataset", help=inputs.DATASET_HELP)
    add("--out", help="the page's path; by default the dataset's name with .html, in this folder")
    add("--sample", type=int, help="how many episodes play; by default 24, or what fits in 10 MB")
    add("--episodes", help="play these episodes, as in 0-9,20, or failure or success")

    add = commands.add("check", check).add_argument
    add("subject", help="a Gymnasium id, or a dataset's name or path")
    add("--env", help="the env to replay a dataset on, if it is not a built-in one")
    add("--env-args", metavar="JSON", help=inputs.ENV_ARGS_HELP)
    add("--image", default="128", metavar="HxW", help="the size of an env's frames, or none")
    add("--skip-keys", nargs="+", default=(), metavar="KEY", help="keys not to check")

    add = (parser := commands.add("merge", merge)).add_argument
    add("sources", nargs="+", help="the datasets to join, in order")
    add("--out", required=True, help="the new dataset's name or path")
    _add_copying(parser)

    add = (parser := commands.add("repack", repack)).add_argument
    add("source", help=inputs.DATASET_HELP)
    add("target", help="the new dataset's name or path")
    add("--episodes", help="copy only these episodes, as in 0-9,20")
    add("--skip-damaged", action="store_true", help="leave damaged episodes out, and copy the rest")
    add("--trim", metavar="RULE", help="cut episodes' starts and ends: idle, or MODULE:FUNCTION")
    words, replace = ("COLUMN", "OLD", "NEW"), "replace a text; repeat it for each"
    add("--relabel", nargs=3, action="append", metavar=words, help=replace)
    _add_copying(parser)

    add = (parser := commands.add("split", split)).add_argument
    add("source", help=inputs.DATASET_HELP)
    add("first", help="the name or path for the part to train on")
    add("rest", help="the name or path for the part that is held out")
    add("--fraction", type=float, default=0.8, help="the first part's share")
    add("--by", metavar="COLUMN", help="divide this column's values, such as whole tasks")
    add("--seed", type=int, default=0, help="decides which are held out")
    _add_copying(parser)


def _add_copying(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--columns", nargs="+", metavar="KEY", help="keep only these columns")
    add("--skip-keys", nargs="+", default=(), metavar="KEY", help="leave these columns out")
    add("--archive", action="store_true", help="make the smallest file, which is slow to sample")
    add("--frames", choices=CODECS, help="how to store colour frames; by default as they are")
    add("--overwrite", action="store_true", help="replace the new dataset if it exists")


def inspect(arguments: Namespace) -> Answer:
    """Print a dataset's columns, size and origin, and each episode's length and outcome."""
    order = inputs.picked(arguments, "sort_by", "descending")
    return Answer.of_report(sw.inspect_dataset(arguments.dataset, **order))


def view(arguments: Namespace) -> Answer:
    """Write an offline page that plays a dataset's episodes."""
    reader = sw.data.DatasetReader(arguments.dataset)
    given = arguments.episodes
    episodes = given if given in ("failure", "success") else inputs.episode_numbers(given)
    out = arguments.out or Path(f"{reader.path.stem}.html")
    return Answer.of_path(
        sw.view_dataset(
            reader, out, sample=arguments.sample, episodes=episodes, verbose=arguments.verbose
        )
    )


def check(arguments: Namespace) -> Answer:
    """Check that an env is reproducible, or audit a dataset."""
    subject, keywords = arguments.subject, inputs.picked(arguments, "skip_keys")
    keywords["env_kwargs"] = inputs.json_object(arguments.env_args, "--env-args")
    if subject in gym.registry or (
        ":" in subject and not ("://" in subject or Path(subject).exists())
    ):
        inputs.import_env_module(subject)
        shape = inputs.image_shape(arguments.image)
        report = sw.check_env(subject, image_shape=shape, **keywords)
    else:
        inputs.import_env_module(arguments.env or "")
        try:
            report = sw.check_dataset(subject, arguments.env, verbose=arguments.verbose, **keywords)
        except NotFoundError as error:
            raise UsageError(f"{subject!r} is not a registered env. {error}") from error
    return Answer.of_report(report, report.ok)


def merge(arguments: Namespace) -> Answer:
    """Join datasets without recompressing them."""
    options = inputs.picked(arguments, *_COPYING)
    return Answer.of_path(sw.data.merge(arguments.sources, arguments.out, **options))


def repack(arguments: Namespace) -> Answer:
    """Copy a dataset or a part of it, and trim its episodes or mend its texts on the way."""
    episodes = inputs.episode_numbers(arguments.episodes)
    options = inputs.picked(arguments, *_COPYING, "skip_damaged")
    trim = inputs.function_of(arguments.trim) if ":" in (arguments.trim or "") else arguments.trim
    relabel: dict[str, dict[str, str]] = {}
    for column, old, new in arguments.relabel or ():
        if relabel.setdefault(column, {}).setdefault(old, new) != new:
            raise UsageError(f"--relabel gives {old!r} two new texts. Give it one.")
    options |= {"episodes": episodes, "trim": trim, "relabel": relabel or None}
    return Answer.of_path(sw.data.repack(arguments.source, arguments.target, **options))


def split(arguments: Namespace) -> Answer:
    """Copy a dataset into a part to train on and a part that is held out."""
    from stable_world.data.splitting import split_episodes  # --help loads no h5py.

    reader = sw.data.DatasetReader(arguments.source)
    paths = {side: dataset_path(getattr(arguments, side), None) for side in ("first", "rest")}
    if len({*map(Path.resolve, paths.values())} - {Path(str(reader.path)).resolve()}) < 2:
        raise UsageError("The source and its two parts need three names.")
    if paths["rest"].exists() and not arguments.overwrite:
        raise DatasetError(f"{paths['rest']} exists. Use another name, or --overwrite.")
    rule = inputs.picked(arguments, "fraction", "seed", "by")
    parts = split_episodes(reader, np.arange(len(reader.lengths)), **rule)
    lines, data = [], {}
    for (side, path), episodes in zip(paths.items(), parts, strict=True):
        sw.data.repack(reader, path, episodes=episodes, **inputs.picked(arguments, *_COPYING))
        lines.append(f"{path}: {len(episodes):,} of {len(reader.lengths):,} episodes")
        data[side] = {"path": str(path), "episodes": episodes.tolist()}
    return Answer("\n".join(lines), data)
