PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Each worker takes half of the tests in their order, so few fixtures and kernels are made twice, and
# then helps the other. OpenBLAS's threads would only spin, in each process that a test starts.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-all bytecode lint models simulated-corpus clean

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
	$(BIN)/insitu-tune export models/corpus.csv --out models --model nn-c
	$(BIN)/insitu-tune export models/corpus.csv models/simulated.csv --out models --model wide
	$(BIN)/insitu-tune table models/wide.onnx --out models/table.json --kernel cpu --kernel cuda \
		--ranks 2 --ranks 8 --ranks 64 --ranks 512 --ranks 4096 --steps 10 100 300 1e3 3e3 1e4 \
		--particles 100 1e3 3e3 1e4 3e4 1e5 1e6 1e7 1e8 1e9

# It goes on where it stopped. After a change to the replay or its costs, remove the file first.
simulated-corpus: .venv/test.installed
	$(BIN)/python -m benchmarks.simulated_corpus models/simulated.csv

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
