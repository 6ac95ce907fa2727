from .cem import CEMSolver as CEMSolver
from .config import PlanConfig as PlanConfig
from .mppi import MPPISolver as MPPISolver
from .sampling import SamplingSolver as SamplingSolver
