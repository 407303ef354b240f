"""`hpcal design`: runs that the user makes, and tables as people save them."""

import csv
import json

import numpy as np
import pytest
from closed_forms import CUBIC_PRIORS, CUBIC_VALUES, assert_cubic, cubic_job
from support import draws_of, run_command
from user_models import CUBIC

import hpcal
from hpcal.tables.runs import Columns, read_table

JOB = {
    "model": {"external": True},
    "parameters": CUBIC_PRIORS,
    "observations": {"values": CUBIC_VALUES, "noise_sd": 0.1},
    "method": {"name": "boed", "simulations": 18, "batch": 6},
}


def rows_at(theta):
    return np.c_[theta, theta @ CUBIC.T].tolist()


def answered(design):
    return rows_at(np.transpose([*design.parameters.values()]))


@pytest.fixture
def ask(tmp_path):
    def ask(rows=None, job=JOB, **options):
        if rows is not None:
            with (tmp_path / "results.csv").open("w", newline="") as file:
                csv.writer(file).writerows([[*"abcd", *(f"y{i}" for i in range(5))], *rows])
            options["results"] = tmp_path / "results.csv"
        return hpcal.design(job, tmp_path / "run", progress=False, **options)

    return ask


def test_tables_give_the_same_draws_as_runs_that_hpcal_makes(tmp_path, ask):
    design = ask()
    while design.file:
        assert design.information_gain is not None
        theta = np.loadtxt(design.file, delimiter=",", skiprows=1, usecols=range(1, 5))
        design = ask([[*row, *(CUBIC @ row)] for row in theta])
    job = JOB | {"model": cubic_job()["model"]}
    np.testing.assert_equal(design.summary.draws, hpcal.calibrate(job, tmp_path / "own").draws)
    assert not (tmp_path / "run/next.csv").exists()


def test_results_may_come_in_parts_in_any_order_rounded_and_again(ask):
    rows = rows_at(np.array(answered(ask()))[:, :4].round(4))
    design = ask(rows[4:1:-1])
    assert design.status.simulations == 3
    assert np.loadtxt(design.file, delimiter=",", skiprows=1, usecols=0).tolist() == [1, 2, 6]
    assert ask(rows[4:1:-1]).status.simulations == 3
    while design.file:
        design = ask(rows)
        rows += answered(design) if design.file else []
    assert design.status.simulations == 18
    assert_cubic(draws_of(design.summary))


def test_failed_runs_and_runs_of_ones_own_are_stored(ask):
    rows = answered(ask())
    rows[0][4:], rows[1][6], rows[2][8] = ["Failed"], "NaN", -999
    for _ in range(2):
        design = ask(rows + rows_at(np.ones((1, 4))))
        assert (design.status.simulations, design.status.failed) == (7, 3)
    assert "line 2 of results.csv" in design.status.warnings[0]


def test_a_run_may_lack_what_the_observations_lack(tmp_path, ask):
    (record := tmp_path / "record.txt").write_text("1\n2\nNA\n3\n4\n")
    job = JOB | {"observations": {"file": record, "noise_sd": 0.1}}
    rows = answered(ask(job=job))
    rows[0][6], rows[1][6], rows[2][6], rows[3][5] = "", "NaN", -999, "NaN"
    for _ in range(2):
        status = ask(rows, job).status
        assert (status.simulations, status.failed) == (6, 1)


def test_a_whole_batch_may_fail(ask):
    design = ask([[*row[:4], "failed"] for row in answered(ask())])
    while design.file:
        design = ask(answered(design))
    assert_cubic(draws_of(design.summary))


@pytest.mark.parametrize("count", [3, 12, 25])
def test_a_run_starts_from_a_table(ask, count):
    design = ask(rows_at(np.random.default_rng(0).standard_normal((count, 4))))
    assert design.status.simulations == count
    while design.file:
        design = ask(answered(design))
    assert design.status.simulations == max(count, 18)
    assert design.summary.diagnostics["information_gain"][0] is None
    assert_cubic(draws_of(design.summary))


def test_a_parameter_that_a_table_holds_still_is_not_taken_for_idle(ask):
    theta = np.random.default_rng(0).standard_normal((12, 4)) * [1, 1, 1, 0]
    design = ask(rows_at(theta))
    assert_cubic(draws_of(ask(answered(design)).summary))


