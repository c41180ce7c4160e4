PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-deployment test-frameworks lint

demo: .venv/installed
	$(BIN)/dflc demo

test: lint
	$(BIN)/pytest --numprocesses=3 --dist=worksteal

test-deployment: .venv/installed-dev
	$(BIN)/pytest -m deployment -s

test-frameworks: .venv/installed-frameworks
	$(BIN)/pytest -m frameworks

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	touch $@ .venv/installed

.venv/installed-frameworks: .venv/installed-dev
	$(BIN)/pip install --editable '.[dev,frameworks]'
	touch $@
