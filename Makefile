PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
# The tests start many processes, and without bytecode each would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test lint

train: .venv/installed
	$(BIN)/jepalab code train

test: .venv/installed-$(EXTRAS)
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "jepalab needs Python 3.14 or newer: make PYTHON=python3.15 ...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m ensurepip --default-pip > /dev/null

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-$(EXTRAS): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$(EXTRAS)]'
	touch $@ .venv/installed
