"""The one record of how episodes were made, as datasets, results and saved progress store it.

Every key may be absent: another library's episodes, and older files, say less.
"""

from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from stable_world.core.plain import Json
else:
    Json = object  # msgspec takes no recursive alias, and what was parsed is JSON anyway.


class EnvRecord(TypedDict, total=False):
    id: str
    arguments: dict[str, Json]
    wrappers: list[Json]
    factory: Json
    #: Absent for 1.
    action_repeat: int


class PolicyRecord(TypedDict, total=False):
    name: str
    seed: int
    settings: Json
    #: A digest of the torch parameters that this process could see.
    weights: str


class LoggerRecord(TypedDict):
    """A training run: the id in its folder, and a digest of its config."""

    id: str
    config: str


class RuleRecord(TypedDict, total=False):
    rule: str | None
    at: str
    stops: bool


class Provenance(TypedDict, total=False):
    """What decides a stretch of episodes."""

    env: EnvRecord
    max_episode_steps: int | None
    #: What a policy sees: the image shape, the transforms' names and the history.
    view: dict[str, Json]
    options: Json
    policy: PolicyRecord
    #: The first episode's, or one for each.
    seed: int | list[int] | None
    episodes: int
    num_envs: int
    versions: dict[str, str]
    #: Of the code and values that the other keys only name, by part. None is unknown.
    identity: dict[str, str | None]


class ScenarioRecord(TypedDict, total=False):
    group: str | None
    reference_scores: list[float] | None


class ProtocolRecord(TypedDict):
    name: str
    episodes: int
    #: How many the benchmark lists. An episode's is its seed modulo this.
    starts: int | None
    versions: dict[str, str]
    #: The settings in which the scenario departs from it.
    changed: list[str]


class LevelRecord(TypedDict):
    """What a comparison's variation sets."""

    factor: str
    kind: str
    level: Json
    #: The baseline's level, or None if it has no single one.
    neutral: Json


class EvaluationRecord(Provenance, total=False):
    protocol: ProtocolRecord
    success: RuleRecord
    metrics: dict[str, dict[str, str]]
    tasks: dict[str, Json]
    eval_keys: list[str]
    videos: str | None
    step_limit: int | None
    ignores_seed: bool
    scenario: ScenarioRecord
    level: LevelRecord
    #: Of a comparison that was free to stop early: the most episodes that it could have taken.
    early_stop_budget: int


class FailedEpisode(TypedDict):
    episode: int
    seed: int
    error: str


class Edit(TypedDict, total=False):
    """What one ``repack`` changed."""

    source: str
    #: "idle", or a function's name.
    trim: str
    relabel: dict[str, dict[str, str]]


class Cut(TypedDict):
    """A trimmed episode is the rows from ``start`` up to ``stop`` of one that had ``rows``."""

    episode: int
    start: int
    stop: int
    rows: int
    #: That episode's, which no longer gives the first row if ``start`` is above 0.
    seed: int


class Run(Provenance, total=False):
    """A stretch of a dataset's episodes that were made alike."""

    first_episode: int
    mode: str
    first_wave: int
    #: How many steps were asked for. ``episodes`` is then the least number that they can take.
    steps: int
    #: A round's number, and the seed of the call, from which its own ``seed`` is derived.
    round: int
    base_seed: int
    #: The Logger that was open while a round was recorded.
    logger: LoggerRecord | None
    #: Set where acting changes a round's policy, which must then act again to come to that state.
    changes_policy: bool
    spaces: dict[str, Json]
    skip_keys: list[str]
    refused_key: str
    action_dtypes: dict[str, str]
    errors: list[FailedEpisode]
    #: "success" or a function's name, and how many episodes it has left out.
    keep: str
    rejected: int
    #: Set where an EpisodeWriter was closed before the episode's end, or its success was trimmed.
    cut_short: bool
    #: Oldest first.
    edits: list[Edit]
    #: One for each episode. After several trims, it counts in the source of the first.
    cuts: list[Cut | None]
    #: How the env's benchmark judges an episode: the fields of a ``KnownRule``.
    success_rule: dict[str, Json]
    about: Json
    imported_from: Json
    #: Of an imported dataset: its steps a second, its robot, and the names in each vector column.
    fps: float
    robot: str | None
    part_names: dict[str, list[str]]
