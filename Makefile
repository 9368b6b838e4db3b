PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint setup

run: setup  ## train the built-in example; pass more with ARGS="..."
	$(BIN)/fairfl run $(ARGS)

test: setup
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_ARGS) --editable '.[dev]'
	touch $@
