PYTHON ?= python3
BIN := .venv/bin
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: quickstart test test-slow lint benchmark benchmark-tokenizers benchmark-data-prep benchmark-python

quickstart: .venv/installed
	$(BIN)/python tools/quickstart.py

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal

# Full-size published models, and the checks that take minutes.
test-slow: .venv/installed .venv-peers/installed .venv-tf220/installed
	$(BIN)/python -m pytest -m slow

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

.venv/installed: requirements.txt
.venv-peers/installed: benchmarks/requirements.txt
.venv-tf220/installed: tests/requirements-tf220.txt
.venv/installed .venv-peers/installed .venv-tf220/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@
