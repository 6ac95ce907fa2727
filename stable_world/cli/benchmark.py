"""The three steps of the storage benchmark."""

from argparse import Namespace
from pathlib import Path

import stable_world as sw
from stable_world.cli import inputs
from stable_world.cli.command import Answer, Commands


def register(commands: Commands) -> None:
    steps = commands.group("bench", "Measure how fast storage backends feed training.")
    add = steps.add("prepare", prepare).add_argument
    add("definition", help='a JSON file, such as {"dataset": "rooms", "steps": 10}')
    add("folder", help="a new folder for the experiment")

    add = steps.add("run", run).add_argument
    add("folder", help="the experiment's folder")
    add("backend", help="one of the definition's backends, such as stable-world or h5py")
    add("--rounds", type=int, default=3, help="how often the training is timed")
    add("--model", metavar="MODULE:FACTORY", help="your model, in place of a small transformer")
    add("--device", default="cpu", help="the torch device to train on")

    add = steps.add("compare", compare).add_argument
    add("results", nargs="+", type=Path, help="the experiment's folder, or result files")
    add("--out", help=inputs.REPORT_HELP)


def prepare(arguments: Namespace) -> Answer:
    """Fix an experiment's choices, and copy its data into each backend."""
    definition, folder = arguments.definition, arguments.folder
    return Answer.of_path(sw.benchmark.prepare(definition, folder, verbose=arguments.verbose))


def run(arguments: Namespace) -> Answer:
    """Time the training on one backend."""
    options = inputs.picked(arguments, "rounds", "device", "verbose")
    model = arguments.model and inputs.function_of(arguments.model)
    return Answer.of_path(
        sw.benchmark.run(arguments.folder, arguments.backend, model=model, **options)
    )


def compare(arguments: Namespace) -> Answer:
    """Give ratios between the backends that did the same work."""
    first, *others = arguments.results
    results = first if first.is_dir() and not others else arguments.results
    report = sw.benchmark.compare(results, out=arguments.out)
    return Answer.of_report(report, report.ok)
