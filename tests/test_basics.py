"""Trigonometry, grids, counters and random keys."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxctl
from jaxctl.core import trig
from jaxctl.core.randomness import restart_keys
from jaxctl.core.totals import Counter


@pytest.mark.parametrize("reach", [1e-3, 1, 7, 1e3])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_trig_keeps_its_stated_error(name, reach):
    x = np.linspace(-reach, reach, 200_001, dtype=np.float32)
    error = np.abs(jax.jit(getattr(trig, name))(x) - getattr(np, name)(x.astype(np.float64)))
    assert np.all(error <= 3e-7 + 1.2e-7 * np.abs(x))


def test_sin_is_relatively_accurate_near_zero():
    x = np.float32(10.0 ** np.arange(-20, 0))
    np.testing.assert_allclose(trig.sin(x), np.sin(x), rtol=3e-7)


def test_trig_is_exact_in_float64_and_keeps_nan(float64):
    np.testing.assert_allclose(trig.cos(np.float64(123.4)), np.cos(123.4), rtol=1e-15)
    assert np.isnan(trig.sin(np.float32([np.nan, np.inf]))).all()


def test_trig_can_be_differentiated():
    x = np.linspace(-7, 7, 101, dtype=np.float32)
    np.testing.assert_allclose(jax.vmap(jax.grad(trig.sin))(x), np.cos(x), atol=1e-5)
    np.testing.assert_allclose(jax.vmap(jax.grad(trig.cos))(x), -np.sin(x), atol=1e-5)


@given(
    st.lists(st.lists(st.integers(-5, 5), unique=True, max_size=4), min_size=1, max_size=3),
    st.data(),
)
def test_grid_agrees_with_numpy_and_a_value_on_a_cut_goes_up(cuts, data):
    cuts = [sorted(axis) for axis in cuts]
    point = [data.draw(st.integers(-6, 6)) for _ in cuts]
    grid = jaxctl.Grid(cuts)
    cells = [np.searchsorted(axis, value, "right") for axis, value in zip(cuts, point, strict=True)]
    assert grid.index(point) == np.ravel_multi_index(cells, grid.shape, order="F")


@given(st.lists(st.integers(0, 2**32 - 1), max_size=8))
def test_counter_is_exact_past_32_bits(amounts):
    counter = Counter.zeros()
    for amount in amounts:
        counter = counter.add(jnp.uint32(amount))
    assert counter.to_numpy() == sum(amounts)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_keys_are_uniform_and_unrelated_across_seeds_restarts_and_steps(dtype, float64):
    def draw(seed, restart, step):
        keys = jax.random.split(jax.random.fold_in(restart_keys(seed, restart), step))
        return jax.vmap(lambda key: jax.random.uniform(key, (2,), dtype))(keys)

    indices = np.indices((24, 24, 24), np.uint32).reshape(3, -1)
    values = np.asarray(jax.jit(jax.vmap(draw))(*indices)).reshape(24, 24, 24, 2, 2)
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-3
    for axis in range(values.ndim):
        moved = np.moveaxis(values, axis, 0)
        counts = np.histogram2d(moved[:-1].ravel(), moved[1:].ravel(), 12, [[0, 1]] * 2)[0]
        assert stats.chi2_contingency(counts).pvalue > 1e-3


def test_a_misspelt_choice_is_refused():
    with pytest.raises(jaxctl.InputError, match="dynamics must be one of"):
        jaxctl.MountainCar("gym")


def test_importing_changes_no_setting_and_loads_no_plotting(python):
    python(
        "-c",
        """if True:
        import os, sys, jax
        before = dict(os.environ), dict(jax.config.values)
        import jaxctl
        assert before[0] == dict(os.environ)
        assert all(jax.config.values[name] == value for name, value in before[1].items())
        assert "matplotlib" not in sys.modules
        jaxctl.setup(cores=3)
        assert len(jax.devices("cpu")) == 3
        assert "vector_width=512" in os.environ["XLA_FLAGS"], "try the flags on this JAX"
    """,
    )


def test_a_late_setup_says_so():
    jnp.zeros(1).block_until_ready()
    with pytest.raises(RuntimeError, match="before the first JAX computation"):
        jaxctl.setup(cores=5)
