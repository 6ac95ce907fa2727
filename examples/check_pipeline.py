"""A fine-tuning pipeline keeps every weight and replaces the statistics. By how much is it off?

Writes outputs/check_pipeline/report.html.
"""

import argparse
from pathlib import Path

import torch

import stable_world as sw


class ChunkModel(torch.nn.Module):
    """Draws ten joint targets at a time around what the state suggests. It is not trained."""

    def __init__(self, width):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(6 + 4, width), torch.nn.Tanh(), torch.nn.Linear(width, 10 * 6)
        )

    def get_action(self, infos):
        joints = infos["proprio"][:, -1]
        noise = torch.randn(len(joints), 4)
        return self.layers(torch.cat([joints, noise], 1)).unflatten(1, (10, 6))


def load_policy(folder):
    saved = sw.runs.load_pretrained(folder)
    model = saved.load_into(ChunkModel(**saved.config))
    return sw.policy.FeedForwardPolicy(model, process=saved.normalizers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="outputs/check_pipeline")
    out = parser.parse_args().out
    torch.manual_seed(0)
    config = {"width": 32}
    model = ChunkModel(**config)
    with sw.World("sw/PickPlace-v0", num_envs=8) as world:
        world.set_policy(sw.policy.ExpertPolicy())
        old, new = (
            sw.data.HDF5Dataset(world.record_dataset(name, 8, seed, cache_dir=out))
            for name, seed in (("pretraining", 0), ("fine-tuning", 100))
        )
        for name, data in {"reference": old, "saved again": old, "fine-tuned": new}.items():
            sw.runs.save_pretrained(
                out / name, model, config, data.normalizer(["proprio", "action"])
            )
        variants = {name: out / name for name in ("saved again", "fine-tuned")}
        print(sw.pipeline_check(out / "reference", variants, world, load_policy, out=out))


if __name__ == "__main__":
    main()
