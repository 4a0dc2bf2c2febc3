PYTHON ?= python3
VENV ?= .venv
DATA ?= data
BIN := $(VENV)/bin

.PHONY: demo test test-browser lint docs tutorials test-install test-arviz1 test-lowest bench

demo: $(VENV)/ready
	$(BIN)/pyro-qep demo --out demo

test: $(VENV)/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

# The report's page in Chromium, which is taken from PATH. Only root can have it installed here.
test-browser: $(VENV)/ready
	command -v chromium >/dev/null || { test "$$(id -u)" = 0 && apt-get update -qq && \
		apt-get install -y -qq --no-install-recommends chromium >/dev/null; } || \
		{ echo "chromium is not on PATH. On Debian: sudo apt-get install chromium" >&2; exit 1; }
	OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/browser

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Builds the site, which fails on a broken link between pages, and runs the pages' examples.
docs: $(VENV)/ready
	$(BIN)/sphinx-build -q -W -E -c docs . build/site
	OMP_NUM_THREADS=1 MPLBACKEND=agg $(BIN)/pytest -q -n 2 docs

# Runs the notebooks and fails on an error. With SAVE=--inplace it also stores their outputs.
tutorials: $(VENV)/ready
	ls tutorials/*.ipynb | PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 \
		xargs -P 2 -n 1 jupyter execute --timeout 900 $(SAVE)

# Installs the wheel without extras, and the last commit by its git URL with them, each into a new
# environment, and runs every job from there. The pip of Python 3.11 needs a host in that URL.
test-install: $(VENV)/ready
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(BIN)/python -m build --outdir $$scratch >/dev/null; \
	for source in $$scratch/*.whl "pyro_qep[anndata,tables] @ git+file://localhost$(CURDIR)"; do ( \
		cd $$(mktemp -d $$scratch/XXXXXX); unset PYTHONPATH; \
		$(PYTHON) -m venv .venv; . .venv/bin/activate; \
		pip install -q $$(grep '^torch==' "$(CURDIR)/requirements.txt"); \
		pip install -q "$$source"; pip check; \
		OMP_NUM_THREADS=1 python "$(CURDIR)/tests/installed/jobs.py" \
	); done

# The same tests under ArviZ 1.x, which needs Python 3.12 or later.
test-arviz1:
	$(MAKE) test VENV=.venv-arviz1 PYTHON=$(or $(PYTHON312),python3.12)

# The same tests at the lowest version of each dependency that pyproject.toml allows. Python 3.11.
test-lowest: .venv-lowest/ready
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q -n 2 --dist loadfile $(TESTS)

bench: $(VENV)/ready .venv-peers/ready .venv-gpy/ready
	PYTHONPATH=models $(BIN)/python benchmarks/peers.py $(DATA)

# torch goes first and alone, so that a CPU build that pip has at hand is the one it takes.
$(VENV)/ready: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $$(grep '^torch==' requirements.txt)
	$(BIN)/pip install -q -r requirements.txt -e .
	touch $@

.venv-lowest/ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e . $$(grep -E '^(pytest|hypothesis|mpmath|polars)' requirements.txt) \
		$$(sed -n '/^dependencies/,/^\[project.scripts/p' pyproject.toml \
			| grep -oE '[a-z0-9-]+>=[0-9.]+' | tr '>' '=')
	touch $@

.venv-peers/ready: benchmarks/requirements-torch.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q $$(grep '^torch==' $<)
	$(@D)/bin/pip install -q -r $<
	touch $@

.venv-gpy/ready: benchmarks/requirements-gpy.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@
