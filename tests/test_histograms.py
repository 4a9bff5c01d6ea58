import json

import jax
import numpy as np
import pytest
import reference
from conftest import ROOT

import jaxctl
from jaxctl.papers.mountain_car import histograms

SMALL = ("histograms", "--restarts", 8, "--no-plots")


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("histograms")
    histograms.run(histograms.Config(out=out))
    return out


@pytest.mark.slow
def test_default_preset_is_level_with_sign_v_on_twenty_seeds():
    for seed in range(20):
        starts = jaxctl.region_starts(seed=seed)
        found = jaxctl.train_histograms(jaxctl.energy_qsgd(), starts, seed=seed)
        sign_v = reference.energy_cost((1, 0), starts)
        for costs in found.uniform_cost, found.partitioned_region_cost:
            assert np.mean(~(costs <= 100)) <= 0.005
        for costs in found.uniform_cost, found.partitioned_cost:
            assert np.median(costs) <= 1.01 * sign_v


def test_the_folder_holds_what_the_docs_promise(default_run):
    summary = json.loads((default_run / "summary.json").read_text(), parse_constant=pytest.fail)
    arrays = jaxctl.load(default_run).arrays
    shapes = {
        "train_starts": (80, 2),
        "train_region": (80,),
        "uniform_theta": (800, 2),
        "uniform_cost": (800,),
        "partitioned_theta": (200, 4, 2),
        "partitioned_cost": (200,),
        "uniform_history_cost": (128, 51),
    }
    assert {name: arrays[name].shape for name in shapes} == shapes
    assert summary["steps"]["nominal"] == 800 * 100 * 51 * 500
    assert 40 / 500 < summary["steps"]["live"] / summary["steps"]["nominal"] < 0.5
    assert set(summary["timing"]) == {"compile_s", "run_s", "evaluate_s"}
    assert sorted(path.name for path in default_run.glob("*.png")) == sorted(summary["figures"])
    np.testing.assert_array_equal(
        arrays["uniform_history_theta"][:, -1], arrays["uniform_theta"][:128]
    )
    np.testing.assert_allclose(
        arrays["partitioned_history_cost"][:, -1], arrays["partitioned_cost"][:32], rtol=1e-4
    )


def test_the_library_call_gives_the_commands_arrays(default_run):
    found = jaxctl.train_histograms(jaxctl.energy_qsgd(), jaxctl.region_starts())
    arrays = jaxctl.load(default_run).arrays
    for name in ("uniform_theta", "partitioned_theta", "partitioned_cost"):
        np.testing.assert_array_equal(getattr(found, name), arrays[name])


@pytest.mark.parametrize(
    ("preset", "dtype"), [("default", "float32"), ("paper", "float32"), ("paper", "float64")]
)
def test_saved_costs_match_a_float64_recomputation(command, preset, dtype):
    # Seventy-seven starts leave the regions unequal.
    np.save("starts.npy", reference.spec_starts(77))
    assert (
        command(
            *SMALL, "--preset", preset, "--dtype", dtype, "--starts", "starts.npy", "--out", "run"
        )[0]
        == 0
    )
    summary, arrays = jaxctl.load("run")
    assert arrays["uniform_theta"].dtype == dtype
    for suffix, starts in (("", arrays["train_starts"]), ("_held_out", arrays["held_out_starts"])):
        region = (starts[:, 0] >= -0.35) + 2 * (starts[:, 1] >= 0)
        uniform = [reference.energy_cost(theta, starts) for theta in arrays["uniform_theta"]]
        partitioned = [
            np.mean([reference.energy_cost(thetas[r], starts[region == r]) for r in range(4)])
            for thetas in arrays["partitioned_theta"]
        ]
        for name, expected in (("uniform", uniform), ("partitioned", partitioned)):
            error = np.median(np.abs(arrays[f"{name}{suffix}_cost"] / expected - 1))
            assert error <= (0.005 if dtype == "float32" else 1e-9)
    baseline = summary["findings"]["uniform"]["training"]["sign_v"]
    assert baseline == pytest.approx(
        reference.energy_cost((1, 0), arrays["train_starts"]), rel=1e-3
    )


