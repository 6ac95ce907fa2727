# Every target sets up its own environment, so each works on a fresh checkout.
PYTHON ?= python3
VENV ?= .venv
# To choose a torch build, such as a small CPU one: make demo TORCH="torch==2.13.0"
TORCH ?= torch
BIN := $(VENV)/bin
PYTEST_ARGS ?=
INSTALL := -m pip install --quiet
# What stable-worldmodel's TwoRoom and PushT import.
PEER_ENVS := torchvision pygame shapely "pymunk>=7" opencv-python-headless imageio

.PHONY: demo test lint test-slow test-peer test-lerobot bench

demo: $(VENV)/installed
	$(BIN)/stable-world demo

test: $(VENV)/installed-dev
	$(BIN)/pytest -n auto -m "not slow" $(PYTEST_ARGS)

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -m slow $(PYTEST_ARGS)

test-peer: $(VENV)-peer/installed
	$(VENV)-peer/bin/pytest tests/peer $(PYTEST_ARGS)

test-lerobot: $(VENV)-lerobot/installed
	$(VENV)-lerobot/bin/pytest tests/lerobot $(PYTEST_ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)-peer/installed $(VENV)-newest/installed
	$(VENV)-peer/bin/python -m benchmarks.peers --newest $(VENV)-newest/bin/python

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(INSTALL) $(TORCH)
	$(BIN)/python $(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/python $(INSTALL) --editable ".[dev]"
	touch $@

$(VENV)-peer/installed: PACKAGES = stable-worldmodel==0.0.6 $(PEER_ENVS) pytest psutil -e .
$(VENV)-newest/installed: PACKAGES = stable-worldmodel==0.1.1 $(PEER_ENVS) "minari[create,hdf5]" -e .
$(VENV)-lerobot/installed: PACKAGES = pytest psutil -e ".[lerobot]"
$(VENV)-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) --no-compile $(PACKAGES)
	touch $@
