# Every target makes what it needs in $(VENV). `make test PYTHON=python3.13` picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-oldest test-package notebooks benchmarks

demo: $(VENV)/.examples
	$(BIN)/python -m matrix_online --dataset digits

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

test-oldest: $(VENV)/.dev
	$(BIN)/python -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/pip install -q -e ".[dev]" $$(sed -n '/^dependencies/,/^]/s/.*"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml)
	XLA_FLAGS= $(VENV)/oldest/bin/pytest -n 2

test-package: $(VENV)/.dev
	$(BIN)/pytest -m installs

notebooks: $(VENV)/.dev
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

benchmarks: $(VENV)/.examples
	$(BIN)/python -m benchmarks

$(VENV)/.examples $(VENV)/.dev: $(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
