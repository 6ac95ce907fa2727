import json
import os
import subprocess
import sys

import pytest

from tests.toys import ROOT


@pytest.mark.long
def test_the_wheel_holds_all_that_the_demo_and_the_arm_need(tmp_path):
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, ROOT]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    packages = {each.name for each in site.iterdir() if each.suffix != ".dist-info"}
    assert packages == {"bin", "stable_world", "stable_world_envs"}

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=environment)

    assert str(site).encode() in run("-c", "import stable_world_envs as e; print(e.__file__)")
    assert len(json.loads(run(site / "bin" / "stable-world", "envs", "--json"))) == 4
    assert b"random is worse than expert" in run(site / "bin" / "stable-world", "demo")
