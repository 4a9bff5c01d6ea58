import json

import matplotlib
import numpy as np
import pytest

import jaxctl
from jaxctl.results import folder, result

RUN = ("histograms", "--restarts", 4, "--iterations", 2, "--out", "run")


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


def test_a_different_run_is_refused_until_overwrite_is_given(command, refused, tmp_path):
    assert command(*RUN)[0] == 0
    (tmp_path / "run/notes.png").write_text("mine")
    before = contents(tmp_path / "run")
    for change in (("--seed", 1), ("--dtype", "float64")):
        assert "different run" in refused(*RUN, *change)
    assert contents(tmp_path / "run") == before
    assert command(*RUN, "--no-plots")[0] == 0
    assert command(*RUN, "--seed", 1, "--overwrite", "--no-plots")[0] == 0
    assert [path.name for path in (tmp_path / "run").glob("*.png")] == ["notes.png"]
    assert command("plot", "run")[0] == 0
    assert len(list((tmp_path / "run").glob("*.png"))) == 5


def test_an_input_file_counts_by_its_content(command, refused):
    for name, seed in (("a.npy", 0), ("b.npy", 0)):
        np.save(name, jaxctl.region_starts(2, seed))
        assert command(*RUN, "--no-plots", "--starts", name)[0] == 0
    np.save("b.npy", jaxctl.region_starts(2, 1))
    assert "different run" in refused(*RUN, "--starts", "b.npy")


@pytest.mark.parametrize("name", ["summary.json", "arrays.npz", "learning_curves.png"])
def test_somebody_elses_files_are_not_replaced(refused, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("[1]")
    assert "--overwrite" in refused(*RUN)
    assert (tmp_path / "run" / name).read_text() == "[1]"


def test_an_unwritable_folder_is_refused_before_any_work(refused, tmp_path, compiles):
    (tmp_path / "run").write_text("a file")
    assert "cannot write to run" in refused(*RUN)
    assert not compiles


def test_two_runs_cannot_share_a_folder(refused, tmp_path):
    with folder.claim(tmp_path / "run", "first", overwrite=False):
        assert "another run is writing" in refused(*RUN, "--overwrite")


def test_a_full_disk_leaves_the_earlier_run_whole(command, tmp_path, monkeypatch):
    command(*RUN, "--no-plots")
    before = contents(tmp_path / "run")

    def run_out_of_space(file, arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(result, "write_arrays", run_out_of_space)
    status, _, error = command(*RUN, "--seed", 1, "--overwrite")
    assert status == 1 and "No space left" in error
    assert contents(tmp_path / "run") == before


def test_loading_refuses_pickles_and_later_formats(refused, tmp_path):
    assert "no finished run" in refused("plot", ".")
    summary = {"format_version": 1, "command": "histograms"}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    np.savez(tmp_path / "arrays.npz", code=np.array([print], object))
    assert "cannot read" in refused("plot", ".")
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"format_version": 99}))
    assert "upgrade jaxctl" in refused("plot", ".")


@pytest.mark.parametrize("syncs", [0, 1])
def test_an_overwrite_that_fails_at_the_disk_leaves_the_old_run(syncs, tmp_path, monkeypatch):
    def run(value):
        return result.Result({"format_version": 1, "command": "x"}, {"value": np.array(value)})

    def sync(_):
        if next(allowed, None) is None:
            raise OSError("No space left on device")

    result.save(run(1), tmp_path)
    allowed = iter(range(syncs))
    monkeypatch.setattr(result.os, "fsync", sync)
    with pytest.raises(OSError, match="No space"):
        result.save(run(2), tmp_path)
    assert result.load(tmp_path).arrays["value"] == 1


def test_overwriting_deletes_only_what_a_run_wrote(command, refused, tmp_path):
    run = tmp_path / "run"
    assert command(*RUN, "--no-plots")[0] == 0
    (run / ".unfinished-draft").mkdir()
    mine = [run / name for name in ("policy.gif", "learning_curves.png", ".unfinished-draft/a")]
    for path in mine:
        path.write_text("mine")
    assert "learning_curves.png that no run wrote" in refused(*RUN)
    assert command(*RUN, "--seed", 1, "--overwrite", "--no-plots")[0] == 0
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert (
        command("plot", "run")[0]
        == command("animate", "run", "--overwrite", "--horizon", 3)[0]
        == 0
    )
    assert command(*RUN, "--overwrite", "--no-plots")[0] == 0
    left = {path.name: path.read_text() for path in [*run.glob("*.png"), *run.glob("*.gif")]}
    assert left == {"learning_curves.kept.png": "mine", "policy.kept.gif": "mine"}


def test_an_older_versions_unfinished_run_is_left_alone(command, refused, tmp_path):
    old = tmp_path / "run" / f".unfinished-{'a' * 24}" / "agents.npz"
    old.parent.mkdir(parents=True)
    old.write_text("old")
    assert "unfinished run of jaxctl 0.1.0" in refused(*RUN)
    status, _, message = command(*RUN, "--overwrite", "--no-plots")
    assert status == 0 and "left alone" in message and old.read_text() == "old"


@pytest.mark.parametrize("damage", [None, lambda data: data[: len(data) // 2], lambda data: b""])
def test_partitions_resumes_and_a_damaged_checkpoint_costs_only_time(
    damage, command, interrupt, tmp_path
):
    flags = (
        "partitions",
        "--cells",
        1,
        "--restarts",
        2,
        "--iterations",
        300,
        "--check-starts",
        9,
        "--no-plots",
        "--out",
    )
    assert command(*flags, "whole")[0] == 0
    interrupt(3)
    assert command(*flags, "cut")[0] == 130
    (saved,) = tmp_path.glob("cut/.unfinished-*/*.npz")
    saved.write_bytes(damage(saved.read_bytes()) if damage else saved.read_bytes())
    assert command(*flags, "cut")[0] == 0
    assert jaxctl.load("cut").summary["resumed_restarts"] == (0 if damage else 2)
    np.testing.assert_equal(jaxctl.load("cut").arrays, jaxctl.load("whole").arrays)


def test_figures_ignore_a_matplotlibrc_that_needs_latex_and_a_result_prints_briefly(command):
    with matplotlib.rc_context({"text.usetex": True}):
        assert command(*RUN)[0] == 0
    assert len(repr(jaxctl.load("run"))) < 400
