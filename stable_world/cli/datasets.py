"""The commands that look at datasets, check them and copy them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import gymnasium as gym

import stable_world as sw
from stable_world.cli import inputs
from stable_world.cli.command import Answer, Commands
from stable_world.errors import NotFoundError, UsageError
from stable_world.media.codec import CODECS

_DATASET = "a name, a path, a folder or glob of shards, or a URL"
_EPISODES = "numbers and ranges, as in 0-9,20"
_COPYING = ("columns", "skip_keys", "frames", "archive", "overwrite", "verbose")


def register(commands: Commands) -> None:
    parser = commands.add("inspect", inspect)
    parser.add_argument("dataset", help=_DATASET)
    parser.add_argument("--sort-by", help="list all, by episode, length, outcome, return or seed")
    parser.add_argument("--descending", action="store_true", help="put the highest first")

    parser = commands.add("view", view)
    parser.add_argument("dataset", help=_DATASET)
    parser.add_argument("--out", help="default: the dataset's name with .html, in this folder")
    parser.add_argument("--sample", type=int, default=24, help="how many episodes; default: 24")
    parser.add_argument("--episodes", help=_EPISODES)

    parser = commands.add("check", check)
    parser.add_argument("subject", help="a Gymnasium id, or a dataset's name or path")
    parser.add_argument("--env", help="what to replay a dataset on, if it is not built in")
    parser.add_argument("--env-args", metavar="JSON", help="the env's arguments, or their file")
    parser.add_argument("--image", default="128", metavar="HxW", help="for an env; default: 128")
    parser.add_argument("--skip-keys", nargs="+", default=(), metavar="KEY")

    parser = commands.add("merge", merge)
    parser.add_argument("sources", nargs="+", help="datasets, in order")
    parser.add_argument("--out", required=True, help="the new dataset")
    _add_copying(parser)

    parser = commands.add("repack", repack)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--episodes", help=_EPISODES)
    parser.add_argument("--skip-damaged", action="store_true", help="rescue the other episodes")
    _add_copying(parser)


def _add_copying(parser: ArgumentParser) -> None:
    parser.add_argument("--columns", nargs="+", metavar="KEY", help="keep only these")
    parser.add_argument("--skip-keys", nargs="+", default=(), metavar="KEY")
    parser.add_argument("--archive", action="store_true", help="smallest, and slow to sample")
    parser.add_argument("--frames", choices=CODECS, help="for camera images; default: as they are")
    parser.add_argument("--overwrite", action="store_true")


def inspect(arguments: Namespace) -> Answer:
    """Print a dataset's columns, size and origin, and each episode's length and outcome."""
    order = inputs.picked(arguments, "sort_by", "descending")
    return Answer.of_report(sw.inspect_dataset(arguments.dataset, **order))


def view(arguments: Namespace) -> Answer:
    """Write an offline page that plays a dataset's episodes."""
    reader = sw.data.DatasetReader(arguments.dataset)
    episodes = inputs.episode_numbers(arguments.episodes)
    out = arguments.out or Path(f"{reader.path.stem}.html")
    return Answer.of_path(
        sw.view_dataset(
            reader, out, sample=arguments.sample, episodes=episodes, verbose=arguments.verbose
        )
    )


def check(arguments: Namespace) -> Answer:
    """Check that an env is reproducible, or audit a dataset."""
    subject, skip_keys = arguments.subject, arguments.skip_keys
    if subject in gym.registry or (
        ":" in subject and not ("://" in subject or Path(subject).exists())
    ):
        inputs.import_env_module(subject)
        keywords = inputs.env_arguments(arguments.env_args, sw.check_env)
        shape = inputs.image_shape(arguments.image)
        report = sw.check_env(subject, image_shape=shape, skip_keys=skip_keys, **keywords)
    else:
        inputs.import_env_module(arguments.env or "")
        keywords = inputs.env_arguments(arguments.env_args, sw.check_dataset)
        keywords |= {"skip_keys": skip_keys, "verbose": arguments.verbose}
        try:
            report = sw.check_dataset(subject, arguments.env, **keywords)
        except NotFoundError as error:
            raise UsageError(f"{subject!r} is not a registered env. {error}") from error
    return Answer.of_report(report, report.ok)


def merge(arguments: Namespace) -> Answer:
    """Join datasets without recompressing them."""
    options = inputs.picked(arguments, *_COPYING)
    return Answer.of_path(sw.data.merge(arguments.sources, arguments.out, **options))


def repack(arguments: Namespace) -> Answer:
    """Copy a dataset, or part of it, into the fastest layout or the smallest."""
    episodes = inputs.episode_numbers(arguments.episodes)
    options = inputs.picked(arguments, *_COPYING, "skip_damaged")
    options["episodes"] = episodes
    return Answer.of_path(sw.data.repack(arguments.source, arguments.target, **options))
