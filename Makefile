PYTHON ?= python$(shell cat .python-version)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# Without cached bytecode, each process that a test starts compiles pandas, SciPy and numba again, for several seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs benchmarks benchmarks-all

demo: .venv/core-installed
	$(BIN)/dropscope demo -o demo

# The two test processes share the cores, so idle threads must not spin.
test: export OMP_NUM_THREADS := 1
test: export OPENBLAS_NUM_THREADS := 1
test: export OMP_WAIT_POLICY := passive
test: .venv/dev-installed browser
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: .venv/dev-installed
	$(BIN)/python -m pytest -m slow

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm install --silent --no-package-lock --no-audit --no-fund
	npm run --silent lint

docs: .venv/dev-installed
	$(BIN)/python -m sphinx --fail-on-warning --quiet docs site

benchmarks: .venv/dev-installed
	$(BIN)/python -m benchmarks

benchmarks-all: benchmarks
	$(BIN)/python -m benchmarks --accuracy

.venv/core-installed: pyproject.toml | .venv
	$(BIN)/python -m pip install --quiet -e .
	touch $@

# Unlike pip, uv unpacks in parallel and does not compile the modules that are never imported.
.venv/dev-installed: pyproject.toml | .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv -e ".[dev]"
	touch $@

# Without the right Python, uv downloads it.
.venv:
	@if $(PYTHON) -c "" 2>/dev/null; then $(PYTHON) -m venv .venv; else \
		python3 -m venv .venv-uv && .venv-uv/$(notdir $(BIN))/python -m pip install --quiet uv && \
		.venv-uv/$(notdir $(BIN))/uv venv --seed .venv; rm -rf .venv-uv; test -d .venv; fi

# The review app's tests drive Chromium and Firefox. Only root on Debian can install them unasked; elsewhere the tests
# are skipped without them.
.PHONY: browser
browser:
	@if ! (command -v chromium && command -v firefox) >/dev/null && command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium firefox-esr >/dev/null; fi