@pytest.mark.parametrize(("devices", "restarts"), [(1, 4), (3, 804)])
def test_a_restart_is_the_same_at_any_size_and_device_count(
    python, tmp_path, default_run, devices, restarts
):
    script = ROOT / "scripts/histograms.py"
    python(
        script,
        "--restarts",
        restarts,
        "--no-plots",
        "--out",
        "run",
        JAX_NUM_CPU_DEVICES=str(devices),
    )
    summary, arrays = jaxctl.load(tmp_path / "run")
    assert summary["environment"]["device_count"] == devices or jax.default_backend() != "cpu"
    for name, expected in jaxctl.load(default_run).arrays.items():
        shared = min(len(expected), len(arrays[name]))
        np.testing.assert_array_equal(arrays[name][:shared], expected[:shared], name)


def test_an_interrupted_run_resumes_to_the_same_arrays(command, refused, default_run, interrupt):
    interrupt(3)
    arguments = ("histograms", "--no-plots", "--out", "run")
    assert command(*arguments)[0] == 130
    assert "different, unfinished run" in refused(*arguments, "--seed", 1)
    assert command(*arguments)[0] == 0
    (summary, arrays), whole = jaxctl.load("run"), jaxctl.load(default_run)
    assert (summary["resumed_restarts"], summary["steps"]) == (800, whole.summary["steps"])
    np.testing.assert_equal(arrays, whole.arrays)


def test_real_valued_settings_and_seeds_do_not_recompile(compiles):
    def train(seed, force, **changes):
        starts, car = jaxctl.region_starts(3, seed), jaxctl.MountainCar(force=force)
        learner = jaxctl.energy_qsgd(**changes)
        return np.array(jaxctl.train_histograms(learner, starts, 12, seed, plant=car).uniform_theta)

    first = train(0, 0.001)
    assert compiles
    compiles.clear()
    other = train(1, np.float32(0.002), gain=1, radius=np.inf, scale=7, probe_size=np.float64(0.5))
    assert not compiles and not np.allclose(first, other)


def test_train_histograms_can_be_swept_with_vmap():
    starts = jaxctl.region_starts(3)

    def train(gain, starts):
        return jaxctl.train_histograms(
            jaxctl.energy_qsgd(gain=gain), starts, 8, iterations=5
        ).uniform_theta

    swept = jax.jit(jax.vmap(train, (0, None)))(np.float32([0.08, 0.01]), starts)
    np.testing.assert_allclose(swept, [train(0.08, starts), train(0.01, starts)], rtol=1e-5)


def test_diverged_restarts_are_reported_and_can_be_plotted(command):
    status, out, _ = command(
        "histograms", "--restarts", 8, "--gain", 1e30, "--probe-size", 1e-30, "--out", "run"
    )
    summary, arrays = jaxctl.load("run")
    found = summary["findings"]["uniform"]["training"]
    assert status == 0 and np.isnan(arrays["uniform_cost"]).all() and "100.0%" in out
    assert (found["diverged"], found["median"], found["stuck_share"]) == (8, None, 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--restarts 0", "--restarts must be a whole number from 4"),
        ("--restarts -4", "--restarts must be"),
        ("--restarts nan", "--restarts: invalid int"),
        ("--restarts 802", "use 800 or 804"),
        ("--restarts 1000000000", "memory"),
        ("--iterations 0", "--iterations"),
        ("--horizon -1", "--horizon"),
        ("--seed -1", "--seed"),
        ("--gain nan", "--gain must be a number"),
        ("--gain inf", "--gain must be at most"),
        ("--probe-size 0", "--probe-size must be above 0"),
        ("--position-cut 0.5", "--position-cut must be below 0.5"),
        ("--preset best", "--preset"),
        ("--restart 8", "unrecognized"),
        ("--starts absent.csv", "cannot read absent.csv"),
    ],
)
def test_bad_flags_get_one_line_before_any_work(refused, tmp_path, compiles, flags, cause):
    assert cause in refused("histograms", *flags.split())
    assert not compiles and not list(tmp_path.iterdir())


@pytest.mark.lengthy
def test_a_second_run_finds_its_programs_in_the_users_cache(python, tmp_path):
    arguments = ("-m", "jaxctl", *SMALL)
    python(*arguments)
    cached = sorted((tmp_path / "cache/jaxctl").iterdir())
    python(*arguments, "--gain", 0.1, "--seed", 3)
    assert cached and sorted((tmp_path / "cache/jaxctl").iterdir()) == cached
