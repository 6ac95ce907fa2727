"""HDF5's cache of headers and indexes, for a file that is gone through once."""

import h5py

# HDF5 counts an entry by its size on disk. In memory it is about eight times as large.
_BYTES = 2**18
_NEVER = 0


def with_small_cache(file: h5py.File) -> h5py.File:
    """Keep the cache from filling with entries that are not needed again.

    It still grows for one entry that does not fit, such as the names of a large group.
    """
    config = file.id.get_mdc_config()
    config.set_initial_size, config.initial_size, config.min_size = True, _BYTES, _BYTES
    config.incr_mode = _NEVER
    file.id.set_mdc_config(config)
    return file
