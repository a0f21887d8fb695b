PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench

demo: .venv/installed
	$(BIN)/qtop demo

test: .venv/developing
	$(BIN)/pytest -n 5 --dist worksteal

check: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/developing
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# An editable install copies the themes, so a change to one installs again.
.venv/installed: pyproject.toml $(wildcard themes/*.toml) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/developing: pyproject.toml $(wildcard themes/*.toml) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
