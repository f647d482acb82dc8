PYTHON ?= python3
BIN := .venv/bin
export TF_CPP_MIN_LOG_LEVEL ?= 3
# pip does not compile the many modules that are never imported, so Python must keep those that it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test test-slow lint benchmark benchmark-tokenizers benchmark-data-prep benchmark-python
.PHONY: benchmark-pretraining benchmark-requests benchmark-input benchmark-startup benchmark-defaults
.PHONY: benchmark-serving benchmark-few-labels test-gpu benchmark-gpu

quickstart: .venv/installed
	$(BIN)/python tools/quickstart.py

# A file stays on one worker, so that its fixtures are made once. Tiny models gain nothing from more threads.
test: .venv/installed
	TF_NUM_INTRAOP_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

# Full-size published models, and the checks that take minutes.
test-slow: .venv/installed .venv-peers/installed .venv-tf220/installed
	$(BIN)/python -m pytest -m slow

# Without a GPU, this and benchmark-gpu run on the CPU at a tiny size.
HAS_GPU := $(shell nvidia-smi -L 2>/dev/null | grep -c GPU)
CUDA := $(if $(filter 0,$(HAS_GPU)),,.venv/cuda)

test-gpu: .venv/installed $(CUDA)
	$(if $(CUDA),$(BIN)/python -c "import tensorflow as tf; assert tf.config.list_physical_devices('GPU'), 'TensorFlow sees no GPU.'")
	$(BIN)/python -m pytest tests/layers tests/training/test_accelerators.py tests/training/test_compiled.py $(if $(CUDA),-m "")

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.speed --peer_python=.venv-peers/bin/python $(ARGS)

benchmark-tokenizers: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.tokenizing --peer_python=.venv-peers/bin/python $(ARGS)

benchmark-data-prep: .venv/installed
	$(BIN)/python -m benchmarks.data_prep $(ARGS)

benchmark-python: .venv/installed
	$(BIN)/python -m benchmarks.python_api $(ARGS)

benchmark-pretraining: .venv/installed
	$(BIN)/python -m benchmarks.pretraining $(ARGS)

benchmark-requests: .venv/installed
	$(BIN)/python -m benchmarks.largest_requests

benchmark-defaults: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.defaults $(ARGS)

benchmark-few-labels: .venv/installed
	$(BIN)/python -m benchmarks.few_labels $(ARGS)

benchmark-startup: .venv/installed
	$(BIN)/python -m benchmarks.startup $(ARGS)

benchmark-serving: .venv/installed
	$(BIN)/python -m benchmarks.serving $(ARGS)

benchmark-input: .venv/installed
	$(BIN)/python -m benchmarks.worker_input

benchmark-gpu: .venv/installed .venv-peers/installed $(CUDA)
	$(BIN)/python -m benchmarks.gpu --peer_python=.venv-peers/bin/python $(if $(CUDA),,--tiny)

.venv/cuda: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint requirements.txt "tensorflow[and-cuda]"
	touch $@

.venv/installed: requirements.txt
.venv-peers/installed: benchmarks/requirements.txt
.venv-tf220/installed: tests/requirements-tf220.txt
.venv/installed .venv-peers/installed .venv-tf220/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile -r $<
	touch $@
