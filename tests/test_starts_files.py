import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxctl
from jaxctl.results.starts_file import load_starts

EXPECTED = [[-0.5, 0.01], [0.25, -0.02]]


def read(folder, text):
    path = folder / "starts.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_starts(path, jaxctl.MountainCar())


@pytest.mark.parametrize(
    "text",
    [
        "position,velocity\n-0.5,0.01\n0.25,-0.02\n",
        "-0.5,0.01\n0.25,-0.02",
        "\ufeffVelocity (m/step), POSITION\r\n0.01, -0.5\r\n,\r\n\r\n-0.02, 0.25\r\n",
        "My starts; 2027, v2\n\nposition;velocity\n-0,5;0,01\n0,25;-2,0E-02\n;\n",
        "-0,5;0,01\n0,25;-0,02\n",
        '"position","velocity"\n"-0,5","0,01"\n"0,25","-0,02"\n',
        ",position,velocity,note\n0,-0.5,0.01,a\n1,0.25,-0.02,\n",
        "position\tvelocity\n\N{MINUS SIGN}0.5\t0.01\n0.25\t-0.02\n",
        "# velocity position\n1e-2 -5e-1\n-2e-2  2.5e-1\n# end\n",
        "# velocity,position\n1e-2 -5e-1\n-2e-2 2.5e-1\n",
        "# velocity position\n1e-2,-5e-1\n-2e-2,2.5e-1\n",
        "# velocity,position\n1e-2,-5e-1\n-2e-2,2.5e-1\n",
        "Starts,\n-0.5,0.01\n0.25,-0.02\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), EXPECTED)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "0 starts"),
        ("position,velocity\n0,0\n0,0.5\n", "line 3: velocity is 0.5, but must lie"),
        ("position,velocity\nnan,0\n", "line 2: position is nan"),
        ("position,velocity\n0,\n", "line 2: velocity is ''"),
        ("position,velocity\n0,0\nabc,0\n", "line 3: position is 'abc'"),
        ("position,velocity\n#N/A,0\n0,0\n", "line 2: position is '#N/A'"),
        ("O.1,0\n0,0\n", "line 1"),
        ("position,velocity\n0,0,0,01\n", "more cells"),
        ("speed,place\n0,0\n", "must include position, velocity"),
        ("position,velocity,position\n0,0,0\n", "position twice"),
        ("0,0,0\n", "3 values and no header"),
        ("position,velocity\n0,0\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_unclear_files_name_the_cause(tmp_path, text, cause):
    with pytest.raises(jaxctl.InputError, match=cause):
        read(tmp_path, text)


@given(
    rows=st.lists(st.tuples(st.floats(-1.2, 0.5), st.floats(-0.07, 0.07)), min_size=1, max_size=5),
    delimiter=st.sampled_from(", ;\t"),
    header=st.booleans(),
)
def test_whatever_savetxt_writes_reads_back_exactly(tmp_path_factory, rows, delimiter, header):
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    np.savetxt(
        path, rows, delimiter=delimiter, header=delimiter.join(["position", "velocity"]) * header
    )
    np.testing.assert_array_equal(load_starts(path, jaxctl.MountainCar()), rows)


@pytest.mark.parametrize("array", [np.zeros((2, 3)), np.array([["a", "b"]]), np.array([[{}, {}]])])
def test_npy_files_must_hold_the_right_numbers(tmp_path, array):
    np.save(tmp_path / "starts.npy", array)
    with pytest.raises(jaxctl.InputError, match=r"starts\.npy"):
        load_starts(tmp_path / "starts.npy", jaxctl.MountainCar())
