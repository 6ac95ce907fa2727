"""Each test is a script with a real Ray cluster of its own, on loopback."""

import json
import tempfile

import pytest

from tests.engine.policies import steer
from tests.toys import assert_same_data, record, run_script, world_of

PRELUDE = """
import json, os, signal, sys, time, warnings
from pathlib import Path
import psutil, ray
import stable_world as sw
from tests.toys import Walk, is_gone, wait_until, world_of
folder = Path(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def own_ray_folder(monkeypatch):
    """Hides any cluster of the developer's. The path is short, as Ray puts sockets in it."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("HOME", folder)  # Ray leaves a token there.
        yield


@pytest.mark.long
def test_actors_with_env_processes_record_the_same_data_and_leave_none_behind(tmp_path):
    script = """
from tests.engine.policies import steer

def note_and_die_once(seed, step):
    me = psutil.Process()
    if "env_processes" in " ".join(me.cmdline()):
        (folder / f"env process {me.pid}").touch()
        if (seed, step) == (5, 2) and not (folder / "died").exists():
            (folder / "died").touch()
            me.parent().parent().kill()  # The actor.
            time.sleep(1000)

def make(**arguments):
    return Walk(note_and_die_once, **arguments)

with world_of(make, steer, image_shape=(48, 48), workers=2, backend="ray", env_workers=2) as world:
    world.record_dataset(folder / "ray", 12, 0)
pids = [int(path.name.split()[-1]) for path in folder.glob("env process *")]
wait_until(lambda: all(is_gone(each) for each in psutil.process_iter() if each.pid in pids))
"""
    run_script(tmp_path, PRELUDE + script, tmp_path)
    assert (tmp_path / "died").exists() and len(list(tmp_path.glob("env process *"))) > 2
    assert_same_data(tmp_path / "ray.h5", record("serial", 12, policy=steer, image_shape=(48, 48)))


@pytest.mark.long
def test_a_local_cluster_starts_on_loopback_and_survives_a_killed_actor(tmp_path):
    script = """
def die_once(seed, step):
    if (seed, step) == (5, 2) and not (folder / "died").exists():
        (folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)

def make(**arguments):
    return Walk(die_once, **arguments)

with world_of(make, image_shape=(16, 16), workers=2, backend="ray") as world:
    world.record_dataset(folder / "ray", 12, 0)
    returns = list(map(float, world.evaluate(6, seed=0)["episode_returns"]))
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in family for each in process.net_connections()]
with world_of(workers=1, backend="ray", worker_timeout=1, worker_resources={"num_gpus": 99}) as big:
    try:
        big.evaluate(2, seed=0)
    except sw.errors.WorkerError as error:
        refusal = str(error)
hosts = sorted({end.ip for each in sockets for end in (each.laddr, each.raddr) if end})
(folder / "seen.json").write_text(json.dumps([returns, hosts, refusal]))
"""
    run_script(tmp_path, PRELUDE + script, tmp_path)
    returns, hosts, refusal = json.loads((tmp_path / "seen.json").read_text())
    assert (tmp_path / "died").exists()
    assert_same_data(tmp_path / "ray.h5", record("serial", 12, image_shape=(16, 16)))
    assert returns == list(world_of().evaluate(6, seed=0)["episode_returns"])
    assert {host.removeprefix("::ffff:") for host in hosts} <= {"127.0.0.1", "::1"}
    assert "no room for a worker" in refusal


@pytest.mark.long
def test_the_run_goes_on_when_one_of_two_nodes_is_removed(tmp_path):
    script = """
import threading
from ray.cluster_utils import Cluster
from stable_world.quirks.ray import private_cluster

quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
with private_cluster():
    head = {"num_cpus": 1, "include_dashboard": False, "_system_config": quick}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    second = cluster.add_node(num_cpus=1)
    ray.init(cluster.address)
second_id = second.node_id

def stall_on_the_second_node(seed, step):
    if ray.get_runtime_context().get_node_id() == second_id and step == 2:
        (folder / "working").touch()
        time.sleep(600)
    if not (folder / "working").exists():
        time.sleep(0.5)

def remove_it():
    while not (folder / "working").exists():
        time.sleep(0.05)
    cluster.remove_node(second, allow_graceful=False)

def make(**arguments):
    return Walk(stall_on_the_second_node, **arguments)

threading.Thread(target=remove_it, daemon=True).start()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    with world_of(make, image_shape=(16, 16), workers=2, backend="ray") as world:
        world.record_dataset(folder / "ray", 40, 0)
assert any("A worker died" in str(each.message) for each in caught)
wait_until(lambda: [n["Alive"] for n in ray.nodes() if n["NodeID"] == second_id] == [False])
ray.shutdown()
cluster.shutdown()
"""
    run_script(tmp_path, PRELUDE + script, tmp_path)
    assert_same_data(tmp_path / "ray.h5", record("serial", 40, image_shape=(16, 16)))
