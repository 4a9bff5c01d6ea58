import itertools
import os
import subprocess
import sys
import types
from pathlib import Path

import hypothesis
import jax
import pytest

import jaxctl
from jaxctl import cli
from jaxctl.engine import checkpoints, tiling, workers

ROOT = Path(__file__).parents[1]

jaxctl.setup(cores=2, cache=False)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def compile_cache(tmp_path_factory):
    """Many tests need the same programs. Each run of the suite begins with none."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compiles():
    """A list that grows by one for each program that XLA is asked for."""
    seen = []

    def listen(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder, and gives (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = cli.run([str(argument) for argument in arguments])
        return (status, *capsys.readouterr())

    return run


@pytest.fixture
def refused(command):
    """Runs a command that must end with status 2 and one line, and gives that line."""

    def run(*arguments):
        status, out, err = command(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err

    return run


@pytest.fixture
def python(tmp_path):
    """Runs Python in a fresh process with a cache of its own, and gives its output."""

    def run(*arguments, **env):
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "XLA_FLAGS": ""} | env
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(params=["cpu", "accelerator"])
def tile_shape(request, monkeypatch):
    """Runs a test with each back end's tiles."""
    if request.param == "accelerator":
        monkeypatch.setattr(tiling, "backend", types.SimpleNamespace(on_cpu=lambda: False))
        monkeypatch.setattr(tiling, "ACCELERATOR_WIDTH", 256)
        monkeypatch.setattr(tiling, "_ACCELERATOR_BYTES", 2**20)
    jax.clear_caches()
    yield request.param
    jax.clear_caches()


@pytest.fixture
def saving_always(monkeypatch):
    """A checkpoint is written after every slice of work."""
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", -1)
    monkeypatch.setattr(checkpoints, "_MOST_SECONDS", -1)


@pytest.fixture
def interrupt(monkeypatch, saving_always):
    """`interrupt(n)` has Ctrl-C arrive once, at the nth slice of work from now."""

    def after(slices):
        advance, calls = workers.Worker.advance, itertools.count(1)

        def advance_or_stop(*arguments):
            if next(calls) == slices:
                raise KeyboardInterrupt
            return advance(*arguments)

        monkeypatch.setattr(workers.Worker, "advance", advance_or_stop)

    return after
