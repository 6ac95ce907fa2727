"""Is a policy that sees better than one that stumbles, and what breaks each?

Writes outputs/compare_policies/report.html.
"""

import argparse

import numpy as np

import stable_world as sw

RED = (226, 52, 48)


def find_red(frame):
    """The middle of the agent, as x and y from 0 to 1, if it has its usual colour."""
    rows, columns = np.nonzero(np.abs(frame.astype(int) - RED).max(-1) < 50)
    return (np.array([columns.mean(), rows.mean()]) + 0.5) / len(frame) if len(rows) else None


def by_colour(infos):
    """Finds the agent in the frame and in the goal image, and walks by way of the middle."""
    actions = np.zeros((len(infos["pixels"]), 2), np.float32)
    for env, frames in enumerate(zip(infos["pixels"][:, -1], infos["goal"][:, -1], strict=True)):
        here, goal = map(find_red, frames)
        if here is not None and goal is not None:
            ahead = np.sign(goal[0] - 0.5)
            if (here[0] - 0.5) * ahead < 0.1:  # Not yet through the door.
                lined_up = abs(here[1] - 0.5) < 0.03
                goal = np.array([0.5 + ahead * (0.2 if lined_up else -0.12), 0.5])
            actions[env] = np.clip((goal - here) / 0.022, -1, 1)
    return actions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--out", default="outputs/compare_policies")
    arguments = parser.parse_args()
    policies = {"noisy expert": sw.policy.ExpertPolicy(action_noise=2.0), "by colour": by_colour}
    factors = ["agent.color", "agent.speed", "door.position", "wall.color", "physics.wind"]
    with sw.World("sw/TwoRoom-v0", num_envs=10, image_shape=(64, 64)) as world:
        print(
            sw.compare(world, policies, arguments.episodes, variations=factors, out=arguments.out)
        )
    print(f"\nOpen {arguments.out}/report.html")


if __name__ == "__main__":
    main()
