from .batches import step_batches as step_batches
from .logger import Logger as Logger
from .metrics import read_metrics as read_metrics
from .pretrained import Pretrained as Pretrained
from .pretrained import load_pretrained as load_pretrained
from .pretrained import save_pretrained as save_pretrained
from .training_state import Progress as Progress
