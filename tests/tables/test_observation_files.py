"""Observations in files, as people download and save them."""

import calendar
import datetime
import re

import netCDF4
import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import shared

from hpcal import BadInput
from hpcal.job.observations import ObservationSettings
from hpcal.observations.records import read_observations

VALUES = np.random.default_rng(0).standard_normal(30).round(2)
DAYS = [datetime.date(1990 + (n + 2) // 12, (n + 2) % 12 + 1, 1) for n in range(30)]
SPAN = "1990-03..1992-08"
CPC = " YR   MON  NINO3    ANOM   NINO3.4  ANOM\n" + "".join(
    f"{day.year} {day.month:3}   25.00    0.10   {27 + x:.2f} {x:7.2f}\n"
    for day, x in zip(DAYS, VALUES, strict=True)
)
PADDED = np.r_[[-99.99] * 2, VALUES, [-99.99] * 4].reshape(3, 12)
YEARS = "".join(f" {1990 + n} {' '.join(map(str, row))}\n" for n, row in enumerate(PADDED))


def dated(spell, header="date,other,nino34"):
    spelt = (spell(day) if callable(spell) else format(day, spell) for day in DAYS)
    return "\n".join(
        [header, *(f"{day},7.5,{x}" for day, x in zip(spelt, VALUES, strict=True)), ""]
    )


ISO = dated("%Y-%m-%d")


def separated(text, separator):
    return re.sub(r"(?<=\S) +", separator, text).replace(" ", "")


def read_file(path, **keys):
    return read_observations(ObservationSettings.model_validate({"file": path} | keys))


def read(tmp_path, text, **keys):
    (path := tmp_path / "table.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_file(path, **keys)


@pytest.mark.parametrize(
    ("name", "column", "span", "december", "sd"),
    [
        ("ersst5.nino.mth.91-20.ascii", "NINO3.4", "1950-01..2021-09", 2.29, 0.901),
        ("sstoi.indices.txt", "NINO3.4", "1982-01..2025-01", 2.10, 0.838),
        ("oni.ascii.txt", "ANOM", "1950-01..2024-12", 2.39, 0.874),
        ("nina34.data", None, "1950-01..2022-03", 28.89, 0.901),
        ("nino34.long.anom.data.txt", None, "1870-01..2023-03", 2.30, 0.888),
        ("enso_data.csv", "Nino34anom", "1982-01..2021-04", 2.69, 0.948),
        ("XRO_indices_oras5.nc", "Nino34", "1979-01..2024-12", 2.72, 0.915),
    ],
)
def test_a_published_record_has_its_known_values(name, column, span, december, sd):
    path = shared("observations", name)
    record = read_file(path, column=column)
    assert (str(record.period), record.are_seasons) == (span, name.startswith("oni"))
    assert np.isfinite(record.values).all()
    assert record.values[1997 * 12 + 11 - record.period.start] == pytest.approx(december, abs=0.005)
    years = read_file(path, column=column, start=1982, end=2020).values.reshape(39, 12)
    assert np.std(years - years.mean(axis=0)) == pytest.approx(sd, abs=0.0005)


def resaved(text):
    """`text` has commas between its cells."""
    header, *rows = text.splitlines(True)
    with_commas = re.sub(r"(?<=\d)\.(?=\d\d?\b(?!\.))", ",", text.replace(",", ";"))
    return [
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        text.upper(),
        text.replace(",", "\t"),
        text.replace(",", " , "),
        text.replace(",", "|"),
        text.replace(",", "   "),
        with_commas,
        with_commas.replace(";", "\t"),
        with_commas.replace(";", " "),
        re.sub(r"[^;\n]+", r'"\g<0>"', with_commas).replace(";", ","),
        "sep=;\n" + with_commas,
        "Niño indices, 1990 on\n\n" + text.replace("\n", "\n\n") + "Source: a test, 2020\n",
        ("Niño 3.4\n" + text).encode("cp1252"),
        "1990-1992 monthly SST,,\n,,\n" + text.replace("\n", ",,\n") + ",,,,,\n",
        "# 2 degrees\n" + text + "# the end\n",
        text.replace("-0.", "−0."),
        "".join([header, *rows[::-1]]) if header[1].isalpha() else text,
    ]


@pytest.mark.parametrize("text", [separated(CPC, ","), ISO, separated(YEARS, ",")], ids=len)
@pytest.mark.parametrize("way", range(len(resaved(ISO))))
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, way):
    record = read(tmp_path, resaved(text)[way], column="Niño 3.4")
    assert (str(record.period), record.values.tolist()) == (SPAN, VALUES.tolist())


def month_end(day):
    return day.replace(day=calendar.monthrange(day.year, day.month)[1])


@pytest.mark.parametrize(
    "text",
    [
        *map(dated, ["%Y-%m", "%Y/%m/%d", "%Y%m", "%Y%m%d", "%m/%Y", "%m.%Y", "%Y.%m", "%YM%m"]),
        *map(dated, ["%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y", "%d.%m.%Y", "15/%m/%Y", "%d-%b-%y"]),
        *map(dated, ["%b-%y", "%B %Y", "%d %b %Y", '"%b %-d, %Y"', "%Y-%b", "%Y.%m.%d"]),
        *map(dated, ["%Y-%m-%dT00:00:00Z", "%Y-%m-%d 12:00", "%-m/%-d/%Y 12:00:00 AM"]),
        dated(month_end),
        dated(lambda day: f"{day.year + (day.month - 1) / 12:.2f}"),
        dated(lambda day: f"{day.year + (day.month - 0.5) / 12:.3f}", "year,other,nino34"),
        dated(lambda day: (day - datetime.date(1899, 12, 30)).days),
        dated("%Y,%b", "Year,Month,other,nino34"),
        dated("%m,%Y,15", "MON,YR,DAY,other,nino34"),
        dated("%Y,%-m", "Jahr,Monat,other,nino34"),
        dated("%Y-%m", ",other,nino34"),
        dated("%Y-%m", "time,other,nino34\nUTC,m,degC"),
        dated("%Y-%m", "date,other,nino34\n-,-,-"),
        dated("%Y-%m", "# date,other,nino34"),
        dated("%Y-%m", "date,other,nino34\n-------"),
        ISO.replace("1991-01-01", "date,other,nino34\n1991-01-01"),
        ISO.replace("\n", ",\n").replace("nino34,", "nino34,note").replace(",\n", ",a buoy\n", 1),
        "  1990  1992\n" + YEARS + " -99.99\n Nino 3.4 mean from a test\n https://example.org\n",
        YEARS.replace(" -99.99\n", "\n").replace("-99.99", "-999"),
        "1990 1992\n" + YEARS.replace("-99.99", "-7") + "  -7\n",
        "Year " + " ".join(calendar.month_abbr[1:]) + " Annual\n" + YEARS.replace("\n", " 3\n"),
        "Year " + " ".join(calendar.month_abbr[1:]) + " DJF MAM\n" + YEARS.replace("\n", " 3 4\n"),
        "1990,1992,,,,,,,,,,,\n" + separated(YEARS, ",") + "-99.99,,,,,,,,,,,,\n",
        "," + ",".join(map(str, range(1, 13))) + "\n" + separated(YEARS, ","),
        dated(lambda day: f"{day:%Y%m},2024-{13 - day.month:02}-05", "date,updated,other,nino34"),
        dated("%Y,%m,2024-01-05", "year,month,updated,other,nino34"),
        dated("%Y-%m", "Date, other, NINO34  missing value -99.99 https://example.org"),
        dated("%Y-%m", "date,other,Niño 3.4 (°C)"),
        dated("%y,%m", "YY,MM,other,nino34"),
        ISO.replace("0.13", "0.13 # a buoy").replace("-0.", "–0."),
        "Year " + " ".join(map(str, range(1, 13))) + "\n" + YEARS,
    ],
    ids=lambda text: ascii(text[:34]),
)
def test_dates_and_layouts_of_every_spelling_give_the_same_record(tmp_path, text):
    record = read(tmp_path, text, column="nino34")
    assert (str(record.period), record.values.tolist()) == (SPAN, VALUES.tolist())


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n-2\n3e-3\n",
        "temperature\n1,5\n-2\n0,003\n",
        "A test\n\nvalue\n1.5\n-2\n3.0D-3",
        "1.5 -2 0.003",
        "day,y\nMon,1.5\nTue,-2\ntime,0.003",
        "month;y\nJan;1,5\nFeb;-2\nMar;0,003",
        "SST, degrees C\nNino 3.4\n1,5\n-2,0\n0,003\n",
        "1,5\n-2,0\n0,003\n",
        "# two\n# lines of header\n1.5\n-2\n0.003",
        "date,time,y\n2001-01-30,18:00,-2\n2001-01-30,06:00,1.5\n2001-01-31,06:00,0.003\n",
        "year,month,day,hour,minute,y\n2001,1,1,0,30,-2\n2001,1,1,0,0,1.5\n2001,1,1,1,0,0.003",
        "a,b,c\n1.5,-2,0.003",
        ",0\n0,1.5\n1,-2\n2,0.003\n",
        '"x"\n"1" 1.5\n"2" -2\n"3" 0.003\n',
        "site;rain\nOslo;1,5\nNew York;-2\nLima;0,003\n",
        "time,y\n0.1,1.5\n0.2,-2\n0.4,0.003\n",
        "time,y\n0.4,0.003\n0.2,-2\n0.1,1.5\n",
        "year,y\n2003,0.003\n2001,1.5\n2002,-2\n",
        "date,y\n2001-01-30,1.5\n2001-01-31,-2\n2001-03-07,0.003\n",
        "date,y\n30/01/2001 06:00,1.5\n30/01/2001 18:00,-2\n01/02/2001 00:00,0.003\n",
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_series_that_is_not_monthly_has_a_value_for_each_row(tmp_path, text):
    record = read(tmp_path, text)
    assert (record.period, record.values.tolist()) == (None, [1.5, -2, 0.003])


@pytest.mark.parametrize(
    "mark",
    [
        "",
        "NA",
        "NaN",
        "n/a",
        "#N/A",
        "-",
        "***",
        "-99.9",
        "-99.99",
        "-999",
        "9999",
        "-9.99",
        "1e20",
    ],
)
def test_a_missing_value_is_a_gap_and_so_is_a_missing_row(tmp_path, mark):
    text = re.sub(r"1991-02.*\n", "", re.sub(r"(1990-05.*,).*", rf"\g<1>{mark}", ISO))
    expected = np.where(np.isin(np.arange(30), [2, 11]), np.nan, VALUES)
    np.testing.assert_equal(read(tmp_path, text, column="nino34").values, expected)


@pytest.mark.parametrize(
    "mark",
    ["-9999.999", "-99.9999", "99999.99", "32767", "1e10", "-3.4028235e38", "-888", "M", '""'],
)
def test_other_publishers_marks_are_gaps_too(tmp_path, mark):
    text = "\n".join(map(str, ["sst", *VALUES[:9], mark, *VALUES[9:]]))
    np.testing.assert_equal(read(tmp_path, text).values, np.insert(VALUES, 9, np.nan))


@pytest.mark.parametrize(
    ("values", "odd"),
    [(1013 + 4 * VALUES, 999.9), (101.3 + VALUES / 9, 99.9), (90 * VALUES**2, -9.9)],
)
def test_an_extreme_that_looks_like_a_mark_is_not_guessed_at(tmp_path, values, odd):
    with pytest.raises(BadInput, match=f"{odd} may be a value, or mark"):
        read(tmp_path, "\n".join(map(str, [*values, odd])))


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("name,value\na,\nb,2.5\nc,3\nd,", None, [np.nan, 2.5, 3, np.nan]),
        ("A title\nSea level\n1.5\n2.5", "Sea level", [1.5, 2.5]),
        ("site,2019,2020\nA,1.5,2.5\nB,2.5,3", "2020", [2.5, 3]),
        ("Experiment 3\nname y\na 1.5\nb 2.5", None, [1.5, 2.5]),
        ("2019 field campaign\ntemp (K)\n3\n4\n5\n 3 rows in all", None, [3, 4, 5]),
        ("Sea level\n1,5\n2,5\n3,7", "Sea level", [1.5, 2.5, 3.7]),
        ("month,y\nJan,3\nFeb,5\nMar,6", None, [3, 5, 6]),
    ],
)
def test_a_small_table_loses_and_gains_no_row(tmp_path, text, column, expected):
    np.testing.assert_equal(read(tmp_path, text, column=column).values, expected)


