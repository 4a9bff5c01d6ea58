import numpy as np
import pandas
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
        ",0,1\n0,-0.5,0.01\n1,0.25,-0.02\n",
        "id,position,velocity\n#1,-0.5,0.01\n# a note\n2,0.25,-0.02\n",
        "id;position;velocity\n#1;-0,5;0,01\n#2;0,25;-0,02\n",
        "position [m],velocity [m/s]\n-0.5,0.01\n#0.1,0\n0.25,-0.02\n",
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
        ("0,1\n0.5,0.025\n", "pandas"),
        ("position (cm),velocity\n0,0\n", "'position \\(cm\\)' names a unit"),
        ("position,Velocity [km/h]\n0,0\n", "km/h"),
        (
            'position,velocity\n"1,500",-0.05\n',
            "line 2: position is '1,500', which can be read in two ways",
        ),
        ("position;velocity\n1.500;-0,05\n", "'1.500', which can be read in two ways"),
        ("position;velocity\n1.500;0\n", "two ways"),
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


def test_a_data_frame_is_read_by_name_as_a_file_is():
    frame = pandas.DataFrame(
        {"Velocity": [0.07, -0.02], "note": ["a", "b"], "position": [0.4, 0.1]}
    )
    steps = [
        jaxctl.evaluate("mountain_car", "threshold", s, 500).steps
        for s in (frame, [[0.4, 0.07], [0.1, -0.02]])
    ]
    np.testing.assert_array_equal(*steps)
    for wrong, cause in (("speed", "must include position, velocity"), ("velocity (mph)", "unit")):
        with pytest.raises(jaxctl.InputError, match=cause):
            jaxctl.evaluate(
                "mountain_car", "threshold", frame.rename(columns={"Velocity": wrong}), 5
            )
