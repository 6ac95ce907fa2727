from .dataset import HDF5Dataset as HDF5Dataset
from .episode_writer import EpisodeWriter as EpisodeWriter
from .merging import merge as merge
from .merging import repack as repack
from .normalization import ColumnStats as ColumnStats
from .normalization import Normalizer as Normalizer
from .paths import get_cache_dir as get_cache_dir
from .reader import DatasetReader as DatasetReader