def test_other_small_numbers_beside_the_year_are_no_months(tmp_path):
    rows = "".join(f"{1990 + n // 4},{n % 4 + 1},{n}.5\n" for n in range(12))
    for text in "year,quarter,x\n" + rows, rows:
        assert read(tmp_path, text, column=3).values.tolist() == [n + 0.5 for n in range(12)]
    assert read(tmp_path, "year,mm\n1990,0.5\n1991,7", column="mm").values.tolist() == [0.5, 7]
    days = "".join(f"{day:%Y %m %d} {day.year}.5\n" for day in pandas.date_range("1990", "1992"))
    assert read(tmp_path, days, start=1991, end=1991).values.tolist() == [1991.5] * 365


def test_a_number_is_a_mark_only_where_it_stands_apart_or_is_declared(tmp_path):
    percent = "\n".join(map(str, [*range(70, 101), 99.9]))
    assert np.isfinite(read(tmp_path, percent).values).all()
    assert np.isnan(read(tmp_path, percent, missing=70).values).sum() == 1
    assert np.isnan(read(tmp_path, "Missing value: -1\n\nrain\n3\n-1\n0").values[1])
    wide = "-2000\n-999\n2000"
    with pytest.raises(BadInput, match="-999 may be a value, or mark a missing one"):
        read(tmp_path, wide)
    assert read(tmp_path, wide, missing=[]).values[1] == -999