def test_repeated_and_rounded_rows_are_one_run(ask):
    rows = rows_at(np.random.default_rng(0).standard_normal((8, 4)))
    assert ask(rows + rows).status.simulations == 8
    assert ask(np.round(rows, 3)).status.simulations == 8


@pytest.mark.parametrize(
    "theta",
    [
        0.1 * np.random.default_rng(0).normal(size=(18, 4)),
        np.kron([[-2], [-1], [0.5], [1], [2]], np.eye(4)),
    ],
    ids=["huddled", "one at a time"],
)
def test_a_table_that_does_not_cover_the_prior_is_added_to(ask, theta):
    summary = ask(rows_at(theta)).summary
    assert summary.verdict == "unreliable"
    assert "do not cover the prior" in summary.status.warnings[0]
    longer = JOB | {"method": JOB["method"] | {"simulations": 32}}
    design = ask(job=longer)
    while design.file:
        design = ask(answered(design), longer)
    assert design.summary.verdict == "ok"


def test_the_whole_table_mends_a_damaged_batch(tmp_path, ask):
    rows = answered(ask())
    rows += answered(ask(rows))
    ask(rows[:8])
    (tmp_path / "run/batches/00000.h5").write_bytes(b"")
    design = ask(rows)
    assert design.status.simulations == 12
    assert ask(answered(design)).summary.status.simulations == 18


def test_a_job_that_changes_before_any_result_keeps_asking_for_its_batch(ask):
    rows = answered(ask())
    changed = JOB | {"observations": JOB["observations"] | {"noise_sd": 0.2}}
    assert answered(ask(rows[:2], changed)) == rows[2:]


def test_named_outputs_cannot_change_their_order(tmp_path, ask):
    def named(order, **method):
        statistics = {f"y{i}": CUBIC_VALUES[i] for i in order}
        observations = {"statistics": statistics, "noise_sd": 0.1}
        return JOB | {"observations": observations, "method": JOB["method"] | method}

    ask(answered(ask(job=named(range(5)))), named(range(5)))
    with pytest.raises(hpcal.BadInput, match=r"observations\.statistics"):
        ask(job=named([1, 0, 2, 3, 4]))
    with pytest.raises(hpcal.BadInput, match="another model"):
        hpcal.design(named([1, 0, 2, 3, 4], reuse=tmp_path / "run"), tmp_path / "other")


def test_a_finished_run_takes_more_only_with_a_larger_budget(ask):
    old, new = map(rows_at, np.random.default_rng(0).standard_normal((2, 18, 4)))
    assert ask(old).summary
    with pytest.raises(hpcal.BadInput, match=r"raise method\.simulations"):
        ask(old + new)
    longer = JOB | {"method": JOB["method"] | {"simulations": 36}}
    assert ask(old + new, longer).summary.status.simulations == 36


def test_results_are_never_overwritten_or_replaced(tmp_path, ask):
    rows = answered(design := ask())
    ask(rows[:2])
    rows[0][5] += 1
    with pytest.raises(hpcal.BadInput, match="line 2 has other outputs than an earlier run"):
        ask(rows[:2])
    design.file.write_text(filled := design.file.read_text().replace(",,,,,", ",1,2,3,4,5"))
    with pytest.raises(hpcal.BadInput, match="4 results that are not stored"):
        ask()
    (other := tmp_path / "thesis.txt").write_text("Chapter 1")
    with pytest.raises(hpcal.BadInput, match="would overwrite it"):
        ask(next=other)
    assert (design.file.read_text(), other.read_text()) == (filled, "Chapter 1")
    assert ask(results=design.file).status.simulations == 6


