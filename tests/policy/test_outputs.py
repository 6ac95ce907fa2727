"""What a policy gives beside its actions is recorded on their rows."""

import os
import signal

import gymnasium as gym
import ml_dtypes
import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

import stable_world as sw
from stable_world.data.schema import UnstorableKeyError
from stable_world.errors import UsageError
from stable_world.policy import FeedForwardPolicy, PerEnv, RemotePolicy, Stateless
from tests.engine.envs.test_action_repeat import PLACE, Placed
from tests.engine.policies import in_waves, steer
from tests.policy.server import served
from tests.toys import Walk, assert_same_data, columns, record, world_of

COUNT = 7


def steer_thrice(infos):
    actions, outputs = steer(infos)
    chunks = actions[:, None] / np.float32([[1], [2], [3]])
    return chunks, outputs | {"echo": chunks}


class Ragged(sw.policy.ChunkedPolicy):
    def get_chunks(self, infos, envs):
        chunks, outputs = steer_thrice(infos)
        cut = [
            chunk[: self.generators[n].integers(1, 4)]
            for chunk, n in zip(chunks, envs, strict=True)
        ]
        return cut, outputs | {"echo": cut}


class Reusing:
    def __init__(self):
        self.buffer = np.zeros((3, 2), np.float32)

    def get_action(self, infos, active_mask):
        actions, outputs = steer(infos)
        self.buffer[:] = np.where(active_mask[:, None], actions, np.nan)
        return actions, outputs | {"echo": self.buffer}


class Single:
    def __init__(self):
        self.steps, self.buffer = -1, np.zeros(2, np.float32)

    def get_action(self, observation):
        self.steps += 1
        return np.sin(observation, self.buffer).copy(), {
            "echo": self.buffer,
            "at": {"step": self.steps},
        }


class Model:
    def get_action(self, infos):
        chunks = infos["observation"][:, -1:].sin() / torch.tensor([[1], [2], [3]])
        return chunks, {"echo": chunks, "at": {"step": infos["step_idx"][:, -1]}}


#: Each with the steps between its calls.
POLICIES = {
    "function": (lambda: steer, 1),
    "object": (Reusing, 1),
    "stateless": (lambda: Stateless(steer), 1),
    "chunks": (lambda: Stateless(steer_thrice), 3),
    "cut chunks": (lambda: Stateless(steer_thrice, actions_per_chunk=2), 2),
    "chunks in waves": (lambda: in_waves(Stateless(steer_thrice)), 3),
    "ragged chunks": (Ragged, None),
    "per env": (lambda: PerEnv(Single), 1),
}
WORLDS = {
    "local": lambda: sw.World(Walk, 3, verbose=0),
    "env processes": lambda: sw.World(Walk, 3, env_workers=2, verbose=0),
    "workers": lambda: sw.World(Walk, 3, workers=1, verbose=0),
    "vector": lambda: sw.World.from_vector_env(SyncVectorEnv([Walk] * 3), verbose=0),
}


@pytest.fixture(scope="module", params=WORLDS)
def world(request):
    with WORLDS[request.param]() as world:
        yield world


def assert_on_their_rows(stored, interval):
    acts = ~np.isnan(stored["action"][:, 0])
    np.testing.assert_array_equal(stored["policy.echo"], stored["action"], strict=True)
    for key in ("policy.echo", "policy.at.step"):
        np.testing.assert_array_equal(stored[f"{key}.present"], acts)
    if interval:
        asked_at = stored["step_idx"] // interval * interval
        np.testing.assert_array_equal(stored["policy.at.step"][acts], asked_at[acts])


@pytest.mark.parametrize("form", POLICIES)
def test_every_job_has_the_outputs_on_the_rows_of_their_actions(world, form, tmp_path):
    make, interval = POLICIES[form]
    world.set_policy(make())
    stored = columns(world.record_dataset("run", COUNT, seed=0))
    assert_on_their_rows(stored, interval)
    episodes = list(world.episodes(COUNT, seed=0))
    world.evaluate(COUNT, seed=0, out=tmp_path)
    kept = columns(*tmp_path.rglob("*.h5"))
    for key in (key for key in stored if key.startswith("policy.")):
        np.testing.assert_array_equal(np.concatenate([each[key] for each in episodes]), stored[key])
        np.testing.assert_array_equal(kept[key], stored[key])


