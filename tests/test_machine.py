"""Cores, memory, the compile cache and XLA's flags."""

import os
import re
import sys
import types

import jax
import numpy as np
import pytest

import jaxctl
from jaxctl.core import backend, resources
from jaxctl.engine import progress


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "100000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": 2**30,
                "job/step/memory.max": "max",
            },
        ),
        (
            "3:cpu,cpuacct:/job\n4:memory:/job",
            {
                "cpu/cpu.cfs_quota_us": 50000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/job/memory.limit_in_bytes": 2**30,
            },
        ),
    ],
    ids=["version 2, nested", "version 1"],
)
def test_a_containers_limits_count(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    assert resources.usable_cores() == 1
    with pytest.raises(jaxctl.InputError, match=r"would need about 1\.5 GiB"):
        resources.require_memory(1.5 * 2**30, "a job")


def test_a_gpus_memory_counts(monkeypatch):
    device = types.SimpleNamespace(
        memory_stats=lambda: {"bytes_limit": 2**30, "bytes_in_use": 2**29}
    )
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    with pytest.raises(jaxctl.InputError, match=r"the GPU's memory, and 0\.5 GiB"):
        jaxctl.draw_starts("cart_pole", 2**25)


def test_an_untried_jax_keeps_the_flags_that_it_knows(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_FIRST_UNTRIED_JAX", (0,))
    monkeypatch.setattr(
        backend, "XLA_FLAGS", {"--xla_cpu_prefer_vector_width": 512, "--xla_gone": 1}
    )
    with pytest.warns(UserWarning, match="xla_gone"):
        assert backend.accepted_flags(tmp_path / "memo") == ["--xla_cpu_prefer_vector_width=512"]
    monkeypatch.setattr(backend, "subprocess", None)
    assert backend.accepted_flags(tmp_path / "memo") == ["--xla_cpu_prefer_vector_width=512"]


def test_setup_keeps_the_users_settings_and_mends_and_bounds_its_cache(python, tmp_path):
    program = """if True:
        import os, sys, jax, jaxctl
        sys.stderr = sys.stdout
        jaxctl.core.runtime._CACHE_BYTES = 10**6
        jaxctl.setup()
        jaxctl.draw_starts("pendulum", 3)
        print(jax.local_device_count("cpu"), jax.config.jax_persistent_cache_min_compile_time_secs)
    """
    (tmp_path / "flags").write_text("--xla_force_host_platform_device_count=5\n")
    env = {"XLA_FLAGS": "flags", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1e-9"}
    assert python("-c", program, **env) == "5 1e-09\n"
    (entry,) = tmp_path.glob("cache/jaxctl/*draw_starts*")
    whole, old = entry.read_bytes(), entry.with_name("old-cache")
    entry.write_bytes(whole[:99])
    old.write_bytes(bytes(10**6))
    os.utime(old, (0, 0))
    assert python("-c", program, **env) == "5 1e-09\n"
    assert len(entry.read_bytes()) > len(whole) / 2 and not old.exists()


def test_no_device_waits_for_another_in_learning_or_under_the_driver():
    agents = jaxctl.new_agents("cart_pole", "tabular", 100 * jax.local_device_count())
    learn = jax.jit(lambda agents: jaxctl.learn("cart_pole", "tabular", agents, 99))
    objective = jaxctl.rollout_cost("cart_pole", "linear", 4, 9)
    driver = jaxctl.Driver(
        jaxctl.SearchTrainer.of(objective, "qsgd", 9), jaxctl.Rows.of(np.arange(65)), 9
    )
    driver.compile()
    for program in (learn.lower(agents).compile(), driver.workers[0].program):
        assert not re.search(
            "all-gather|all-reduce|all-to-all|collective-permute", program.as_text()
        )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_tables_take_the_memory_of_the_job_on_any_number_of_devices(python):
    program = """if True:
        import jaxctl
        jaxctl.setup(64)
        jaxctl.sweep("acrobot", "tabular", iterations=2000, validation_starts=8, test_starts=8)
        print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
    """
    assert int(python("-c", program, JAX_PLATFORMS="cpu")) < 2**20


def test_a_large_table_learns_with_traces_as_a_small_one_does(float64, monkeypatch):
    def table():
        jax.clear_caches()
        learner = jaxctl.TabularQ(None, 0.1, 0.99, 0.9, 1.0, cells=8, persistence=None)
        trials = jaxctl.Trials(700)
        agents = jaxctl.new_agents("mountain_car", learner, 2, trials=trials, dtype=np.float64)
        return jaxctl.learn("mountain_car", learner, agents, 3000, trials).state

    dense = table()
    monkeypatch.setattr("jaxctl.learners.online.tabular_q._LARGE_TABLE", 0)
    sparse = table()
    assert dense.recent is None and sparse.recent is not None and dense.base.min() < -5
    np.testing.assert_allclose(sparse.base, dense.base, atol=1e-9)


def test_the_time_left_is_shown_only_once_it_means_something(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    with progress.Bar(1000) as bar:
        for clock.now, done in ((0, 0.001), (1, 0.002), (3, 0.01)):
            bar.show(done)
        assert not bar._bar.postfix
        for clock.now in range(4, 14):
            bar.show(20 * (clock.now - 3))
        assert bar._bar.postfix == "about 00:40 left"
