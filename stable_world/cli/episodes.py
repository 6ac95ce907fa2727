"""The commands that run episodes."""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

import stable_world as sw
from stable_world.cli import inputs, scenarios
from stable_world.cli.command import Answer, Commands
from stable_world.core.seeding import EVALUATION_SEED
from stable_world.errors import UsageError, unknown_name
from stable_world.media.codec import CODECS

_METRIC_HELP = (
    "what to score: success, return, length, steps_to_success or an info key; by default success, "
    "or return if neither the env nor --success defines it"
)
_POLICIES_HELP = f"each as [NAME=]POLICY, where POLICY is {inputs.POLICY_HELP}"
_EPISODES_HELP = "how many for a policy; by default 100, or as a benchmark has"
_SEED_HELP = "episode i has this seed plus i"
_SAME_HELP = "your word that saved episodes are this policy's"
_RECORD_HELP = "what --out keeps of episodes: small columns (the default), frames too, or scores"
_VARIATIONS_HELP = "rerun with each varied: a name, all, or levels as in mass=0.5,2"
_RECORD = {"true": True, "all": "all", "false": False}
_RESULT_FLAGS = ("paired", "columns", "reference_scores", "axes", "x")


def register(commands: Commands) -> None:
    add = commands.add("demo", demo).add_argument
    add("--out", type=Path, default="outputs/demo", help="the folder for what it makes")

    add = commands.add("envs", envs).add_argument
    add(
        "env",
        nargs="*",
        help="Gymnasium ids, or suites for their first env; by default the built-in envs",
    )

    add = (parser := _with_one_policy(commands.add("record", record), image="64")).add_argument
    add("dataset", help="a name in the dataset folder, or a path such as ./run.h5")
    add("--episodes", type=int, help="how many to record (default: 10)")
    add("--steps", type=int, help="in place of --episodes: whole episodes up to so many steps")
    add("--round", type=int, help="add them as this round of online learning, once")
    add("--seed", type=int, default=0, help=_SEED_HELP)
    modes = ["resume", "append", "overwrite"]
    add("--mode", default="resume", choices=modes, help="what to do if the dataset exists")
    add("--skip-keys", nargs="+", default=(), metavar="KEY", help="keys not to store")
    add("--frames", default="lossless", choices=CODECS, help="how to store colour frames")
    add("--keep", metavar="RULE", help="which episodes to store: success, or MODULE:FUNCTION")
    add("--same-policy", action="store_true", help=_SAME_HELP)
    _add_on_error(parser)

    add = (parser := _with_one_policy(commands.add("evaluate", evaluate), scores=True)).add_argument
    add("--out", type=Path, help="a folder for the progress and the result, or a .json file")
    add("--videos", metavar="FOLDER", help="film each episode, into this folder")
    _add_scoring(parser)

    add = (parser := commands.add("replay", replay)).add_argument
    add("folder", help="the --out of an evaluation or a comparison")
    add("--episodes", metavar="WHICH", help="failure, success, or numbers such as 0-4,9")
    add("--out", type=Path, default="episodes.html", help="the page to write")
    add("--videos", type=Path, metavar="FOLDER", help="write a video of each, in place of the page")
    add("--sample", type=int, default=12, help="how many play on the page, unless they are listed")
    add("--policy", help="only this one of a comparison")
    add("--scenario", help="only this one of a suite")
    add("--env", help=f"if the folder alone does not tell how to make it: {scenarios.ENV_HELP}")
    scenarios.add_flags(parser)

    add = _with_one_policy(commands.add("video", video), "224", "a Gymnasium id").add_argument
    add("folder", help="receives one video for each of --num-envs")
    add("--seed", type=int, default=0, help=_SEED_HELP)
    add("--format", default="mp4", choices=["mp4", "gif"], help="the kind of file")
    add("--fps", type=float, help="frames a second; by default 30 over --action-repeat")
    add("--views", nargs="+", metavar="VIEW", help="the keys of frames to show; by default pixels")

    add = (parser := commands.add("compare", compare)).add_argument
    add("env", nargs="?", help=scenarios.ENV_HELP)
    add("policies", nargs="*", help=_POLICIES_HELP)
    add("--out", help=inputs.REPORT_HELP)
    add("--reuse", action=BooleanOptionalAction, help="keep episodes in --out, and use those there")
    add("--variations", nargs="+", metavar="FACTOR", help=_VARIATIONS_HELP)
    add("--keep-variations", nargs="*", metavar="FACTOR", help="vary these in every such rerun")
    add("--early-stop", action="store_true", help="stop as soon as every verdict is safe")
    _add_judging(parser)
    add("--fail-if-worse", action="store_true", help="exit with 1 if any is worse than the first")
    add = parser.add_argument_group("saved results, in place of an env and policies").add_argument
    add(
        "--results",
        nargs="+",
        metavar="[NAME=]FILE",
        help="result files, training runs' folders, or a table",
    )
    add("--paired", action=BooleanOptionalAction, help="each policy's n-th trial had one start")
    headings = "a table's headings, as in policy=Model; seed= drops the column seed"
    add("--columns", nargs="+", metavar="COLUMN=HEADING", help=headings)
    add("--x", metavar="KEY", help="the column or key that counts training, for learning curves")
    add("--axes", nargs=2, metavar="AXIS", help="those of a matrix: run scenario, or run episode")
    add("--reference-scores", metavar="JSON", help='what counts as 0 and 1: {"walk": [0, 1000]}')
    _add_scoring(parser)
    scenarios.add_flags(parser, scores=True)

    add = (parser := commands.add("select", select)).add_argument
    add("env", help=scenarios.ENV_HELP)
    add("policies", nargs="+", help=_POLICIES_HELP)
    add("--out", help="a folder for the progress, the report and the winner's result")
    add("--confirm", type=int, default=100, help="how many further episodes score the winner")
    _add_judging(parser)
    _add_scoring(parser, "the whole budget for choosing", 1000)
    scenarios.add_flags(parser, scores=True)