@pytest.mark.parametrize("stateless", [False, True])
def test_a_model_gives_outputs(stateless):
    policy = FeedForwardPolicy(Model(), actions_per_chunk=2, stateless=stateless)
    assert_on_their_rows(columns(record("run", COUNT, policy=policy, num_envs=3)), 2)


@pytest.mark.parametrize("form", ["function", "cut chunks", "ragged chunks", "per env"])
def test_a_served_policy_gives_the_outputs_of_a_local_one(form):
    make, _ = POLICIES[form]
    with served(make(), max_batch=2) as url:
        remote = record("remote", COUNT, policy=RemotePolicy(url), num_envs=3)
    assert_same_data(remote, record("here", COUNT, policy=make(), num_envs=1))


def test_many_cheap_envs_give_the_file_of_one():
    def long():
        return Walk(steps=40)

    files = [record(f"run{n}", 9, long, steer, num_envs=n) for n in (1, 8)]
    assert_same_data(*files)
    assert_on_their_rows(columns(files[1]), 1)


@pytest.mark.parametrize("form", ["function", "chunks", "per env"])
def test_stepping_by_hand_takes_the_actions(form):
    with world_of(policy=POLICIES[form][0]()) as world:
        world.reset(0)
        start = world.states.copy()
        world.step()
        np.testing.assert_array_equal(world.states, start + np.sin(start))


def giving(outputs):
    return lambda infos: (steer(infos)[0], outputs(len(infos["observation"])))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda n: torch.ones(n, 1, requires_grad=True) / 2, np.float32([0.5])),
        (lambda n: [torch.ones((), requires_grad=True) / 2] * n, np.float32(0.5)),
        (lambda n: torch.full((n,), 0.5, dtype=torch.bfloat16), np.float32(0.5)),
        (lambda n: np.full(n, 0.5, ml_dtypes.bfloat16), np.float32(0.5)),
        (lambda n: [3] * n, np.int64(3)),
        (lambda n: np.ones(n, bool), np.True_),
        (lambda n: ["reach"] * n, np.array("reach", object)),
    ],
    ids=["grad", "list of tensors", "torch bf16", "jax bf16", "list", "bool", "text"],
)
@pytest.mark.parametrize("wrap", [lambda f: f, Stateless, lambda f: in_waves(Stateless(f))])
def test_a_value_keeps_its_shape_and_dtype(value, expected, wrap):
    stored = columns(record("run", 3, policy=wrap(giving(lambda n: {"x": value(n)}))))
    values = stored["policy.x"][stored["policy.x.present"]]
    wanted = np.broadcast_to(expected, (len(stored["action"]) - 3, *expected.shape))
    np.testing.assert_array_equal(values, wanted, strict=True)


@pytest.mark.parametrize("value", [0.5, np.zeros(3), np.zeros((1, 2)), [0.0]], ids=repr)
@pytest.mark.parametrize("wrap", [lambda f: f, Stateless])
def test_an_output_needs_a_value_for_each_env(value, wrap):
    with pytest.raises(UsageError, match=r"'logp' has the shape .* expected \(2, \.\.\.\)"):
        record("run", 2, policy=wrap(giving(lambda _: {"logp": value})))


@pytest.mark.parametrize("rest", [[None], [np.zeros(2)], [np.zeros(2), {}]], ids=len)
@pytest.mark.parametrize("form", ["function", "stateless", "per env"])
def test_outputs_without_names_are_refused(rest, form):
    def act(infos):
        return steer(infos)[0], *rest

    one = PerEnv(lambda: lambda observation: (np.sin(observation), *rest))
    policy = {"function": act, "stateless": Stateless(act), "per env": one}[form]
    with pytest.raises(UsageError, match="in one dict"):
        record("run", 2, policy=policy)


