PYTHON ?= python3
BIN := .venv/bin
FAST := $(addprefix tests/,core layers models physics io data scores inference \
	tasks/test_losses.py release/test_runs.py test_architecture.py test_checkpoint.py) --ignore=tests/data/test_streaming.py

.PHONY: demo docs test test-fast test-lowest test-slurm lint hooks bench rivals

demo: .venv/.core
	$(BIN)/hybridcast train model=vit data=demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --ignore=tests/slurm

# It leaves out the tests that start processes or train many runs, except the release's loss curves and scores.
test-fast: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 $(FAST)

# All tests again, with the lowest versions that pyproject.toml allows.
test-lowest: .venv-lowest/.dev
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses=2 --ignore=tests/slurm

# Needs SLURM and munge installed: see docs/cluster.md.
test-slurm: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/slurm

# The whole of it is slow, and installs the peers in .venv-peers. PARTS="start blocks" runs some of it.
bench: .venv/.core
	$(BIN)/python -m scripts.bench $(PARTS)

# Takes over an hour. TASKS="nino river --seeds 0" runs some of it.
rivals: .venv/.core
	$(BIN)/python -m scripts.rivals $(TASKS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds the manual as a site, which opens at build/site/index.html. A broken link or anchor fails the build.
docs: .venv/.dev
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site

hooks: .venv/.dev
	$(BIN)/pre-commit install

# pip compiles no editable package. Under PYTHONDONTWRITEBYTECODE, every command would take a second to do so anew.
.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q hybridcast hydra_plugins
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-lowest/.dev: pyproject.toml scripts/lowest_versions.py
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) scripts/lowest_versions.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/constraints.txt --editable '.[dev]'
	touch $@
