PYTHON ?= python3
BIN := .venv/bin
# With INSTALLER=pip, pip installs the packages. That takes longer, but follows all of pip's settings.
INSTALLER ?= uv

.PHONY: run test test-slow test-browser test-peers fuzz bench bench-research drill screenshots translations lint lock

run: .venv/.runtime
	@exec $(BIN)/manyroom serve $(ARGS)

test: .venv/.development
	$(BIN)/pytest -n 3 --dist loadgroup --ignore tests/browser -m 'not peers and not slow' $(ARGS)

test-slow: .venv/.development
	$(BIN)/pytest -n 2 --dist loadgroup --ignore tests/browser -m 'slow and not peers' $(ARGS)

test-browser: .venv/.development
	$(BIN)/pytest -n 2 --dist loadgroup tests/browser $(ARGS)

test-peers: .venv/.development
	$(BIN)/pytest -m peers tests/peers $(ARGS)

fuzz: .venv/.development
	$(BIN)/pytest -n 2 -p schemathesis tests/fuzz/test_schema.py $(ARGS)

bench: .venv/.development
	$(BIN)/python -m tests.bench $(ARGS)

bench-research: .venv/.development
	$(BIN)/python -m tests.bench.research $(ARGS)

drill: .venv/.development
	$(BIN)/python -m tests.drill $(ARGS)

# Retakes docs/images/. Needs Chromium.
screenshots: .venv/.development
	$(BIN)/python -m tests.screenshots $(ARGS)

# Updates the .po catalogues from the source, compiles them, and lists what is not translated.
translations: .venv/.development
	$(BIN)/python -m tests.translations

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.check_migrations

# Needs uv. Add ARGS=--upgrade to move to newer releases.
COMPILE := uv pip compile pyproject.toml --universal --python-version 3.11 --no-header --no-annotate -q
lock:
	$(COMPILE) -o requirements.txt $(ARGS)
	$(COMPILE) --extra dev -c requirements.txt -o requirements-dev.txt $(ARGS)
	$(COMPILE) --extra s3 -c requirements-dev.txt -o requirements-s3.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Manyroom needs Python 3.11 or newer: make PYTHON=python3.12")'
	@echo Creating a virtual environment in .venv
	@$(PYTHON) -m venv .venv

INSTALL_uv = @$(BIN)/python -m config.runtime.packages $<
INSTALL_pip = $(BIN)/pip install -r $< -e .
INSTALL = $(or $(INSTALL_$(INSTALLER)),$(error INSTALLER must be uv or pip))

.venv/.runtime: requirements.txt pyproject.toml | $(BIN)/pip
	$(INSTALL)
	@touch $@

.venv/.development: requirements-dev.txt pyproject.toml | $(BIN)/pip
	$(INSTALL)
	@touch $@ .venv/.runtime