@pytest.mark.parametrize("callables", [None, PLACE])
def test_a_task_shows_no_outputs_of_its_recording(callables, tmp_path):
    path, seen = record("run", 1, Placed, steer, steps=6), set()

    def act(infos):
        seen.update(infos)
        return steer(infos)

    with world_of(Placed, act, steps=6) as world:
        call = {"save_video": False, "success": lambda info: False, "out": tmp_path / "out"}
        world.evaluate_from_dataset(path, [0], [1], 3, 2, callables, **call)
    assert "goal_observation" in seen and not [key for key in seen if "policy" in key]
    assert_on_their_rows(columns(*(tmp_path / "out").rglob("*.h5")), None)


@pytest.mark.parametrize("form", ["function", "stateless", "waves", "per env"])
def test_steps_without_an_output_are_marked(form):
    def sometimes(infos):
        steps = infos["step_idx"][:, -1]
        chosen = [0.5 * step if step in (2, 4) else None for step in steps]
        return (steer(infos)[0], {"x": chosen}) if any(chosen) else steer(infos)[0]

    class One(Single):
        def get_action(self, observation):
            action, _ = super().get_action(observation)
            return (action, {"x": 0.5 * self.steps}) if self.steps in (2, 4) else action

    policies = {"stateless": Stateless(sometimes), "waves": in_waves(Stateless(sometimes))}
    policy = (policies | {"function": sometimes, "per env": PerEnv(One)})[form]
    stored = columns(record("run", 12, policy=policy, num_envs=3))
    has = np.isin(stored["step_idx"], (2, 4)) & ~np.isnan(stored["action"][:, 0])
    np.testing.assert_array_equal(stored["policy.x.present"], has)
    np.testing.assert_array_equal(stored["policy.x"], np.where(has, stored["step_idx"] / 2, np.nan))


def test_a_chunk_without_an_output_leaves_the_others_as_they_are():
    def first_only(infos):
        chunks, outputs = steer_thrice(infos)
        pairs = zip(chunks, outputs["at"]["step"], strict=True)
        return chunks, {"echo": [None if step else chunk for chunk, step in pairs]}

    stored = columns(record("run", 12, policy=Stateless(first_only), num_envs=3))
    expected = np.where(stored["step_idx"][:, None] < 3, stored["action"], np.nan)
    np.testing.assert_array_equal(stored["policy.echo"], expected)


class Composite(Walk):
    def __init__(self):
        super().__init__()
        grip = gym.spaces.Dict(grip=gym.spaces.Discrete(2))
        self.action_space = gym.spaces.Tuple((self.action_space, grip))

    def step(self, action):
        return super().step(action[0])


@pytest.mark.parametrize("name", [None, "logp", "grip"])
@pytest.mark.parametrize("form", ["function", "stateless", "per env"])
def test_an_action_that_ends_with_a_dict_is_not_taken_for_outputs(form, name):
    def act(seen):
        action = np.sin(seen), {"grip": 1 * (seen[..., 0] > 0)}
        return (action, {name: seen[..., 1]}) if name else action

    def of_infos(infos):
        return act(infos["observation"][:, -1])

    policy = {
        "function": of_infos,
        "stateless": Stateless(of_infos),
        "per env": PerEnv(lambda: act),
    }
    stored = columns(record("run", 1, Composite, policy[form]))
    seen = stored["observation"][:-1]
    np.testing.assert_array_equal(stored["action.1.grip"][:-1], seen[:, 0] > 0)
    outputs = {k: v[:-1] for k, v in stored.items() if k.startswith("policy.") and v.dtype != bool}
    np.testing.assert_equal(outputs, {f"policy.{name}": seen[:, 1]} if name else {})


def imagining(infos):
    actions, _ = steer(infos)
    noise = [np.random.default_rng(each.view("u4")).random(20_000) for each in actions]
    return actions, {"latent": np.array(noise), "echo": actions}


