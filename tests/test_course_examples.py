"""The first six examples run as they are, and reproduce the course's published results."""

import importlib
import re

import pytest
from common import read_two_columns
from pytest import approx


@pytest.fixture
def run(capsys, tmp_path):
    """Runs an example and returns the numbers that it printed, less the step numbers."""

    def run(name, *arguments):
        plot = tmp_path / "plot.png"
        importlib.import_module(name).main(["--save", str(plot), *map(str, arguments)])
        printed = capsys.readouterr().out
        assert plot.stat().st_size > 5000
        assert "False" not in printed
        return [float(n) for n in re.findall(r"\d+\.\d+", printed)], printed

    return run


def test_line_fit(run):
    (first, last, w, _), _ = run("01_line_fit")
    assert last < first / 20 and w == approx(1.5, abs=0.1)


def test_line_fit_that_diverges_suggests_a_rate(run):
    with pytest.raises(SystemExit, match="try --rate"):
        run("01_line_fit", "--rate", 1)


def test_published_line_fit(run, shared_data):
    numbers, _ = run("01_line_fit", "--data", shared_data / "line_points.csv")
    assert numbers == approx([5565.10783448, 112.614810116, 1.47774408519, 0.0889365199374], 1e-11)


@pytest.mark.parametrize("name", ["02_logistic_regression", "06_deep_network"])
def test_classifiers_on_their_default_data(run, name):
    (*_, train, test), _ = run(name)
    assert train > 95 and test > 90


def test_published_logistic_regression(run, shared_data):
    numbers, printed = run("02_logistic_regression", "--data", shared_data)
    assert numbers == [0.693147, 0.584508, 0.140872, 99.043, 70]
    assert printed.count("True") == 2


def test_published_flower(run):
    (*costs, late, accuracy), _ = run("03_flower")
    assert costs == [0.693048, 0.288083, 0.217504]
    assert late == approx(0.2186, abs=2e-4) and 90.5 <= accuracy <= 90.75


def test_activations(run):
    assert run("04_activations")[1].count("True") == 4


def test_two_ways_to_fail(run):
    numbers, printed = run("05_two_ways_to_fail")
    working, *failing = numbers[1::2]
    assert working > 85 and max(failing) < 70 and printed.count("True") == 3


def test_published_deep_network(run, shared_data):
    numbers, _ = run("06_deep_network", "--data", shared_data)
    costs = [0.7717493284237686, 0.6720534400822914, 0.09287821526472398]
    assert numbers == approx([*costs, 98.565, 80], abs=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,-4\n",
        "\ufeffPrices, by room\r\n\r\nX;Y\r\n1,5;2\r\n;\r\n3;−4\r\n",
        '"rooms, mean","price"\n"1.5","2"\n"3","-4"',
        "x\ty\t\n 1.5\t2\t\n3\t-4e0\t\n",
        "Survey 2020\nx   y\n1.5   2\n3  -4\n",
    ],
)
def test_two_columns_as_people_save_them(tmp_path, text):
    (path := tmp_path / "points.csv").write_text(text, encoding="utf-8")
    x, y, _ = read_two_columns(path)
    assert (x.tolist(), y.tolist()) == ([1.5, 3], [2, -4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,\n5,6", "line 2"),
        ("x,y\n1,n/a\n3,4\n5,6", "line 2"),
        ("1,2,3\n4,5,6", "line 1"),
        ("x,y", "exactly two"),
        ("1,250;2\n3;4", "thousands or decimals"),
    ],
)
def test_an_unclear_file_names_the_cause(tmp_path, text, message):
    (path := tmp_path / "points.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        read_two_columns(path)
