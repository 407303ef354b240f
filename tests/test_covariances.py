"""Covariance matrices in a job: inline, as arrays, and from files."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MODELS, STANDARD_NORMAL, calibrated, draws_of

from hpcal import BadInput
from hpcal.job.job import load_job
from hpcal.observations.observing import observe
from hpcal.observations.target import define_target
from hpcal.tables import matrices

MATRIX = np.array([[1250.5, -0.25, 0.125], [-0.25, 2.5, 0.5], [0.125, 0.5, 1.75]])
ROWS = [",".join(map(str, row)) for row in MATRIX.tolist()]
PLAIN = "\n".join(ROWS) + "\n"


def labelled(labels):
    return "".join(f"{label},{row}\n" for label, row in zip(labels, ROWS, strict=True))


def job_with(summary=None, **observations):
    model, observations = {"python": f"{MODELS}:identity"}, {"values": [0] * 3} | observations
    return load_job({"model": model, "observations": observations, "summary": summary})


def gamma(job):
    noise = observe(define_target(job.model, job.observations, job.summary), 0, None).noise
    return noise.projected(np.eye(len(noise.values)))


def read(tmp_path, text):
    (path := tmp_path / "matrix.csv").write_bytes(
        text if isinstance(text, bytes) else text.encode()
    )
    return job_with(noise_cov=path).observations.noise_cov


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "# a title\n\n" + PLAIN.replace(",", "   ").replace("\n", " \n\n "),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", "; "),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace("\n", ",,\n") + ",,,,\n",
        "0,1,2\n" + PLAIN,
        "north,mid,south\n" + PLAIN,
        labelled("012"),
        labelled("abc"),
        ",0,1,2\n" + labelled("012"),
        (",0,1,2\n" + labelled("012")).replace(",", "\t"),
        "year,1990,1991,1992\n" + labelled([1990, 1991, 1992]),
        '"","a, b","c","d"\n' + labelled(['"a, b"', '"c"', '"d"']),
        ('"V1","V2","V3"\n' + labelled(['"1"', '"2"', '"3"'])).replace(",", " "),
    ],
    ids=lambda text: ascii(text[:14]),
)
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text).tolist() == MATRIX.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "holds no numbers"),
        (PLAIN.encode("utf-16"), "not UTF-8 text"),
        (PLAIN.replace("1250.5", ""), "line 1, column 1: '' is not a number"),
        ("\n" + PLAIN.replace("2.5", "n/a"), "line 3, column 2: 'n/a' is not a number"),
        ("a,b,c\n" + PLAIN.replace("\n-0.25", "\n#N/A"), "line 3, column 1: '#N/A'"),
        ("My errors\na,b,c\n" + PLAIN, "line 1, column 1: 'My errors'"),
        (PLAIN.replace(",2.5", ""), "line 2 has 2 entries, and line 3 has 3"),
        ("7,8,9\n" + PLAIN, "not square: it has 4 rows of 3"),
        (PLAIN.replace("2.5", "nan"), "row 2, column 2 is not a finite number"),
        ("1,250\t0\n0\t2,500\n", "line 1: a comma may mark decimals or thousands"),
        ("1\n" * 6000, "over the limit of 5000 rows"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(BadInput, match=f"observations.noise_cov: .*{message}"):
        read(tmp_path, text)


def test_files_that_are_too_large_or_pickled_are_refused_unread(tmp_path):
    with (text := tmp_path / "large.txt").open("wb") as file:
        file.truncate(matrices.LARGEST_TEXT + 1)
    np.lib.format.open_memmap(large := tmp_path / "large.npy", "w+", shape=(5001, 5001))
    np.save(pickled := tmp_path / "pickled.npy", MATRIX.astype(object))
    for path, message in {text: "150 MB", large: "limit of 5000", pickled: "not an array"}.items():
        with pytest.raises(BadInput, match=message):
            job_with(noise_cov=path)


@pytest.mark.parametrize("key", ["noise_cov", "discrepancy_cov"])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0], [0]], "rows differ in length"),
        ([1, 1, 1], "should be rows of real numbers"),
        ([["1"]], "should be rows of real numbers"),
        (np.eye(3) * 1j, "should be rows of real numbers"),
        ("none.npy", "none.npy does not exist"),
        ([[1, 0], [0, 1]], "must be 3 rows of 3 numbers"),
        (np.triu(MATRIX), "not symmetric, at row 2, column 3"),
        (-MATRIX, "row 1 has a negative variance"),
        (1.6 * np.eye(3) - 0.6, "negative eigenvalue"),
        ([[0, 1e-9], [1e-9, 1]], "negative eigenvalue"),
    ],
)
def test_both_keys_take_only_a_covariance(key, matrix, message):
    with pytest.raises(BadInput, match=f"observations.{key}.*{message}"):
        gamma(job_with(**{key: matrix}))


@pytest.mark.parametrize("error", ["noise", "discrepancy"])
def test_an_error_is_given_one_way(error):
    with pytest.raises(BadInput, match=f"give {error}_sd or {error}_cov, not both"):
        job_with(**{f"{error}_sd": 1, f"{error}_cov": MATRIX})


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 30), st.sampled_from([6, 17]))
def test_a_covariance_of_any_rank_and_units_survives_rounding(seed, count, rank, digits):
    rng = np.random.default_rng(seed)
    units = 10 ** rng.uniform(-6, 6, count)
    root = rng.standard_normal((count, rank)) * (rng.random((count, 1)) > 0.1)
    exact, scale = root @ root.T, np.outer(units, units)
    saved = np.char.mod(f"%.{digits}g", exact * scale).astype(float)
    found = gamma(job_with(values=[0] * count, discrepancy_cov=saved)) / scale
    assert found == pytest.approx(exact, abs=1e-4 * exact.max())
    assert np.linalg.eigvalsh(found)[0] >= -1e-10 * exact.max()


def test_noise_comes_before_the_summary_and_discrepancy_after_it():
    windows, means = {"kind": "window_means", "window": 2}, np.array([[0.5, 0.5, 0], [0, 0, 1]])
    job = job_with(windows, noise_cov=MATRIX, discrepancy_cov=np.ones((2, 2)))
    assert gamma(job) == pytest.approx(means @ MATRIX @ means.T + 1)


def test_a_job_knows_a_matrix_by_a_checksum_of_its_numbers(tmp_path):
    matrix = np.eye(200) + 0.5
    np.save(tmp_path / "a.npy", np.asfortranarray(matrix, "float32"))
    np.savetxt(tmp_path / "a.txt", matrix)
    forms = matrix, matrix.tolist(), tmp_path / "a.npy", tmp_path / "a.txt"
    (identity,) = {json.dumps(job_with(noise_cov=form).identity()) for form in forms}
    assert len(identity) < 1000
    np.savetxt(tmp_path / "a.txt", 2 * matrix)
    assert json.dumps(job_with(noise_cov=tmp_path / "a.txt").identity()) != identity


def test_a_singular_discrepancy_from_a_file_reaches_the_posterior(tmp_path):
    design = np.vander(np.linspace(-1, 1, 5), 4)
    values, offset = design @ [0.9, -0.5, -0.1, 0.3], np.full((5, 5), 0.3**2)
    np.savetxt(tmp_path / "offset.csv", offset, delimiter=",")
    job = {
        "model": {"builtin": "polynomial"},
        "parameters": dict.fromkeys("abcd", STANDARD_NORMAL),
        "observations": {
            "values": values,
            "noise_sd": 0.1,
            "discrepancy_cov": tmp_path / "offset.csv",
        },
        "method": {"name": "ces", "ensemble": 20, "iterations": 4},
    }
    draws = draws_of(calibrated(job, tmp_path))

    def worst_whitened_moment(noise):
        weighted = np.linalg.solve(noise, design).T
        covariance = np.linalg.inv(np.eye(4) + weighted @ design)
        mean = covariance @ weighted @ values
        white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
        return np.abs([white.mean(axis=1), np.sqrt(np.linalg.eigvalsh(np.cov(white))) - 1]).max()

    # 4,000 draws give whitened moments to 0.02, so this is four standard errors.
    assert worst_whitened_moment(0.01 * np.eye(5) + offset) < 0.08
    assert worst_whitened_moment(0.01 * np.eye(5) + np.diag(np.diagonal(offset))) > 0.5