@pytest.mark.parametrize("env_workers", [0, 1])
def test_large_outputs_go_to_the_disk_beside_the_frames(monkeypatch, env_workers):
    monkeypatch.setattr("stable_world.record.job.MEMORY_BUDGET", 1000)
    view = {"image_shape": (16, 16), "env_workers": env_workers}
    stored = columns(record("run", 3, policy=imagining, **view))
    without = columns(record("other", 3, policy=imagining, call={"skip_keys": ["policy"]}, **view))
    assert not [key for key in without if key.startswith("policy")]
    np.testing.assert_equal({key: stored[key] for key in without}, without)
    acts = stored["policy.latent.present"]
    expected = imagining(
        {"observation": stored["observation"][acts, None], "step_idx": acts[:, None]}
    )
    np.testing.assert_array_equal(stored["policy.latent"][acts], expected[1]["latent"])


@pytest.mark.parametrize("level", [True, "all"])
def test_an_evaluation_keeps_large_outputs_as_it_does_frames(tmp_path, level):
    with world_of(policy=imagining) as world:
        world.evaluate(2, seed=0, out=tmp_path, record=level)
    kept = columns(*tmp_path.rglob("*.h5"))
    assert "policy.echo" in kept and ("policy.latent" in kept) == (level == "all")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frames", ["jpeg", {"pixels": "jpeg", "policy.seen": "jpeg"}], ids=type)
def test_pictures_among_the_outputs_follow_frames(frames):
    def act(infos):
        return steer(infos)[0], {"seen": infos["pixels"][:, -1]}

    for count in (1, 2):
        path = record("run", count, policy=act, image_shape=(64, 64), call={"frames": frames})
    assert sw.data.DatasetReader(path).lossy == {"pixels": "jpeg", "policy.seen": "jpeg"}


def test_an_output_that_no_column_holds_can_be_skipped():
    policy = giving(lambda n: {"odd": [object()] * n, "fine": np.ones(n)})
    with pytest.raises(UnstorableKeyError, match=r"skip_keys=\['policy.odd'\]"):
        record("run", 2, policy=policy)
    stored = columns(record("run", 2, policy=policy, call={"skip_keys": ["policy.odd"]}))
    assert "policy.fine" in stored and "policy.odd" not in stored


def test_an_output_does_not_replace_an_info():
    with pytest.raises(UsageError, match=r"'policy\.echo'\. Rename"):
        record("run", 1, policy=steer, extra=lambda *_: {"policy": {"echo": 1}})


def test_a_policy_cannot_claim_success():
    policy = giving(lambda n: {"success": np.ones(n, bool)})
    with pytest.raises(UsageError, match="has no column 'success'"):
        sw.data.HDF5Dataset(record("run", 2, policy=policy)).select("success")


def test_keep_reads_outputs():
    def keep(episode):
        return episode["policy.echo"][0, 0] > 0

    stored = columns(record("run", 4, policy=steer, call={"keep": keep}))
    assert (stored["action"][stored["ep_offset"], 0] > 0).tolist() == [True] * 4


def test_a_failed_episode_leaves_no_outputs_to_the_next():
    def fail(seed, step):
        if (seed, step) == (1, 2):
            raise RuntimeError("broken")

    with pytest.warns(UserWarning, match="failed in 1 episodes"):
        path = record(
            "run", 4, policy=Stateless(steer_thrice), extra=fail, call={"on_error": "continue"}
        )
    assert_on_their_rows(columns(path), 3)


class Nearest:
    def get_cost(self, infos, candidates):
        return (infos["observation"][:, :, -1] + candidates.sum(2)).square().sum(-1)


class Noting(sw.solver.CEMSolver):
    """Notes the cost of the plan from each step of each episode."""

    def solve(self, info_dict, init_action=None, *, env_indices=None):
        solution = super().solve(info_dict, init_action, env_indices=env_indices)
        starts = zip(*(info_dict[key][:, -1].tolist() for key in ("id", "step_idx")), strict=True)
        COSTS.update(zip(starts, solution["costs"], strict=True))
        return solution


