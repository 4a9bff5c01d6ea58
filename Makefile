# The newest Python gets the newest JAX, which is the fastest.
PYTHON ?= $(shell for p in python3.14 python3.13 python3.12 python3 /usr/bin/python3; do \
	$$p -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: histograms test lint benchmarks results

histograms: $(VENV)/installed
	$(BIN)/python scripts/histograms.py --restarts 800

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup $(TESTS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: $(VENV)/installed-benchmarks .venv-peers/installed
	$(BIN)/python -m benchmarks.histograms
	$(BIN)/python -m benchmarks.cart_pole
	$(BIN)/python -m benchmarks.policy_search

RUN = $(BIN)/jaxctl $(2) --out results/$(1) --overwrite
results: $(VENV)/installed
	$(call RUN,histograms,histograms)
	$(call RUN,histograms-paper,histograms --preset paper)
	$(call RUN,generalization,generalization)
	$(call RUN,partitions,partitions)
	$(call RUN,partitions-gymnasium,partitions --dynamics gymnasium --cells 8 --restarts 4)
	$(call RUN,rates,rates)
	$(call RUN,tabular,tabular)
	$(call RUN,tabular-paper,tabular --preset paper --restarts 200 --map-restarts 0)
	$(call RUN,elman,elman --restarts 100)
	$(call RUN,elman-paper,elman --preset paper --restarts 100)
	$(call RUN,elman-distilled,elman --preset distilled --restarts 100)
	$(call RUN,elman-no-velocity,elman --preset no-velocity --restarts 100)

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
