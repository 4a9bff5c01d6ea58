"""Everything under examples/ runs. The long sweeps run with fewer restarts and iterations."""

import re

import numpy as np
import pytest
from conftest import ROOT

import jaxctl

EXAMPLES = ROOT / "examples"


@pytest.mark.lengthy
def test_the_boat_learns_and_its_policy_needs_its_class(command, refused, tmp_path):
    assert command("check", f"{EXAMPLES}/boat.py:Boat")[:2] == (
        0,
        "No mistakes found, and nothing known to be slow.\n",
    )
    assert (
        command("sweep", EXAMPLES / "boat.toml", "--restarts", 2, "--out", "run", "--no-plots")[0]
        == 0
    )
    assert np.all(jaxctl.load("run").arrays["test_cost"][:, -1] < 40)
    (tmp_path / "starts.csv").write_text("North,East\n-1,1.5\n")
    assert "--classes" in refused("evaluate", "run", "--starts", "starts.csv")
    out = command(
        "evaluate", "run", "--starts", "starts.csv", "--classes", f"{EXAMPLES}/boat.py:Boat"
    )[1]
    assert re.fullmatch(r"east,north,steps,done,cost\n1.5,-1.0,[12]\d,1,[12]\d\.\d+\n", out)


def test_the_cart_pole_sweep_balances(command):
    assert (
        command(
            "sweep", EXAMPLES / "cart_pole.toml", "--restarts", 4, "--out", "run", "--no-plots"
        )[0]
        == 0
    )
    assert jaxctl.load("run").summary["findings"]["settings"][0]["median"]["value"] > 1500


@pytest.mark.parametrize(("name", "least"), [("acrobot", -85), ("pendulum", -220)])
@pytest.mark.slow
def test_a_short_run_does_well_in_the_real_environment(name, least, command, python, tmp_path):
    text = (EXAMPLES / f"{name}.toml").read_text()
    short = re.sub(r"iterations = \d+", "iterations = 2000", text).replace(
        "cells = [1, ", "cells = ["
    )
    (tmp_path / "short.toml").write_text(short)
    assert command("sweep", "short.toml", "--restarts", 2, "--out", "run", "--no-plots")[0] == 0
    output = python(EXAMPLES / "in_gymnasium.py", "run", f"{name.title()}-v1", 100)
    assert float(output.split()[2]) > least


@pytest.mark.slow
def test_cma_es_improves_on_sign_v(python):
    before, after = map(float, re.findall(r"\d+\.\d+", python(EXAMPLES / "cma_es.py")))
    assert after < 0.98 * before