def test_columns_and_periods_can_be_chosen(tmp_path):
    record = read(tmp_path, CPC, column="Niño 3.4 total", start="1991", end="1991-03")
    assert str(record.period) == "1991-01..1991-03"
    assert record.values == pytest.approx(27 + VALUES[10:13])
    assert read(tmp_path, CPC, column=6).values.tolist() == VALUES.tolist()
    both = read(tmp_path, ISO, column=["nino34", "other"], end=datetime.date(1990, 4, 1))
    assert both.values.tolist() == [*VALUES[:2], 7.5, 7.5]
    daily = "date y\n" + "".join(f"2001-01-{day:02} {day}\n" for day in range(1, 32))
    assert read(tmp_path, daily, start="2001-01-05", end="2001-01-07").values.tolist() == [5, 6, 7]
    half_year = "".join(dated("%d/%m/%Y").splitlines(True)[:7])
    assert read(tmp_path, half_year, column=3, date_format="%d/%m/%Y").period.months == 6


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (CPC, {"column": None}, "one of NINO3 total, NINO3, NINO3.4 total, NINO3.4"),
        (CPC, {"column": "ANOM"}, "no column 'ANOM'.* NINO3, NINO3.4 total, NINO3.4"),
        (CPC, {"column": "NINO3.5"}, "did you mean 'NINO3.4'"),
        (
            CPC.replace("NINO3    ANOM   NINO3.4  ANOM", "ANOM NINO3.4 ANOM NINO3"),
            {},
            "3, NINO3.4 t",
        ),
        (CPC, {"start": 1980}, f"start is 1980-01, and its values cover {SPAN}"),
        (CPC.replace("1991   5", "1991   4"), {}, "line 16: 1991-04 comes twice"),
        (CPC.replace("1991   5", "1991  13"), {}, "line 16: '13' is not a month"),
        (CPC.replace("1991   5   25.00", "1991   5"), {}, "line 16 has 5 cells"),
        (CPC.replace("1990   3   25.00", "1990   3"), {}, "line 2 has 5 cells"),
        (CPC[:-9], {}, "line 31 has 5 cells"),
        (ISO.replace("1991-05-01", "1991-15-01"), {}, "line 16: '1991-15-01' is not a date"),
        (ISO.replace("0.13", "0.13 C"), {}, "line 2: '0.13 C' is not a number"),
        (ISO.replace("0.13", "0,13"), {}, "line 2 has 4 cells"),
        (ISO.replace(".", ","), {}, "header in line 1 has 3 names"),
        (ISO.replace("other", "NINO34"), {"column": "Nino34"}, "may mean NINO34 or nino34"),
        ("".join(dated("%d/%m/%Y").splitlines(True)[:7]), {}, "day or the month first"),
        ("time\tnino34\n1\t1,250\n2\t2,500\n", {}, "decimals or thousands"),
        ("time,nino34\n1,1\n2,2\n", {"start": 1990}, "its times are no dates"),
        (YEARS.replace(" 0.13", ""), {}, "line 1 has 12 cells"),
        ("0\n1.5\n2.5\n", {"column": None}, "line 1 may be values, or pandas' header"),
        ("time;nino34\n1;1,250\n2;980\n", {}, "decimals or thousands"),
        (ISO.replace(",0.13", ",-6999"), {}, "-6999 may be a value"),
        ("date,nino34\n21-01-01,1\n21-01-08,2\n21-01-29,3", {}, "or the year"),
        ("date,nino34\nJan 10,1\nJan 20,2\nFeb 11,4", {}, "may be a day or a year"),
        ("site,nino34\nA,3\nB,3\nC,4\nD,<0.1", {}, "line 5: '<0.1' is not a number"),
        ("site,nino34\nA,<0.1\nB,3\nC,4\nD,5", {}, "line 2: '<0.1' is not a number"),
        ("site nino34\nNew York 2.5\nParis 3\nRome 4", {}, "line 2 has 3 cells"),
        ("Counts\n1990,5\n1991,7\n1992,3\n", {}, "may mark decimals, or part two columns"),
        ("~1.5\n2.5\n3.5\n", {"column": None}, "line 1: '~1.5' is not a number"),
        (
            "Year Oct Nov Dec Jan Feb Mar Apr May Jun Jul Aug Sep\n" + YEARS,
            {},
            "begin with January",
        ),
        (ISO, {"date_format": "%Y-%m-%m"}, "no format for dates"),
        (ISO.encode("utf-16"), {}, "not UTF-8"),
        ("date,nino34\n", {}, "holds no numbers"),
        ("date,nino34\n1990-01,NA\n1990-02,NA\n", {}, "every value of column nino34 is missing"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, text, keys, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text, **{"column": "nino34"} | keys)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")]),
    st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%b %Y", "%Y%m"]),
    st.sampled_from(["", "NaN", "-1e30"]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, seed, marks, form, missing):
    rng = np.random.default_rng(seed)
    months = pandas.date_range(f"{rng.integers(1700, 2000)}-07", periods=40, freq="MS")
    frame = pandas.DataFrame(rng.normal(size=(40, 3)) * 10.0 ** rng.integers(-9, 9, 3), months)
    frame.columns = ["sea level", "x", "y"]
    frame.iloc[1:-1] = frame.iloc[1:-1].mask(rng.random((38, 3)) < 0.2)
    path = tmp_path_factory.getbasetemp() / "frame.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], date_format=form, na_rep=missing)
    record = read_file(path, column=(column := str(rng.choice(frame.columns))))
    np.testing.assert_equal(record.values, frame[column].to_numpy())
    assert record.period.start == 12 * months[0].year + 6


