PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: demo test test-all bytecode lint models clean

demo: .venv/demo.installed
	$(BIN)/insitu-tune demo

test: bytecode
	$(PYTEST) -m 'not slow' $(PYTEST_FLAGS)

test-all: bytecode
	$(PYTEST) $(PYTEST_FLAGS)

# The tests start hundreds of processes, and Python may have been told to cache no bytecode.
bytecode: .venv/test.installed
	$(BIN)/python -m compileall -q insitu_tune tests

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

models: .venv/test.installed
	$(BIN)/insitu-tune export models/corpus.csv --out models --model wide --model nn-c
	$(BIN)/insitu-tune table models/wide.onnx --out models/table.json

clean:
	rm -rf .venv demo-output

.venv/created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/demo.installed: .venv/created pyproject.toml
	$(INSTALL) --editable '.[demo]'
	@touch $@

.venv/test.installed: .venv/created pyproject.toml
	$(INSTALL) $(PIP_FLAGS) --editable '.[all,mpich,dev]'
	@touch $@
