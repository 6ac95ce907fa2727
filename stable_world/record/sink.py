"""The sinks that turn an episode into the columns of a dataset."""

from collections.abc import Callable
from dataclasses import dataclass

from stable_world.core.episode import EpisodeSpec, Row, is_action
from stable_world.data.reset_options import options_entry
from stable_world.data.writing.buffer import EpisodeBuffer
from stable_world.engine.outputs import check_apart
from stable_world.engine.sink import Sink, Step, Steps
from stable_world.engine.watch import Watch, actions_of
from stable_world.episode import Episode, Traits


@dataclass(frozen=True)
class Recorders:
    """Makes the sinks of each episode."""

    new: Callable[[], EpisodeBuffer]
    #: Whether the episode's own reset options are stored in its first row.
    has_options: bool
    #: Whether what the last row lacks is repeated from the row before and marked absent, as in an
    #: import, so that the last action and its reward can be trained on.
    may_lose_last: bool
    watched: range = range(0)

    def __call__(self, spec: EpisodeSpec) -> "Recorder":
        return Recorder(self, spec)

    def for_outputs(self) -> "OutputRecorder":
        return OutputRecorder(self.new())


class OutputRecorder:
    def __init__(self, buffer: EpisodeBuffer) -> None:
        self._buffer = buffer

    def add(self, row: Row) -> None:
        self._buffer.add(row)

    def finish(self, episode: Episode) -> None:
        outputs = self._buffer.finish(None, is_part=True)
        check_apart(episode.columns.columns, outputs.columns)
        episode.columns = episode.columns.joined(outputs)


class Recorder(Sink):
    skims = True

    def __init__(self, how: Recorders, spec: EpisodeSpec) -> None:
        self._buffer, self._spec = how.new(), spec
        self._first = options_entry(spec.options) if how.has_options else {}
        self._may_lose_last = how.may_lose_last
        #: The latest values of the keys that every row has had.
        self._steady: Row = {}
        self._lost: Row = {}
        self._watch = Watch() if spec.index in how.watched else None

    def add(self, step: Step) -> bool:
        if not step.live:
            self._lost = {k: v for k, v in self._steady.items() if k not in step.row}
        if step.steps:
            self._add(step.row | self._lost if self._lost else step.row)
        else:
            self._steady = step.row if self._may_lose_last else {}
            self._add(step.row | self._first)
        if self._watch:
            self._watch.add(step)
        return True

    def skim(self, steps: Steps) -> None:
        self._buffer.extend(steps.rows(range(len(steps.rewards))))
        if self._steady:
            (last,) = steps.rows([len(steps.rewards) - 1])
            self._note_steady(last)
        if self._watch and not self._watch.is_done:
            self._watch.skim(steps, actions_of(steps, filter(is_action, steps.keys)))

    def finish(self, step: Step) -> Episode:
        spec, traits = self._spec, self._watch.finish(step) if self._watch else Traits()
        columns = self._buffer.finish(spec.seed)
        columns.repeated = frozenset(self._lost)
        return Episode(spec.index, spec.seed, step.steps, columns=columns, traits=traits)

    def _add(self, row: Row) -> None:
        self._buffer.add(row)
        if self._steady:
            self._note_steady(row)

    def _note_steady(self, row: Row) -> None:
        self._steady = {key: row[key] for key in self._steady if key in row}
