import ctypes.util
import os
import shutil
import signal
import sys

import pytest
from loguru import logger

# One thread each: the tests run in parallel, and their models are tiny.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
# A shell's background job ignores Ctrl-C, and so would the scripts that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# loguru's own handler keeps the stderr of the moment at which it was imported, which capsys is not.
logger.configure(handlers=[{"sink": lambda line: sys.stderr.write(line)}])


@pytest.fixture(autouse=True)
def cache_home(tmp_path_factory, monkeypatch):
    """Keeps every test out of the user's own dataset folders."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("STABLEWM_HOME", str(home))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(home / "minari"))
    return home


@pytest.fixture(scope="session")
def gl():
    if not ctypes.util.find_library("EGL"):
        pytest.skip("needs EGL: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri")


@pytest.fixture(scope="module")
def chromium():
    """One browser for a file's tests. While it lives, this thread can run no other event loop."""
    from tests.browser import launched

    path = shutil.which("chromium") or pytest.skip("needs Chromium: apt-get install chromium")
    with launched(path) as browser:
        yield browser


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    if report.skipped and os.environ.get("FAIL_ON_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"FAIL_ON_SKIP is set, and this was skipped: {report.longrepr[-1]}"
    return report
