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
        return self.model


class CEMSolver(_TakesCost, solver.CEMSolver):
    """``sw.solver.CEMSolver``. Its noise follows each episode's seed."""


class MPPISolver(_TakesCost, solver.MPPISolver):
    """``sw.solver.MPPISolver``. Its noise follows each episode's seed."""


def __getattr__(name: str) -> object:
    return borrowing.borrow("stable_world.compat.planning.solver", name)
