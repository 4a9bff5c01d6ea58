"""What the profiler counts. How fast anything is belongs to the benchmarks."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from plants import Walk

import jaxctl
from jaxctl.cli import throughput
from jaxctl.core.jaxprs import operations
from jaxctl.engine.profiling import peak_job


def test_operations_are_counted_through_scans_and_products():
    def work(matrix, vector):
        return lax.scan(lambda x, _: (2 * (matrix @ x) + 1, None), vector, length=7)[0]

    assert operations(work, jnp.ones((5, 5)), jnp.ones(5)) == 7 * (2 * 25 + 5 + 5)
    assert operations(lambda x, i: x[i + 1], jnp.ones(5), jnp.arange(3)) == 0


def test_the_peak_job_stays_among_ordinary_numbers():
    job, lanes, _ = peak_job(np.float32)
    assert np.all((job(lanes) > 0.01) & (job(lanes) < 1))


def test_live_steps_are_told_from_nominal_ones():
    car, sign_v = jaxctl.MountainCar(), jaxctl.EnergyPolicy((1, 0))
    (case,) = jaxctl.throughput(car, sign_v, lanes=[300])
    assert (
        case["live_steps"]
        == jaxctl.evaluate(car, sign_v, jaxctl.draw_starts(car, 300), 500).steps.sum()
    )
    assert case["live_steps_per_s"] / case["nominal_steps_per_s"] == pytest.approx(
        case["live_steps"] / 150_000
    )


@pytest.mark.parametrize(
    ("learner", "steps"), [(None, 32), (jaxctl.QSGD.paper(), 11 * 32), (jaxctl.TabularQ(), 32)]
)
def test_a_users_plant_is_measured_until_a_size_is_too_slow(learner, steps):
    (case,) = jaxctl.throughput(
        Walk(), learner=learner, lanes=[16, 4096], horizon=32, most_seconds=1e-12
    )
    assert (case["lanes"], case["live_steps"]) == (16, 16 * steps)


def test_every_case_of_the_command_has_its_operations_counted():
    workloads = throughput._workloads(throughput.Config())
    assert all(10 < each.operations_per_step() < 10**5 for each in workloads.values())


@pytest.mark.lengthy
def test_the_command_writes_its_cases_figure_and_trace(command, refused, tmp_path):
    words = "--only", "table", "tabular", "PID", "mountain car, qSGD"
    status, out, _ = command("throughput", "--lanes", 64, *words, "--trace", "--out", "run")
    cases = jaxctl.load("run").summary["cases"]
    assert status == 0 and len(cases) == 5 and all(case["name"] in out for case in cases)
    for case in cases:
        assert 0 < case["live_steps_per_s"] <= case["nominal_steps_per_s"]
        assert (
            case["lanes"] == 64
            and min(case["compile_s"], case["peak_bytes"], case["share_of_peak"]) > 0
        )
    assert (tmp_path / "run/throughput.png").exists() and list(
        tmp_path.glob("run/trace/**/*.xplane.pb")
    )
    assert "unknown case" in refused("throughput", "--only", "unicycle")
