# The newest Python gets the newest JAX, which is the fastest.
PYTHON ?= $(shell for p in python3.14 python3.13 python3.12 python3 /usr/bin/python3; do \
	$$p -c 'import sys, venv; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
CUDA ?= cuda
MARKS ?= not slow and not lengthy
BENCHMARKS ?= histograms stepping cart_pole policy_search networks plants sweeps commands export \
	suite probes online_defaults double_pole time_to_control
CUDA_VENV ?= .venv-cuda

.PHONY: histograms demo test test-all lint benchmarks gpu gpu-compile results

histograms: $(VENV)/installed
	$(BIN)/python scripts/histograms.py --restarts 800

demo: $(VENV)/installed-demo
	$(BIN)/jaxctl demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m '$(MARKS)' $(TESTS)

test-all:
	$(MAKE) test MARKS=

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: $(VENV)/installed-benchmarks .venv-peers/installed
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

# Several processes share the GPU, so none may take all of its memory at the start.
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: $(VENV)/installed-$(CUDA)
	$(BIN)/python -c 'import jax; jax.devices("gpu")'
	$(BIN)/python -m benchmarks.device
	$(BIN)/jaxctl throughput --lanes 4096 65536 1048576 16777216
	$(MAKE) test-all

# This needs no GPU, but about 3 GB of CUDA libraries, which live apart.
gpu-compile:
	$(MAKE) VENV=$(CUDA_VENV) $(CUDA_VENV)/installed-cuda
	$(CUDA_VENV)/bin/python -m benchmarks.gpu_compile

RUN = $(BIN)/jaxctl $(2) --out results/$(1) --overwrite
PLAY = $(BIN)/python examples/in_gymnasium.py results/$(1) $(2) > results/$(1)/in_gymnasium.txt
results: $(VENV)/installed-gymnasium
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
	$(call RUN,acrobot,sweep examples/acrobot.toml)
	$(call RUN,pendulum,sweep examples/pendulum.toml)
	$(call RUN,swing_up,sweep examples/swing_up.toml)
	$(call RUN,swing_up_hard,sweep examples/swing_up_hard.toml)
	$(call RUN,continuous_car,sweep examples/continuous_car.toml)
	$(call RUN,double_pole,sweep examples/double_pole_no_velocities.toml)
	$(call RUN,solve,solve swing_up --horizon 1000)
	$(call RUN,boat,sweep examples/boat.toml)
	$(call RUN,throughput,throughput)
	$(call PLAY,partitions-gymnasium,MountainCar-v0 1000)
	$(call PLAY,continuous_car,MountainCarContinuous-v0 1000)
	$(call PLAY,acrobot,Acrobot-v1 5000)
	$(call PLAY,pendulum,Pendulum-v1 5000)
	$(BIN)/jaxctl animate results/partitions-gymnasium --overwrite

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
