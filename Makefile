PYTHON ?= python3
BIN := .venv/bin
RANKS ?= 8
EXTRAS := mpich,train,view,zstd,minari,test
INSTALL := $(BIN)/python -m pip install --quiet --constraint configs/constraints.txt
CORE := recorder tests/episodes tests/hooks tests/storage tests/reading tests/test_layers.py
# With one worker more than two cores, neither core idles while a test waits for a browser or a job.
WORKERS := -n 3 --dist worksteal
PYTEST := $(BIN)/python -m pytest $(WORKERS)
TYPESCRIPT := typescript@5.6.3
TSC := .venv/$(TYPESCRIPT)/node_modules/.bin/tsc
# The tests start hundreds of interpreters, so the first to import a module must cache its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-quick test-heavy test-lowest test-oldest-core lint lint-page bench browser

# Flags for the trainer go in ARGS: make run ARGS="--config montezuma-short"
run: .venv/run.installed
	$(BIN)/mpirun -n $(RANKS) $(BIN)/python -m launch.train $(ARGS)

test: .venv/test.installed browser
	$(PYTEST) $(ARGS)

test-quick: .venv/test.installed
	$(PYTEST) -m "not slow and not cluster" --hypothesis-profile quick $(CORE) $(ARGS)

# The tests that need other people's envs and trainers, which take over a gigabyte.
test-heavy: .venv/test.installed
	$(INSTALL) --editable ".[$(EXTRAS),heavy]" crafter shimmy gym rl_zoo3 supersuit torchrl skrl tianshou
	$(INSTALL) brax mujoco-mjx "ray[tune]" dm-tree lz4 ormsgpack # ray[rllib] would pin an older Gymnasium
	$(PYTEST) tests/hooks/test_other_vector_envs.py tests/hooks/test_other_packages.py tests/hooks/test_games.py \
		tests/playback/test_other_simulators.py tests/launches/test_one_launch.py $(ARGS)

# Every >= of setup.cfg becomes an ==, in a venv of its own. An extra's bound overrides the core's.
test-lowest: test-oldest-core browser
	$(PYTHON) -m venv .venv/lowest
	sed -n 's/^    \([a-z0-9-]*\).*>=/\1==/p' setup.cfg | tac | sort -u -t= -k1,1 > .venv/lowest/constraints.txt
	.venv/lowest/bin/pip install --quiet --constraint .venv/lowest/constraints.txt --editable ".[$(EXTRAS)]"
	.venv/lowest/bin/python -m pytest $(WORKERS) $(ARGS)

# A user's environment with old libraries. Installing us there must upgrade nothing.
test-oldest-core:
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install --quiet gymnasium==0.29.1 numpy==1.26.0 ale-py==0.10.1 pytest hypothesis "pandas<3"
	.venv/oldest/bin/pip install --quiet --editable ".[view,zstd]"
	.venv/oldest/bin/pip freeze | grep -cxE 'gymnasium==0.29.1|numpy==1.26.0|ale-py==0.10.1' | grep -qx 3
	.venv/oldest/bin/python -m pytest tests/test_old_versions.py tests/episodes tests/cli/test_keeping.py \
		tests/storage/test_reading.py -k "not tensors and not mistakes"

lint: .venv/test.installed lint-page
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy recorder launch

# The viewer's JavaScript has no build step, so only its types are checked.
lint-page:
	@if command -v npm >/dev/null; then \
		[ -e $(TSC) ] || npm install --silent --no-save --prefix .venv/$(TYPESCRIPT) $(TYPESCRIPT) || exit; \
		echo tsc; $(TSC) --project tests/viewer; \
	else echo "Skipped the check of the viewer's JavaScript, which needs Node and npm."; fi

# Gymnasium's RecordVideo, one of the peers, needs moviepy.
bench: .venv/test.installed
	$(BIN)/python -m pip install --quiet moviepy
	$(BIN)/python -m benchmarks $(ARGS)

# The viewer's tests need Chromium, and MuJoCo's need OSMesa. Only root, with apt, gets them here.
browser:
	@if ! command -v chromium >/dev/null && [ -w /var/lib/dpkg ]; then \
		echo "Installing Chromium"; apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium libosmesa6 >/dev/null; \
	fi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.installed: setup.cfg configs/constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[mpich,train,view,zstd,minari]"
	touch $@

# Compiling would take half of this install's time, mostly for modules that no test imports.
.venv/test.installed: setup.cfg configs/constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile --editable ".[$(EXTRAS)]"
	touch $@ .venv/run.installed