class Exploring(sw.policy.WorldModelPolicy):
    def get_action(self, infos, active_mask=None):
        actions = super().get_action(infos, active_mask) + np.float32(0.1)
        return actions, {"echo": actions}


COSTS = {}


def planner(kind=sw.policy.WorldModelPolicy, history_len=1, **arguments):
    solver = Noting(Nearest(), num_samples=8, n_steps=2, topk=2)
    return kind(solver, sw.PlanConfig(3, 2, history_len=history_len), **arguments)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"stateless": True}, {"history_len": 2}, {"kind": Exploring}],
    ids=["waves", "refilled", "history", "subclass"],
)
def test_a_planner_gives_each_action_the_cost_of_its_plan(arguments):
    files = [record(f"run{n}", 4, policy=planner(**arguments), num_envs=n) for n in (1, 3)]
    assert_same_data(*files)
    stored = columns(files[0])
    rows = np.flatnonzero(~np.isnan(stored["action"][:, 0]))
    planned_from = zip(stored["id"][rows], stored["step_idx"][rows] // 2 * 2, strict=True)
    assert stored["policy.cost"][rows].tolist() == [COSTS[each] for each in planned_from]
    assert ("policy.echo" in stored) == ("kind" in arguments)


@pytest.mark.parametrize("costs", [None, 0.5, [[0.5, 0.25]]], ids=repr)
def test_a_solver_without_a_cost_for_each_plan_gives_no_column(costs):
    class Other(Noting):
        def solve(self, info_dict, init_action=None):
            return super().solve(info_dict, init_action) | {"costs": costs}

    solver = Other(Nearest(), num_samples=8, n_steps=2, topk=2)
    policy = sw.policy.WorldModelPolicy(solver, sw.PlanConfig(3, 2))
    assert "policy.cost" not in columns(record("run", 1, policy=policy, num_envs=1))


def test_episodes_without_an_output_give_no_number_for_it():
    record("run", 3)
    path = record("run", 3, policy=planner(), seed=3, call={"mode": "append"})
    record("run", 3, seed=6, call={"mode": "append"})
    costs = columns(path)["policy.cost"]
    with pytest.warns(UserWarning, match="6 episodes .* lack 'policy.cost'"):
        clips = sw.data.HDF5Dataset(path, keys_to_load=["action", "policy.cost"])
    assert [each["policy.cost"].item() for each in clips] == costs[~np.isnan(costs)].tolist()
    assert not [
        each for each in sw.check_dataset(path, verbose=0).findings if "policy." in each.message
    ]


@pytest.mark.parametrize("transform", [None, dict])
def test_a_mix_marks_the_outputs_that_a_dataset_lacks(transform):
    paths = [record("random", 2), record("planned", 2, policy=planner())]
    parts = [sw.data.HDF5Dataset(path, transform=transform) for path in paths]
    (batch,) = torch.utils.data.DataLoader(sw.data.Mix(parts), 100)
    costs = [np.nan] * len(parts[0]) + [clip["policy.cost"].item() for clip in parts[1]]
    np.testing.assert_array_equal(batch["policy.cost"][:, 0], costs)
    np.testing.assert_array_equal(batch["policy.cost.present"][:, 0], ~np.isnan(costs))


def test_a_repeated_action_has_one_row_of_outputs():
    stored = columns(record("run", COUNT, policy=Stateless(steer_thrice), action_repeat=2))
    assert_on_their_rows(stored, 3)


@pytest.mark.long
def test_a_killed_env_process_leaves_no_outputs_behind(tmp_path):
    def die_once(seed, step):
        if (seed, step) == (3, 2) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    policy = Stateless(steer)
    with pytest.warns(UserWarning, match="An env process died"):
        path = record("run", COUNT, policy=policy, extra=die_once, env_workers=1)
    assert_same_data(path, record("unbroken", COUNT, policy=policy))


def test_a_metric_of_an_output_is_refused_by_its_key():
    with (
        world_of(policy=steer) as world,
        pytest.raises(UsageError, match=r"key 'policy\.at\.step'"),
    ):
        world.evaluate(1, metrics=sw.Metric("asked", "policy.at.step"))
