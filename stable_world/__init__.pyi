from . import benchmark as benchmark
from . import bridges as bridges
from . import data as data
from . import errors as errors
from . import policy as policy
from . import runs as runs
from . import solver as solver
from . import spaces as spaces
from . import stats as stats
from .checks.dataset import check_dataset as check_dataset
from .checks.env import check_env as check_env
from .comparison.checkpoints.pipeline import pipeline_check as pipeline_check
from .comparison.checkpoints.verify import verify_checkpoint as verify_checkpoint
from .comparison.checkpoints.weights import diff_weights as diff_weights
from .comparison.compare import compare as compare
from .comparison.compare import compare_results as compare_results
from .comparison.report import Report as Report
from .evaluation.result import EvalResult as EvalResult
from .evaluation.result import load_result as load_result
from .evaluation.tasks import Tasks as Tasks
from .evaluation.tasks import sample_tasks as sample_tasks
from .runs.logger import Logger as Logger
from .solver.config import PlanConfig as PlanConfig
from .viewer.page import view_dataset as view_dataset
from .viewer.summary import inspect_dataset as inspect_dataset
from .world import World as World

__version__: str
