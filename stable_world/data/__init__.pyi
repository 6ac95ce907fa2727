from .dataset import HDF5Dataset as HDF5Dataset
from .normalization import ColumnStats as ColumnStats
from .normalization import Normalizer as Normalizer
from .paths import get_cache_dir as get_cache_dir
from .reader import DatasetReader as DatasetReader
