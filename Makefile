# Every target sets up its own environment, so each works on a fresh checkout.
PYTHON ?= python3
VENV ?= .venv
# To choose a torch build, such as a small CPU one: make demo TORCH="torch==2.13.0"
TORCH ?= torch
BIN := $(VENV)/bin
PYTEST_ARGS ?=

.PHONY: demo test lint test-slow test-peer

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/python examples/quickstart.py

test: $(VENV)/installed-dev
	$(BIN)/pytest -n auto -m "not slow and not peer and not lerobot" $(PYTEST_ARGS)

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -m slow $(PYTEST_ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
