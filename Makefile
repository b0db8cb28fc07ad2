# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2
# What depends on the backend, and so runs on each.
ON_EVERY_BACKEND := $(addprefix tests/test_,contract.py contrast.py jcl_step.py layers.py modes.py stored.py)

.PHONY: demo test test-backends lint

demo: .venv/installed
	$(BIN)/python train.py --method=jcl

test: .venv/installed-dev
	$(PYTEST) --dist=loadfile -m 'not processes'

test-backends: .venv/installed-dev
	$(PYTEST) --dist=loadfile -m processes
	KERAS_BACKEND=jax $(PYTEST) $(ON_EVERY_BACKEND)
	KERAS_BACKEND=torch $(PYTEST) $(ON_EVERY_BACKEND)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev,jax,torch,keras-cv,onnx,litert,tensorboard]'
	touch $@ .venv/installed
