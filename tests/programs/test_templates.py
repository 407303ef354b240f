"""Parameters reach a command, a template or a namelist exactly, and nothing else changes."""

import f90nml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcal.models.program.namelist import with_places
from hpcal.models.program.template import Template

NAMELIST = """Don't edit this title: drag = 4
&Physics  ! drag = 3, isn't it
  DRAG = 1.5d-3, name = 'drag = 2 / ! "', on = .true.
  depth = 3*50., 7
  table(0:1,2) = 1 2, ocean%mix = .5  gain = -1e+2
  coupled = (1.0, 2.0)
/
Ocean's settings
$run seed=1, gain=2, steps = 10 $end
"""


def filled(text, **values):
    texts, *_ = with_places({"a.nml": text}, values)
    return Template.of(texts["a.nml"], values).filled(values)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("drag", "1.5d-3", "0.25"),
        ("Physics.Drag", "1.5d-3", "0.25"),
        ("depth(2)", "3*50.", "50., 0.25, 50."),
        ("depth(4)", ", 7", ", 0.25"),
        ("table(1, 2)", "1 2,", "1 0.25,"),
        ("ocean%mix", "= .5", "= 0.25"),
        ("physics.gain", "-1e+2", "0.25"),
        ("run.gain", "gain=2", "gain=0.25"),
        ("seed", "seed=1", "seed=0.25"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_namelist_changes_in_one_value_only(name, old, new, newline):
    text = NAMELIST.replace("\n", newline)
    assert filled(text, **{name: 0.25}) == text.replace(old, new)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("&a d=3*1. d(2)=5.,@ /", "d(3)"),
        ("&a t(1,2)=5.,@ /", "t(2,2)"),
        ("&a d=,,@ /", "d(3)"),
        ("&a d=2*,@ /", "d(3)"),
        ("&a x=1, x=@ /", "x"),
        ("For the R&D run & others: x=3\n&a x=@ /", "x"),
        ("&a s='a/\nb''s', big=20000*0, x=@ /", "x"),
        ("&a o(2)%drag=@, o(1)%drag=1 /", "o(2)%drag"),
        ("&a khdif = @, /", "khdif(1)"),
        (" &a y=1\n &\n# x=2\n &b\n x=@\n &end", "x"),
        ("&a y=1\n&b x=@ / &c z=1 /", "x"),
    ],
)
def test_the_value_that_fortran_reads_is_the_one_that_is_set(text, name):
    assert filled(text.replace("@", "7."), **{name: 0.25}) == text.replace("@", "0.25")


def test_a_place_adds_to_the_variable_and_counts_only_outside_comments():
    assert (
        filled("&p a=1. c={a} d=50*1. /", a=2.0, **{"d(2)": 3.0})
        == "&p a=2.0 c=2.0 d=1., 3.0, 48*1. /"
    )
    assert with_places({"f": "&p x=1 ! {a}\n/"}, ["a", "x"])[1] == {"x"}


def test_a_namelist_may_name_the_place_itself():
    text = "&a y = 1, iseed = {seed}, gamma = {x:.2f} /"
    assert filled(text, x=0.5, seed=7) == "&a y = 1, iseed = 7, gamma = 0.50 /"


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (NAMELIST, "gain", "may be physics.gain, run.gain"),
        (NAMELIST, "depth", r"may be physics.depth\(1\), physics.depth\(2\)"),
        ("&a x=1 /\n&a x=2 /", "x", r"write \{x\} in place"),
        ("&p d(2,1)=9. d=4*0.5 /", "d(2,1)", "depends on the array's shape"),
        ("x = 1", "x", "no namelist group"),
        ("&a x = 1", "x", "cannot be read as a namelist"),
    ],
)
def test_an_unclear_namelist_is_refused(text, name, message):
    with pytest.raises(ValueError, match=message):
        filled(text, **{name: 1.0})


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_value_arrives_at_full_precision(x):
    assert f90nml.reads(filled("&a x = 1 /", x=x))["a"]["x"] == x


def test_other_braces_stay():
    text = """${x} {"a": {"b": {x}}} awk '{print $1}' {} {{x}} {other} {x:8.2f}"""
    expected = """${x} {"a": {"b": 0.5}} awk '{print $1}' {} {x} {other}     0.50"""
    assert Template.of(text, ["x"]).filled({"x": 0.5}) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = {Drag} + 1", r"did you mean \{drag\}"),
        ("--mix={mix}", r"\{mix\} is no parameter"),
        ("{drag:d}", "no format for a number"),
    ],
)
def test_a_slip_in_a_place_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Template.of(text, ["drag"])