def netcdf(path, units, times, kind="NETCDF4", bounds=None, **time_attributes):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for name, size in {"time": 30, "lat": 1, "two": 2}.items():
            file.createDimension(name, size)
        file.createVariable("reftime", "f8", ["time"]).units = "days since 1900-01-01"
        time = file.createVariable("time", "f8", ["time"])
        time.setncatts({"units": units} | time_attributes)
        time[:] = times
        if bounds is not None:
            time.bounds = "edges"
            file.createVariable("edges", "f8", ["time", "two"])[:] = bounds
        sst = file.createVariable("sst", "i2", ["lat", "time"], fill_value=-1000)
        sst.scale_factor = 0.01
        sst[:] = np.ma.masked_array(VALUES, np.arange(30) == 4)
    return path


EDGES = np.cumsum([0, *(calendar.monthrange(2001, day.month)[1] for day in DAYS)])


@pytest.mark.parametrize(
    ("units", "times", "more"),
    [
        ("days since 1990-03-01", [(day - DAYS[0]).days for day in DAYS], {}),
        ("days since 1990-01-01", 75 + 30 * np.arange(30), {"calendar": "360_day"}),
        ("year A.D.", 1990 + (2.5 + np.arange(30)) / 12, {}),
        ("months since 1960-01-01", 362.5 + np.arange(30), {"kind": "NETCDF3_CLASSIC"}),
        (
            "days since 1990-03-01 00:00:00",
            EDGES[1:],
            {"calendar": "noleap", "bounds": np.c_[EDGES[:-1], EDGES[1:]]},
        ),
    ],
    ids=["standard", "360_day", "years", "months", "stamped at the end"],
)
def test_a_netcdf_record_is_unpacked_masked_and_dated(tmp_path, units, times, more):
    record = read_file(netcdf(tmp_path / "sst.nc", units, times, **more), variable="SST")
    assert str(record.period) == SPAN
    np.testing.assert_allclose(record.values, np.where(np.arange(30) == 4, np.nan, VALUES))


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_download_that_broke_off_is_refused(tmp_path, kind):
    path = netcdf(tmp_path / "sst.nc", "months since 1960-01-01", range(30), kind)
    with pytest.raises(BadInput, match="no variable 'tas'; choose from reftime, sst"):
        read_file(path, variable="tas")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(BadInput, match="cut short"):
        read_file(path, variable="sst")
