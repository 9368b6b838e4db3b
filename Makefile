PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint docs reference setup

run: setup  ## train the built-in example; pass more with ARGS="..."
	$(BIN)/fairfl run $(ARGS)

test: setup  ## three workers keep two cores busy, since some tests mostly wait for a server
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: setup  ## build the manual into site/; a broken link fails it
	$(BIN)/mkdocs build

reference: setup  ## regenerate the reference pages and the JSON Schema from the code
	$(BIN)/python -m reference

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_ARGS) --editable '.[dev]'
	touch $@
