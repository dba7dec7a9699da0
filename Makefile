PYTHON ?= python3
BIN := .venv/bin
RANKS ?= 8
INSTALL := $(BIN)/python -m pip install --quiet --constraint configs/constraints.txt

.PHONY: run test lint bench

# Flags for the trainer go in ARGS: make run ARGS="--config montezuma-short"
run: .venv/run.installed
	$(BIN)/mpirun -n $(RANKS) $(BIN)/python -m launch.train $(ARGS)

test: .venv/test.installed
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy recorder launch

bench: .venv/test.installed
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.installed: setup.cfg configs/constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[mpich,train,view]"
	touch $@

.venv/test.installed: setup.cfg configs/constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[mpich,train,view,zstd,minari,test]"
	touch $@ .venv/run.installed
