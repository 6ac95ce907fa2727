"""Record, evaluate and compare policies in Gymnasium environments.

The public names are listed in ``__init__.pyi`` and imported on first use, so that a process pays
for torch, MuJoCo or Ray only when it needs them.
"""

import gymnasium
import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _name, _entry_point in {
    "TwoRoom": "two_room:TwoRoomEnv",
    "PushT": "push_t:PushTEnv",
    "Reach": "arm:ReachEnv",
    "PickPlace": "arm:PickPlaceEnv",
}.items():
    gymnasium.register(f"sw/{_name}-v0", f"stable_world_envs.{_entry_point}", max_episode_steps=100)
