"""The files that programs write."""

import netCDF4
import numpy as np
import pytest

from hpcal.tables.outputs import read_output

VALUES = [1e-3, -2.5, 300.0, 1e-120]


def read(tmp_path, text, *columns, skip=0):
    (path := tmp_path / "out.txt").write_bytes(text.encode())
    return read_output(path, columns, skip).tolist()


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("0.001\n-2.5\n300\n1e-120\n", []),
        (" 1.0D-3 -0.25d+01\r\n  3.E2\r\n 0.1000-119\r\n", []),
        ("  1.0D-3  -2.5  300.\r\n  1.0E-120\r\n", []),
        ("\ufeff0.001,-2.5,300,1e-120", []),
        ("0.001,-2.5,\n300,1e-120,\n", []),
        ("Results of run 7\n\n0.001\n-2.5\n300\n1e-120\ndone\n", []),
        ("time,b,c,d\n0.001,-2.5,300,1e-120\n", []),
        ("a = 0.001\nb = -2.5\nc = 300\nd = 1e-120\n", []),
        ("time,y\n0,0.001\n1,-2.5\n2,300\n3,1e-120\n", []),
        (",0\n0,0.001\n1,-2.5\n2,300\n3,1e-120\n", []),
        ("# x y\n7 0.001\n***** -2.5\n7 300\n7 1e-120\n", ["Y"]),
        ("1 0.001\n2 -2.5\n3 300\n4 1e-120\n", [2]),
        ("u;v;w\n300;7;0,001\n1e-120;7;-2,5\n", ["w", "u"]),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_text_gives_its_numbers(tmp_path, text, columns):
    assert read(tmp_path, text, *columns) == VALUES


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("", [], "is empty"),
        ("\n \n", [], "holds no numbers"),
        ("Error: no input\n", [], "holds no numbers"),
        ("1.0\n*****\n3.0\n", [], r"line 2 has \*{5}, Fortran's overflow"),
        ("1.0\n2.0\n*****\n", [], "line 3 .* overflow"),
        ("********\n", [], "overflow"),
        ("  1.00********\n  2.00    3.00\n  2.00    3.00\n", [2], "line 1 .* overflow"),
        ("1.0\n2.00-3.00\n4.0\n", [], "line 2: '2.00-3.00' is not a number"),
        ("1.0\n2.0\n3.0E", [], "line 3: '3.0E' is not a number"),
        ("x,y\n1,2\n3,4\n", [], "set model.column to one of x, y"),
        ("x,y\n1,2\n3,4\n5", ["y"], "line 4 has 1 cells"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_faulty_text_names_its_fault(tmp_path, text, columns, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, *columns)


def test_fill_values_are_missing_and_a_spin_up_is_skipped(tmp_path):
    found = read(tmp_path, "a b\n0 0\n1 NaN\n-9999 4\n", "a", "b", skip=1)
    np.testing.assert_equal(found, [1, np.nan, np.nan, 4])


def test_npy_is_read_whole_or_by_column_and_never_unpickled(tmp_path):
    np.save(path := tmp_path / "out.npy", np.asfortranarray([[1, 2], [3, 4]], "f4"))
    assert read_output(path, [], 0).tolist() == [1, 2, 3, 4]
    assert read_output(path, [], 1).tolist() == [3, 4]
    assert read_output(path, [2], 0).tolist() == [2, 4]
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="cut short"):
        read_output(path, [], 0)
    np.save(path, np.array([1, None]))
    with pytest.raises(ValueError, match="not an array of numbers"):
        read_output(path, [], 0)


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_netcdf_shows_what_was_never_written(tmp_path, kind):
    with netCDF4.Dataset(path := tmp_path / "out.nc", "w", format=kind) as file:
        file.createDimension("time", 3)
        for name, values in {"time": [0, 1, 2], "tas": [1, 2, 3], "pr": [4]}.items():
            file.createVariable(name, "f4", ["time"])[: len(values)] = values
    np.testing.assert_equal(read_output(path, ["tas", "pr"], 0), [1, 2, 3, 4, np.nan, np.nan])
    with pytest.raises(ValueError, match=r"set model\.variable to one of tas, pr"):
        read_output(path, [], 0)


@pytest.mark.parametrize("separator", [",", " ", "\t", ";"])
def test_a_long_table_is_read_like_a_short_one(tmp_path, separator):
    rows = np.random.default_rng(0).standard_normal((40, 3))
    lines = [separator.join(f"{x:.16e}".replace("e", "D") for x in row) for row in rows]
    text = "\r\n".join(["A title", separator.join("abc"), *lines, ""])
    assert read(tmp_path, text, "c", "a") == [*rows[:, 2], *rows[:, 0]]
    assert read(tmp_path, "\n".join(lines)) == rows.ravel().tolist()
    with pytest.raises(ValueError, match="line 42 has 2 cells"):
        read(tmp_path, text[:-30] + "\n", "a")


def test_a_last_number_that_broke_off_is_told_from_a_short_one(tmp_path):
    for text in "1.25000E-03\n" * 4 + "1.25", " 123.500" * 4 + " 12":
        with pytest.raises(ValueError, match="cut short"):
            read(tmp_path, text)
    assert read(tmp_path, "0.25\n0.75\n0.25\n0.75\n0.5")[-1] == 0.5
    assert read(tmp_path, "1.25e-05\n" * 4 + "0.0")[-1] == 0
