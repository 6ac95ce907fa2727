"""The two checkpoint checks."""

import contextlib
from argparse import Namespace

import stable_world as sw
from stable_world.cli import inputs
from stable_world.cli.command import Answer, Commands
from stable_world.errors import UsageError


def register(commands: Commands) -> None:
    parser = commands.add("pipeline-check", pipeline_check)
    parser.add_argument("reference", help="a checkpoint's folder, or a weights file")
    parser.add_argument("variants", nargs="+", metavar="[NAME=]CHECKPOINT")
    parser.add_argument("--env", help="compare predictions on this env too")
    parser.add_argument("--load", metavar="MODULE:FUNCTION", help="from a folder to a policy")
    parser.add_argument("--scenes", type=int, default=8, help="default: 8")
    parser.add_argument("--frames", type=int, nargs="+", default=[0, 20, 40, 60, 80])
    parser.add_argument("--chunk", type=int, default=50, help="default: 50")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--site", help="the MuJoCo site to follow")
    parser.add_argument("--out", help="a folder for the report")
    inputs.add_world_arguments(parser)

    parser = commands.add("verify-checkpoint", verify_checkpoint)
    parser.add_argument(
        "arguments", metavar="MODULE:FUNCTION", help="returns sw.verify_checkpoint's arguments"
    )
    parser.add_argument("--out", help="a folder for the report")


def pipeline_check(arguments: Namespace) -> Answer:
    """Say how checkpoints differ from a reference."""
    with contextlib.ExitStack() as stack:
        report = sw.pipeline_check(
            arguments.reference,
            inputs.named(arguments.variants),
            arguments.env and stack.enter_context(inputs.world_of(arguments.env, arguments)),
            arguments.load and inputs.function_of(arguments.load),
            options=inputs.json_object(arguments.options, "--options"),
            **inputs.picked(arguments, "scenes", "frames", "chunk", "seed", "site", "out"),
        )
    return Answer.of_report(report, report.ok)


def verify_checkpoint(arguments: Namespace) -> Answer:
    """Prove that your training code restores its model exactly."""
    given = inputs.call_without_arguments(arguments.arguments)
    if error := inputs.misfit(sw.verify_checkpoint, given):
        raise UsageError(
            f"{arguments.arguments} must return a dict of sw.verify_checkpoint's arguments: {error}"
        )
    report = sw.verify_checkpoint(**{"out": arguments.out, **given, "raises": False})
    return Answer.of_report(report, report.ok)
