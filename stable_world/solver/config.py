"""How far a planner looks, and how often it plans."""

from dataclasses import dataclass

from stable_world.errors import UsageError, whole_number


@dataclass(frozen=True)
class PlanConfig:
    """How far a planner looks, and how often it plans.

    Attributes:
        horizon: The model steps in a plan. Each is a block of ``action_block`` env actions.
        receding_horizon: How many of those blocks are carried out before the next plan.
        history_len: How many frames the model gets, ``action_block`` steps apart. It gets the
            blocks of actions between them as ``action_history``.
        action_block: The env steps in one model step: the ``frameskip`` of the training clips.
        warm_start: Start each search from the blocks of the last plan that were not carried out.

    Raises:
        UsageError: A count is below 1, or ``receding_horizon`` is above ``horizon``.
    """

    horizon: int
    receding_horizon: int
    history_len: int = 1
    action_block: int = 1
    warm_start: bool = True

    def __post_init__(self) -> None:
        for name in ("horizon", "receding_horizon", "history_len", "action_block"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        if self.receding_horizon > self.horizon:
            raise UsageError(
                f"receding_horizon={self.receding_horizon} would carry out more steps than the "
                f"horizon={self.horizon} that are planned. Lower it, or raise the horizon."
            )

    @property
    def plan_len(self) -> int:
        """The length of a plan in env steps."""
        return self.horizon * self.action_block
