"""Bad jobs are refused by name, before anything is run or written."""

import pytest
from support import SHORT_TWIN

import hpcal
from hpcal.job.job import load_job

PRIOR = '{ prior = "normal", mean = 0.75, sd = 0.15, lower = 0 }'
TRUTH = "truth = { gam2 = 0.7 }"
WINDOWS = 'kind = "window_means"\nwindow = 20'
CZ = 'builtin = "cz"\nyears = 6\nseason = "july"'

FAULTS = [
    ("ensemble", "ensembel", "method: unknown key 'ensembel'; did you mean 'ensemble'"),
    ("[observations]", "[Observation]", "did you mean 'observations'"),
    ("noise_sd", "noise_std", "did you mean 'noise_sd'"),
    ("noise_sd = 0.1", "noise_sd = -1", "observations.noise_sd: should be greater"),
    ("noise_sd = 0.1", "noise_sd = [-1, 1]", "observations.noise_sd.0: should be greater"),
    ("noise_sd = 0.1", "noise_sd = []", "observations.noise_sd: should not be empty"),
    ("builtin", "bultin", "did you mean 'builtin'"),
    ('"ces"', '"cse"', "method.name: unknown value 'cse'; did you mean 'ces'"),
    ('"july"', '"jully"', "did you mean 'july'"),
    ("gam2 = { prior", "gamma2 = { prior", "no parameter 'gamma2'; did you mean 'gam2'"),
    ("years = 6", "years = 6\nfixed = { epss = 1 }", "did you mean 'eps'"),
    ("years = 6", "years = 6\nfixed = { gam2 = 1 }", "gam2 is both in"),
    ("years = 6", "years = 6\nfixed = { eps = 0 }", "eps must be positive"),
    ("years = 6", "years = 1e9", "model.years: should be less than or equal to 100000"),
    ("years = 6", 'years = "6"', "model.years: should be a valid number, and is '6'"),
    ("years = 6", 'climatology = "none.nc"', "none.nc does not exist"),
    ("years = 6", "years = ", "line 5"),
    (CZ, 'python = "model.py"', "file.py:function"),
    (CZ, 'python = "model.py:run"', "model.py does not exist"),
    ("ensemble = 30", "ensemble = 1", "method.ensemble: should be greater than or equal to 2"),
    ("ensemble = 30", "ensemble = 30\nsimulations = 100", "over the budget of 100"),
    ("ensemble = 30\niterations = 5", "simulations = 6", "at least 8 simulations"),
    ('name = "ces"', "", "method.name is missing"),
    ("sd = 0.15", "sd = -1", "parameters.gam2.sd: should be greater than 0"),
    ("sd = 0.15", "sd = nan", "finite"),
    ("sd = 0.15, ", "", "a normal prior takes mean and sd"),
    ("lower = 0", "lower = 2, upper = 1", "lower must be less than upper"),
    (PRIOR, '{ prior = "uniform", lower = 0 }', "takes lower and upper"),
    (PRIOR, '{ prior = "loguniform", lower = 0, upper = 1 }', "must be positive"),
    (PRIOR, "0.75", "parameters.gam2: should be a table"),
    (TRUTH, "", "give one of truth, values, file, statistics"),
    (TRUTH, "truth = { gam1 = 0.7 }", "truth lacks gam2"),
    (TRUTH, "values = [1, 2, 3]", "gives 216 values .* but the observations have 3"),
    (TRUTH, "statistics = { a = 1 }", "has 1 entries, for 11 values"),
    (TRUTH, "truth = { gam2 = 0.7, drag = 50 }", "fails at observations.truth: the model blew up"),
    ("noise_sd = 0.1", "noise_sd = [0.1, 0.2]", "noise_sd has 2 entries, for 216 values"),
    ("noise_sd = 0.1", "noise_cov = [[1]]", "216 rows of 216"),
    ("noise_sd = 0.1", "", "give observations.noise_sd"),
    ("noise_sd = 0.1", "noise_sd = 0", "give observations.noise_sd"),
    ("window = 20", "", "go together"),
    (WINDOWS, 'kind = "enso_statistics"', "give the record's months"),
    (f"gam2 = {PRIOR}", "", r"needs \[parameters\]"),
]


@pytest.mark.parametrize(("old", "new", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_faulty_job_is_refused(tmp_path, old, new, message):
    assert old in SHORT_TWIN
    (job := tmp_path / "job.toml").write_text(SHORT_TWIN.replace(old, new))
    with pytest.raises(hpcal.BadInput, match=message):
        hpcal.calibrate(job)
    assert list(tmp_path.iterdir()) == [job]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("seed = 3", "seed = -3", 2),
        ("seed = 3", "sed = 3", 2),
        ("[observations]", "[observation]", 9),
        ("years = 6", "# years = 7\nyears = '6'", 6),
        ("years = 6", "years = 6\nyears = 7", 6),
        ("years = 6", "years = 6,5", 5),
        ("years = 6", "years = 6 # \udce9", 5),
        ("gam2 = { prior", "gamma2 = { prior", 8),
        ("sd = 0.15", "sd = -1", 8),
        ("truth = { gam2", "truth = { gam1", 10),
        ("noise_sd", "noise_std", 11),
        ("ensemble = 30", "ensemble = 30\nbatch = 5", 18),
        ("draws = 1000", "draws = [1000,\n\n2000", 19),
    ],
)
def test_a_fault_names_its_line(tmp_path, old, new, line):
    text = SHORT_TWIN.replace(old, new).replace("\n", "\r\n")
    (job := tmp_path / "job.toml").write_bytes(text.encode("utf-8-sig", "surrogateescape"))
    with pytest.raises(hpcal.BadInput, match=rf"line {line}\b"):
        load_job(job)


def test_a_job_saved_on_windows_is_the_same_job(tmp_path):
    (tmp_path / "plain.toml").write_text(SHORT_TWIN)
    windows = SHORT_TWIN.replace("july", "July")
    (tmp_path / "windows.toml").write_text(windows, encoding="utf-8-sig", newline="\r\n")
    assert load_job(tmp_path / "plain.toml") == load_job(tmp_path / "windows.toml")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ("", (100, 10)),
        ("simulations = 500", (50, 10)),
        ("simulations = 500\niterations = 4", (125, 4)),
        ("simulations = 500\nensemble = 60", (60, 8)),
        ("simulations = 20", (4, 5)),
    ],
)
def test_sizes_that_are_left_out_keep_to_the_budget(tmp_path, sizes, expected):
    (job := tmp_path / "job.toml").write_text(
        SHORT_TWIN.replace("ensemble = 30\niterations = 5", sizes)
    )
    plan = load_job(job).method.plan(1)
    assert (plan.ensemble, plan.iterations) == expected
