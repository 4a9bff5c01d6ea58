# The newest Python gets the newest JAX, which is the fastest.
PYTHON ?= $(shell for p in python3.14 python3.13 python3.12 python3 /usr/bin/python3; do \
	$$p -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: histograms test lint benchmarks results

histograms: $(VENV)/installed
	$(BIN)/python scripts/histograms.py --restarts 800

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n 2 $(TESTS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: $(VENV)/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.histograms

results: $(VENV)/installed
	$(BIN)/jaxctl histograms --out results/histograms --overwrite
	$(BIN)/jaxctl histograms --preset paper --out results/histograms-paper --overwrite

%/bin/python:
	$(or $(PYTHON),$(error jaxctl needs Python 3.11 or newer)) -m venv $*

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@

# gymnax needs an older JAX than jaxctl's best, so the peers live apart.
.venv-peers/installed: benchmarks/peers.txt | .venv-peers/bin/python
	.venv-peers/bin/python -m pip install -q -r $<
	touch $@

.PRECIOUS: %/bin/python
