# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
# Python compiles what it imports. Compiling all that is installed takes minutes.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

# Without its cache, each process that a test starts would compile its framework anew.
unexport PYTHONDONTWRITEBYTECODE

# Two processes share the machine, and the test models are too small to gain from threads.
PYTEST := OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 $(BIN)/python -m pytest
PARALLEL := $(PYTEST) --numprocesses=2 --dist=loadfile --no-loadscope-reorder
# What depends on the backend, and so runs on each.
ON_EVERY_BACKEND := $(addprefix tests/test_,contrast.py gpu.py jcl_step.py layers.py released.py stored.py) \
	tests/test_contract.py::test_it_learns_logs_its_terms_and_survives_saving_and_export \
	tests/test_research.py::test_added_losses_and_activity_regularisers_train \
	tests/test_more_losses.py::test_an_update_moves_its_own_layers_alone \
	tests/test_trust.py::test_the_calibration_is_saved_and_training_on_drops_it \
	tests/test_freezing.py::test_unfreezing_and_freezing_again_keep_what_was_learnt
ALL_ON_EVERY_BACKEND := $(addprefix tests/test_,contract.py contrast.py freezing.py gpu.py \
	jcl_step.py keras_interface.py layers.py modes.py more_losses.py own_model.py released.py \
	source_free.py store.py stored.py last_stage.py trust.py)

.PHONY: demo docs test test-backends test-all lint test-jax test-torch test-wheel

# The tool waits for a person, so it is started only in a terminal.
demo: runs/demo/run/results.json
	@if [ -t 0 ]; then $(BIN)/keras-uda label runs/demo/run; fi

runs/demo/run/results.json: | .venv/installed
	$(BIN)/python applications/shapes.py runs/demo
	$(BIN)/keras-uda adapt runs/demo/drawings runs/demo/photos --output_dir=runs/demo/run \
		--backbone=efficientnet_b0_multilayer --image_size=128

test: .venv/installed-dev
	$(PARALLEL) -m 'not slow'

test-backends: test-jax test-torch

test-wheel:
	.ci/wheel

test-jax test-torch: test-%: .venv/installed-dev
	KERAS_BACKEND=$* $(PYTEST) -m 'not slow' $(ON_EVERY_BACKEND)

test-all: export WHOLE_MATRIX = 1
test-all: .venv/installed-dev
	$(PARALLEL)
	KERAS_BACKEND=jax $(PARALLEL) $(ALL_ON_EVERY_BACKEND)
	KERAS_BACKEND=torch $(PARALLEL) $(ALL_ON_EVERY_BACKEND)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# A warning, such as that of a broken link, is an error.
docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs
	@echo Open build/docs/docs/index.html

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev,jax,torch,dicom,heif,keras-cv,onnx,litert,tensorboard,benchmarks]'
	touch $@ .venv/installed
