"""The built-in envs. ``import stable_world`` registers them as ``sw/<Name>-v0``."""