def test_calibrate_goes_on_in_the_same_store(tmp_path, ask):
    job = JOB | {"model": cubic_job()["model"]}
    ask(answered(ask(job=job))[:4], job)
    assert_cubic(draws_of(hpcal.calibrate(job, tmp_path / "run", progress=False)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": {"name": "ces"}}, 'needs method.name = "boed"'),
        ({"observations": {"statistics": {"a": 1}, "noise_sd": 1}}, "two columns called a"),
        ({"observations": {"values": [1, 2]}}, "model.noisy = true"),
        ({"observations": {"truth": dict.fromkeys("abcd", 0), "noise_sd": 1}}, "is external"),
    ],
)
def test_a_job_that_tables_cannot_serve_is_refused(tmp_path, ask, change, message):
    with pytest.raises(hpcal.BadInput, match=message):
        ask(job=JOB | change)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_command_names_its_columns_and_keeps_them_text(tmp_path):
    (job := tmp_path / "job.toml").write_text(
        """
        model.external = true
        parameters.x = { prior = "loguniform", lower = 0.1, upper = 10 }
        observations = { statistics = { "=1+1" = 2.0 }, noise_sd = 0.1 }
        latent.warming.output = -1
        method = { name = "boed", simulations = 6, design = "lhs", draws = 200 }
        """
    )
    assert "hpcal design" in run_command("calibrate", job, status=2).stderr
    table = tmp_path / "t.csv"
    assert "6 to make" in run_command("design", job, "--next", table).stdout
    header, *rows = csv.reader(table.read_text().splitlines())
    assert header == ["run", "x", "'=1+1", "warming"]
    lines = [f"{np.log(float(x))},{x},{np.log(float(x)) * 2}" for _, x, *_ in rows]
    table.write_text("\n".join(["Warming,X,'=1+1", *lines]))
    result = json.loads(run_command("design", job, "--results", table, "--json").stdout)
    assert (result["state"], result["next"]) == ("finished", None)
    assert result["latent"]["warming"]["mean"] == pytest.approx(1, abs=0.02)


COLUMNS = Columns(["gam", "drag"], ["output[0]", "output[1]"], are_named=False, fixed={"eps": 0})
CLEAN = "run,gam,drag,y1,y2\n1,0.5,1.25,-3e-4,1200.5\n2,0.75,2,7,8\n"


def read(tmp_path, text):
    (path := tmp_path / "runs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, COLUMNS)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "# " + CLEAN.replace(",", "   "),
        CLEAN.upper().replace(",", " , "),
        "Runs of gam and drag\n\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("e-4", "D-04") + "3,0.1,0.2,,\n4,0.1,0.3,NA,NA\n# the end",
        CLEAN.replace("run,", ""),
        CLEAN.replace("run", "Unnamed: 0"),
        CLEAN.replace("run,", "").replace("\n1,", "\n").replace("\n2,", "\n"),
        CLEAN.replace("\n2,", "\nrun,gam,drag,y1,y2\n2,"),
        CLEAN.replace("\n1,", "\n# gam and drag as in 2020\n1,"),
        'gam,drag,y1,y2\n"0,5","1,25","-3e-4","1200,5"\n"0,75",2,7,8',
        'note,output[1],drag,eps,output[0],gam\nok,1200.5,1.25,0,-3e-4,0.5\n"a, b",8,2,0,7,0.75',
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    table = read(tmp_path, text)
    assert table.theta.tolist() == [[0.5, 1.25], [0.75, 2]]
    assert table.outputs.tolist() == [[-3e-4, 1200.5], [7, 8]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("drag", "dragg"), "it lacks drag"),
        (CLEAN.replace("y2", "y2,y3"), "2 outputs, and there are 3 columns"),
        (CLEAN.replace("y2", "GAM").replace("gam", "Gam"), "2 columns are called gam"),
        (CLEAN.replace("y1", "output[1]"), r"output\[1\] is out of order"),
        (CLEAN.replace(",8", ","), "line 3: y2 is empty"),
        (CLEAN.replace(",8", ",8 K"), "line 3: y2 holds '8 k'"),
        (CLEAN.replace("0.75", "nan"), "line 3: gam holds 'nan'"),
        (CLEAN.replace("1200.5", "1200,5"), "line 2 has 6 cells"),
        (CLEAN.replace("1200.5", '"1,200"'), "decimals or thousands"),
        ("gam,drag,eps,y1,y2\n1,2,3,4,5", "line 2: eps is 3, and the job holds it at 0"),
        (CLEAN.replace("\n2,", "\nrun,drag,gam,y1,y2\n2,"), "line 3: gam holds 'drag'"),
        (CLEAN.replace(",y2", ""), "line 2 has 5 cells"),
        ("gam,drag,y1,y2\n0.5,1,2,3,4\n0.7,1,2,3,4", "line 2 has 5 cells"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "3,1,1,1,1\n" * 2500, "limit of 2500 runs"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(hpcal.BadInput, match=message):
        read(tmp_path, text)
