PYTHON ?= python3
BIN := .venv/bin
RANKS ?= 8
EXTRAS := mpich,train,view,zstd,minari,test
INSTALL := $(BIN)/python -m pip install --quiet --constraint configs/constraints.txt

.PHONY: run test test-lowest lint bench browser

# Flags for the trainer go in ARGS: make run ARGS="--config montezuma-short"
run: .venv/run.installed
	$(BIN)/mpirun -n $(RANKS) $(BIN)/python -m launch.train $(ARGS)

test: .venv/test.installed browser
	$(BIN)/python -m pytest $(ARGS)

# Every >= of setup.cfg becomes an ==, in a venv of its own.
test-lowest: browser
	$(PYTHON) -m venv .venv/lowest
	sed -n 's/^    \([a-z0-9-]*\).*>=/\1==/p' setup.cfg > .venv/lowest/constraints.txt
	.venv/lowest/bin/pip install --quiet --constraint .venv/lowest/constraints.txt --editable ".[$(EXTRAS)]"
	.venv/lowest/bin/python -m pytest $(ARGS)

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy recorder launch

bench: .venv/test.installed
	$(BIN)/python -m benchmarks $(ARGS)

# The viewer's tests need the system's Chromium. Only root, with apt, gets it installed here.
browser:
	@if ! command -v chromium >/dev/null && [ -w /var/lib/dpkg ]; then \
		echo "Installing Chromium"; apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium >/dev/null; \
	fi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.installed: setup.cfg configs/constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[mpich,train,view,zstd,minari]"
	touch $@

.venv/test.installed: setup.cfg configs/constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$(EXTRAS)]"
	touch $@ .venv/run.installed
