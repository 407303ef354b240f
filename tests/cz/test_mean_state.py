"""A user's own mean state is read however it is laid out, or refused with the reason."""

import netCDF4
import numpy as np
import pytest
from cz.transcription import LAT, LON

from hpcal.errors import BadInput
from hpcal.models.cz import mean_state
from hpcal.models.cz.engine import Engine

CLASSIC_LAYOUT = {
    "rcsstmn.data": ["sst"],
    "rcwindmn.data": ["wind_u", "wind_v"],
    "rcdivmn.data": ["divergence"],
    "wem.zeb": ["upwelling"],
    "uv.zeb": ["current_u", "current_v"],
}


@pytest.fixture
def netcdf(tmp_path):
    def write(state, lat=LAT, lon=LON, order=(0, 1, 2), spell=str, form="NETCDF4"):
        path = tmp_path / "state.nc"
        axes = [spell(name) for name in ("time", "latitude", "longitude")]
        with netCDF4.Dataset(path, "w", format=form) as file:
            for axis, length in zip(axes, state["wind_u"].shape, strict=True):
                file.createDimension(axis, length)
            for axis, values in zip(axes[1:], (lat, lon), strict=True):
                if values is not None:
                    file.createVariable(axis, "f4", (axis,))[:] = values
            for name, months in state.items():
                variable = file.createVariable(
                    spell(name), "f4", [axes[k] for k in order], fill_value=-1e34
                )
                variable[:] = months.transpose(order)
        return path

    return write


@pytest.fixture
def classic(tmp_path):
    def write(state, endian=">"):
        for file, names in CLASSIC_LAYOUT.items():
            records = []
            for month in range(12):
                values = np.array([state[name][month, ::-1].T for name in names], f"{endian}f4")
                marker = np.array(values.nbytes, f"{endian}i4").tobytes()
                records += [marker, values.tobytes(), marker]
            (tmp_path / file).write_bytes(b"".join(records))
        return tmp_path

    return write


def each(state, change):
    return {name: change(months) for name, months in state.items()}


def assert_reads_as(path, state):
    np.testing.assert_equal(mean_state.read(path), state)


def assert_refused(path, reason):
    with pytest.raises(BadInput, match=reason) as refusal:
        mean_state.read(path)
    assert str(path) in str(refusal.value)


def test_what_is_written_is_read_back(shipped, tmp_path):
    mean_state.write(tmp_path / "state.nc", shipped, {"title": "a copy"})
    assert_reads_as(tmp_path / "state.nc", shipped)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF4"])
def test_netcdf_3_and_4_are_read(shipped, netcdf, form):
    assert_reads_as(netcdf(shipped, form=form), shipped)


def test_latitudes_may_run_north_to_south(shipped, netcdf):
    assert_reads_as(netcdf(each(shipped, lambda x: x[:, ::-1]), lat=LAT[::-1]), shipped)


def test_longitudes_may_run_from_minus_180_to_180(shipped, netcdf):
    signed = (LON + 180) % 360 - 180
    assert_reads_as(netcdf(shipped, lon=signed), shipped)
    ascending = np.argsort(signed)
    path = netcdf(each(shipped, lambda x: x[..., ascending]), lon=signed[ascending])
    assert_reads_as(path, shipped)


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 2, 0), (2, 0, 1)], ids=str)
def test_axes_may_come_in_any_order(shipped, netcdf, order):
    assert_reads_as(netcdf(shipped, order=order), shipped)


def test_names_may_be_upper_case(shipped, netcdf):
    assert_reads_as(netcdf(shipped, spell=str.upper), shipped)


def test_the_classic_layout_is_read(shipped, classic):
    folder = classic(shipped)
    assert_reads_as(folder, shipped)
    assert set(mean_state.source_files(folder)) == set(folder.iterdir())


def test_values_outside_the_basin_may_be_missing(shipped, netcdf, engine_for):
    outside = np.ones((12, 30, 34), bool)
    outside[:, 4:26, 5:32] = False
    state = mean_state.read(netcdf(each(shipped, lambda x: np.ma.array(x, mask=outside))))
    run = Engine(mean_state.phases(state, "cycle"), "float64").run({}, 72)
    np.testing.assert_equal(run, engine_for("cycle").run({}, 72))


def test_a_missing_variable_is_named(shipped, netcdf):
    state = {name: months for name, months in shipped.items() if name != "upwelling"}
    assert_refused(netcdf(state), "lacks .*upwelling")


def test_a_grid_of_another_size_is_refused(shipped, netcdf):
    path = netcdf(each(shipped, lambda x: x[:, 1:]), lat=LAT[1:])
    assert_refused(path, r"\(12, 29, 34\), not 12 months, 30 latitudes and 34 longitudes")


def test_a_shifted_grid_is_refused(shipped, netcdf):
    assert_refused(netcdf(shipped, lat=LAT + 1), "latitude must run from -29 to 29")
    assert_refused(netcdf(shipped, lon=LON - 1), "longitude must run from 101.25 to 286.875")


def test_a_grid_without_coordinates_is_refused(shipped, netcdf):
    assert_refused(netcdf(shipped, lat=None), "no coordinate values for latitude")


def test_kelvin_is_refused(shipped, netcdf):
    assert_refused(netcdf(shipped | {"sst": shipped["sst"] + 273.15}), "sst .* not in degC")


@pytest.mark.parametrize("gap", [np.nan, np.ma.masked], ids=["nan", "fill value"])
def test_a_missing_value_in_the_basin_is_refused(shipped, netcdf, gap):
    wind = np.ma.array(shipped["wind_v"], copy=True)
    wind[11, 25, 31] = gap
    assert_refused(netcdf(shipped | {"wind_v": wind}), "wind_v has missing values")


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_truncated_netcdf_file_is_refused(shipped, netcdf, form):
    path = netcdf(shipped, form=form)
    path.write_bytes(path.read_bytes()[:-20_000])
    assert_refused(path, "damaged or is not netCDF")


def test_damaged_compressed_values_are_refused(tmp_path):
    content = bytearray(mean_state.SHIPPED.read_bytes())
    content[-5000:-4000] = bytes(1000)
    (tmp_path / "state.nc").write_bytes(content)
    assert_refused(tmp_path / "state.nc", "damaged or is not netCDF")


@pytest.mark.parametrize("text", ["", "month,sst\n1,27.5\n"], ids=["empty", "csv"])
def test_a_file_that_is_not_netcdf_is_refused(tmp_path, text):
    (tmp_path / "state.nc").write_text(text)
    assert_refused(tmp_path / "state.nc", "damaged or is not netCDF")


def test_an_absent_file_is_named(shipped, classic, tmp_path):
    assert_refused(tmp_path / "state.nc", "No such file")
    (classic(shipped) / "uv.zeb").unlink()
    assert_refused(tmp_path, "uv.zeb: No such file")


def test_a_truncated_classic_file_is_refused(shipped, classic):
    file = classic(shipped) / "wem.zeb"
    file.write_bytes(file.read_bytes()[:-1])
    assert_refused(file.parent, "wem.zeb is not 12 big-endian Fortran records")


def test_a_little_endian_classic_file_is_refused(shipped, classic):
    assert_refused(classic(shipped, endian="<"), "not 12 big-endian Fortran records")
