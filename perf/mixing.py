"""How fast a sum, a Mix and a GoalDataset read, beside one file with the same episodes.

python -m perf.mixing [scene ...]
"""

import statistics
import sys
import tempfile
import time

from torch.utils.data import ConcatDataset, DataLoader

import stable_world as sw
from perf.scenes import CLIPS, SCENES, SHAPE

FILES, EPISODES, BATCH, ROUNDS = 4, 5, 64, 9


def contenders(scene, folder):
    with sw.World(SCENES[scene], EPISODES, SHAPE, verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        paths = [
            world.record_dataset(f"{folder}/{n}", EPISODES, n * EPISODES) for n in range(FILES)
        ]
    whole, *parts = (
        sw.data.HDF5Dataset(path, **CLIPS, keys_to_load=["pixels", "action", "observation"])
        for path in (sw.data.merge(paths, f"{folder}/whole", verbose=0), *paths)
    )
    return {
        "one file": whole,
        "a + b + c + d": parts[0] + parts[1] + parts[2] + parts[3],
        "Mix with weights": sw.data.Mix(parts, [1, 2, 3, 4]),
        "GoalDataset": sw.data.GoalDataset(whole),
        "Mix of GoalDatasets": sw.data.Mix(map(sw.data.GoalDataset, parts)),
        "torch's ConcatDataset": ConcatDataset(parts),
    }


def frames_a_second(dataset):
    """Of CPU time, for one shuffled pass. A goal is a frame too."""
    began, frames = time.process_time(), 0
    for batch in DataLoader(dataset, BATCH, shuffle=True):
        frames += sum(batch[k].shape[:2].numel() for k in ("pixels", "goal_pixels") if k in batch)
    return frames / (time.process_time() - began)


def main(scenes):
    for scene in scenes:
        with tempfile.TemporaryDirectory() as folder:
            datasets = contenders(scene, folder)
            rounds = [{n: frames_a_second(d) for n, d in datasets.items()} for _ in range(ROUNDS)]
        medians = {name: statistics.median(each[name] for each in rounds) for name in datasets}
        for name, rate in medians.items():
            print(f"{scene:7}{name:23}{rate:9,.0f} frames/s {rate / medians['one file']:6.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["Cheap", "2D"])