def _with_one_policy(
    parser: ArgumentParser, image: str = "none", env: str = scenarios.ENV_HELP, scores: bool = False
) -> ArgumentParser:
    parser.add_argument("env", help=env)
    parser.add_argument("--policy", default="random", help=inputs.POLICY_HELP)
    scenarios.add_flags(parser, image, scores=scores)
    return parser


def _add_judging(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--same-scale", action="store_true", help="a suite's scores may be averaged as they are")
    add("--training-data", nargs="+", metavar="DATASET", help="refuse episodes that these hold")
    add("--failed-as", type=float, metavar="X", help="the value of a failure that lacks --metric")


def _add_scoring(
    parser: ArgumentParser, episodes: str = _EPISODES_HELP, usual: int | None = None
) -> None:
    _add_on_error(parser)
    add = parser.add_argument_group("episodes and scores").add_argument
    add("--episodes", type=int, default=usual, help=episodes)
    add("--record", choices=list(_RECORD), help=_RECORD_HELP)
    add("--seed", type=int, help=f"{_SEED_HELP}; by default {EVALUATION_SEED}")
    add("--metric", help=_METRIC_HELP)
    add("--lower-is-better", action="store_true", help="--metric is a cost")
    add("--higher-is-better", action="store_true", help="--metric is a gain")
    add("--reduce", help="make --metric's steps one number: any, sum, mean, min, max or last")
    add("--metrics", nargs="+", default=(), metavar="METRIC", help="other metrics to show")
    add("--same-policy", action="store_true", help=_SAME_HELP)


def _add_on_error(parser: ArgumentParser) -> None:
    what = "stop at an episode whose env fails, or go on past it"
    parser.add_argument("--on-error", default="raise", choices=["raise", "continue"], help=what)


def _check_scoring(arguments: Namespace, of_seeded: Sequence[str] = ("episodes", "seed")) -> None:
    if arguments.tasks is None:
        inputs.refuse_unused(arguments, ["dataset", "budget", "tolerance"], "without --tasks")
    else:
        inputs.refuse_unused(arguments, [*of_seeded, "stop_on_success"], "with --tasks")


def _metric(arguments: Namespace) -> "sw.Metric | str | None":
    directions = ["lower_is_better", "higher_is_better"]
    if arguments.metric is None:
        inputs.refuse_unused(arguments, [*directions, "reduce"], "without --metric")
    is_down, is_up = inputs.picked(arguments, *directions).values()
    if is_down and is_up:
        raise UsageError("Give --lower-is-better or --higher-is-better, not both.")
    if not (is_down or is_up or arguments.reduce):
        return arguments.metric
    direction = is_up if is_down or is_up else None
    metric = sw.Metric(arguments.metric, arguments.metric, arguments.reduce or "last", direction)
    if not metric.reads_infos:
        inputs.refuse_unused(arguments, ["reduce"], f"with --metric {metric.name}")
    return metric


def _policy(text: str, env: str) -> Any:
    """It is loaded before the envs are made, or for a suite in each scenario's turn."""
    return inputs.lazy_policy(text) if scenarios.is_suite(env) else inputs.policy_of(text)


def demo(arguments: Namespace) -> Answer:
    """Record, film and compare three policies on TwoRoom."""
    out = arguments.out
    with sw.World("sw/TwoRoom-v0", 8, (64, 64), verbose=arguments.verbose) as world:
        world.set_policy(expert := sw.policy.ExpertPolicy())
        dataset = world.record_dataset("tworoom", 200, seed=0, cache_dir=out)
        world.record_video(out / "videos", seed=0)
        noisy, random = sw.policy.ExpertPolicy(action_noise=2.0), sw.policy.RandomPolicy()
        policies = {"expert": expert, "noisy expert": noisy, "random": random}
        report = sw.compare(world, policies, 100, out=out)
    page = sw.view_dataset(dataset, out / "dataset.html", sample=8, verbose=arguments.verbose)
    return Answer(f"{report}\n\nOpen {out / 'report.html'} and {page}", report.to_dict())


def envs(arguments: Namespace) -> Answer:
    """List envs with their spaces and factors of variation."""
    found, texts = {}, []
    for name in arguments.env or [name for name in gym.registry if name.startswith("sw/")]:
        with scenarios.first_of(name).but(num_envs=1, verbose=0).make_world() as world:
            factors = world.envs.factors
            found[name] = {
                "observation": str(world.single_observation_space),
                "action": str(world.single_action_space),
                "factors": {
                    key: {"default": each.neutral, "space": each.meaning}
                    for key, each in factors.items()
                },
            }
        lines = [f"  {key:24} {' '.join(each.meaning.split())}" for key, each in factors.items()]
        texts.append("\n".join([f"{name}, actions {found[name]['action']}", *lines]))
    return Answer("\n\n".join(texts), found)


def record(arguments: Namespace) -> Answer:
    """Record episodes. After a kill, the same command carries on."""
    shared = inputs.picked(arguments, "mode", "skip_keys", "frames", "on_error", "same_policy")
    shared |= inputs.picked(arguments, "steps", "round")
    is_function = ":" in (arguments.keep or "")
    shared["keep"] = inputs.function_of(arguments.keep) if is_function else arguments.keep
    asked = arguments.dataset, arguments.episodes, arguments.seed
    policy = _policy(arguments.policy, arguments.env)
    with scenarios.subject_of(arguments) as subject:
        if not isinstance(subject, sw.World):
            paths = subject.record_dataset(policy, *asked, **shared)
            return Answer("\n".join(map(str, paths.values())), {"paths": paths})
        subject.set_policy(policy)
        path = subject.record_dataset(*asked, **shared)
    count = len(sw.data.DatasetReader(path).lengths)
    return Answer(str(path), {"path": str(path), "episodes": count})


def evaluate(arguments: Namespace) -> Answer:
    """Score a policy. After a kill, the same command carries on."""
    out = arguments.out
    is_file = out and out.suffix.lower() == ".json" and not out.is_dir()
    if is_file:
        out.parent.mkdir(parents=True, exist_ok=True)
    elif out and out.is_file():
        raise UsageError(f"--out is a folder, or a file whose name ends in .json, not {out}.")
    _check_scoring(arguments)
    shared = inputs.picked(arguments, "seed", "on_error", "same_policy")
    shared["record"] = _RECORD.get(arguments.record)
    shared["metrics"] = [*filter(None, [_metric(arguments)]), *arguments.metrics]
    shared |= {"out": None if is_file else out, "video_path": arguments.videos}
    policy = _policy(arguments.policy, arguments.env)
    result: sw.EvalResult | sw.SuiteResult
    with scenarios.subject_of(arguments) as subject:
        shared["episodes"] = scenarios.episodes_for(subject, arguments.episodes)
        if isinstance(subject, sw.World):
            subject.set_policy(policy)
            result = subject.evaluate(**shared)
        else:
            result = subject.evaluate(policy, **shared)
    if is_file:
        result.save(out)
    is_suite = isinstance(result, sw.SuiteResult)
    results = result.values() if isinstance(result, sw.SuiteResult) else [result]
    files = [each.kept.path for each in results if each.kept]
    where = f"\nThe episodes are in {files[0].parent if is_suite else files[0]}" if files else ""
    return Answer(f"{result}{where}", {k: dict(v) if is_suite else v for k, v in result.items()})


def replay(arguments: Namespace) -> Answer:
    """Play or film the episodes that an evaluation or a comparison kept. No policy is loaded."""
    from stable_world.evaluate.kept import showing
    from stable_world.evaluate.logs.loading import load_cells
    from stable_world.suites.suite import file_name

    which = arguments.episodes
    which = which if which and which.isalpha() else inputs.episode_numbers(which)
    cells = load_cells(arguments.folder)
    for label in ("policy", "scenario"):
        if (name := getattr(arguments, label)) is not None:
            if name not in (known := {getattr(cell, label) for cell in cells}):
                raise unknown_name(label, name, sorted(known))
            cells = {cell: each for cell, each in cells.items() if getattr(cell, label) == name}
    results, given = {cell.label: each for cell, each in cells.items()}, _given_envs(arguments)
    worlds = {cell.label: given.get(cell.scenario, given.get("")) for cell in cells}
    if arguments.videos is None:
        return Answer.of_path(showing.view(results, arguments.out, which, arguments.sample, worlds))
    paths: list[Path] = []
    for name, result in results.items():
        folder = arguments.videos.joinpath(*map(file_name, name.split(", ")))
        paths += result.film(folder, which, world=worlds[name])
    return Answer("\n".join(map(str, paths)), {"paths": paths})


def _given_envs(arguments: Namespace) -> dict[str, "sw.Scenario"]:
    if arguments.env is None:
        inputs.refuse_unused(arguments, list(arguments._flags), "without --env")
        return {}
    with scenarios.subject_of(arguments) as subject:
        return {"": subject.scenario} if isinstance(subject, sw.World) else dict(subject)


def video(arguments: Namespace) -> Answer:
    """Film one episode in each env."""
    if scenarios.is_suite(arguments.env):
        raise UsageError("This takes one env. Film a suite with: evaluate SUITE --videos FOLDER.")
    policy, views = inputs.policy_of(arguments.policy), arguments.views or "pixels"
    with scenarios.world_of(arguments) as world:
        world.set_policy(policy)
        how = arguments.fps, views, arguments.seed, arguments.format
        paths = world.record_video(arguments.folder, None, *how)
    return Answer("\n".join(map(str, paths)), {"paths": paths})


def compare(arguments: Namespace) -> Answer:
    """Say whether each policy, or each saved result, is better or worse than the first."""
    shared = inputs.picked(arguments, "out", "training_data", "failed_as")
    shared["metric"] = _metric(arguments)
    if bool(arguments.results) == bool(arguments.env) or (arguments.env and not arguments.policies):
        raise UsageError("Give an env and its policies, or else --results and their files.")
    if arguments.results:
        used = {*shared, "results", "fail_if_worse", "json", "verbose", "policies"}
        used |= {*_RESULT_FLAGS, "same_scale", "lower_is_better", "higher_is_better"}
        inputs.refuse_unused(arguments, sorted(vars(arguments).keys() - used), "with --results")
        report = _compare_results(arguments, shared)
    else:
        inputs.refuse_unused(arguments, _RESULT_FLAGS, "without --results")
        _check_scoring(arguments)
        policies: dict[str, Any] = {
            name: _policy(given, arguments.env)
            if isinstance(given, str)
            else [*map(inputs.lazy_policy, given)]
            for name, given in inputs.with_runs(arguments.policies).items()
        }
        passed = ["keep_variations", "early_stop", "metrics", "on_error"]
        passed += ["same_policy", "same_scale", "reuse"]
        shared |= inputs.picked(arguments, *passed) | {"record": _RECORD.get(arguments.record)}
        shared["variations"] = _levels(arguments.variations or ())
        with scenarios.subject_of(arguments) as subject:
            count = scenarios.episodes_for(subject, arguments.episodes)
            report = sw.compare(subject, policies, count, arguments.seed, **shared)
    return Answer.of_report(report, not (arguments.fail_if_worse and report.any_worse))


def select(arguments: Namespace) -> Answer:
    """Choose the best of many policies, and score it on fresh episodes."""
    _check_scoring(arguments, ["seed"])
    passed = ["episodes", "confirm", "seed", "out", "metrics", "on_error", "training_data"]
    shared = inputs.picked(arguments, *passed, "same_policy", "same_scale", "failed_as")
    shared |= {"metric": _metric(arguments), "record": _RECORD.get(arguments.record)}
    candidates = {
        n: inputs.lazy_policy(text) for n, text in inputs.named(arguments.policies).items()
    }
    with scenarios.subject_of(arguments) as subject:
        return Answer.of_report(sw.select(subject, candidates, **shared))


def _levels(items: Sequence[str]) -> dict[str, list[Any] | None]:
    """Levels are JSON or bare words, between commas. A factor that comes twice has them all."""
    found: dict[str, list[Any] | None] = {}
    for name, has_levels, text in (each.partition("=") for each in items):
        try:
            levels = json.loads(f"[{text}]")
        except ValueError:
            levels = [_number_or_word(each) for each in text.split(",")]
        found[name] = [*(found.get(name) or ()), *levels] if has_levels else found.get(name)
    return found


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _compare_results(arguments: Namespace, shared: dict[str, Any]) -> "sw.Report":
    files, first = inputs.with_runs(arguments.results), arguments.results[0]
    is_table = files == {first: first} and not first.lower().endswith(".json")
    return sw.compare_results(
        first if is_table else files,
        paired=arguments.paired,
        x=arguments.x,
        axes=arguments.axes and tuple(arguments.axes),
        columns=arguments.columns and inputs.named(arguments.columns),
        reference_scores=inputs.json_object(arguments.reference_scores, "--reference-scores"),
        same_scale=arguments.same_scale,
        **shared,
    )
