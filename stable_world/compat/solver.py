"""Our sampling solvers, under stable-worldmodel's name for their model: ``cost``."""

from typing import Any

from stable_world import solver
from stable_world.compat import borrowing
from stable_world.errors import UsageError
from stable_world.solver.models import CostModel

__all__ = ["CEMSolver", "MPPISolver"]


class _TakesCost:
    model: CostModel

    def __init__(self, cost: CostModel | None = None, *arguments: Any, **keywords: Any) -> None:
        if keywords.pop("callbacks", None):
            raise UsageError(
                f"Our {type(self).__name__} has no callbacks. Import stable-worldmodel's own "
                "solver, which works in these policies too."
            )
        model = keywords.pop("model", None) if cost is None else cost
        super().__init__(*(model, *arguments), **keywords)

    @property
    def cost(self) -> CostModel:
        """The model that scores candidate actions."""
        return self.model


class CEMSolver(_TakesCost, solver.CEMSolver):
    """``sw.solver.CEMSolver``, with ``cost`` for its model. Its noise follows each episode's seed.

    Args:
        cost: The model that scores candidate actions.
        arguments, keywords: As for ``sw.solver.CEMSolver``. Any ``callbacks`` are refused.
    """


class MPPISolver(_TakesCost, solver.MPPISolver):
    """``sw.solver.MPPISolver``, with ``cost`` for its model. Its noise follows each episode's seed.

    Args:
        cost: The model that scores candidate actions.
        arguments, keywords: As for ``sw.solver.MPPISolver``. Any ``callbacks`` are refused.
    """


def __getattr__(name: str) -> object:
    return borrowing.borrow("stable_world.compat.planning.solver", name)
