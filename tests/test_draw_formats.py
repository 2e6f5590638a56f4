"""SVG, PNG, PDF and HTML: that they are written, and that names in them stay text."""

import html
import os
import re
import shutil
import struct
import subprocess
import sys

import pytest
from drawn_models import (
    AWKWARD_NAMES,
    awkwardly_named,
    deep_net,
    lines,
    page_data,
    rnn,
    scalars,
    size,
    words,
)

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.drawing import rendering, stepper

STARTS = {"svg": b"<?xml", "png": b"\x89PNG", "pdf": b"%PDF", "html": b"<!DOCTYPE html>"}


def test_every_format_is_written_quietly_with_no_program_installed(tmp_path):
    code = f"""if True:
        import tinygrad_edu as tg
        picture = tg.draw(tg.Tensor(2.0, requires_grad=True) * 3)
        for format in {list(STARTS)}:
            picture.save("graph." + format)
    """
    environment = os.environ | {"PATH": "", "PYTHONPATH": os.path.dirname(tg.__path__[0])}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    for format, start in STARTS.items():
        assert (tmp_path / f"graph.{format}").read_bytes().startswith(start)


def test_a_picture_shows_itself_in_jupyter_and_has_dot():
    picture = tg.draw(scalars())
    assert "<svg" in picture._repr_svg_()
    assert picture.source.startswith("digraph")
    assert ".save(" in repr(picture)


def test_an_unknown_format_is_refused_and_overwrites_nothing(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine")
    with pytest.raises(ValueError, match=r"\.svg, \.png, \.pdf or \.html"):
        tg.draw(scalars()).save(path)
    assert path.read_text() == "mine"


def test_a_png_has_two_pixels_a_point_unless_that_is_too_many(tmp_path):
    picture = tg.draw(scalars())
    picture.save(tmp_path / "graph.png")
    pixels = struct.unpack(">II", (tmp_path / "graph.png").read_bytes()[16:24])
    assert pixels == pytest.approx([2 * side for side in size(picture)], abs=2)
    assert rendering.dpi_for('<svg width="600pt" height="72000pt"') == 32


@pytest.mark.parametrize("detail", ["ops", "layers"])
def test_names_appear_as_typed(detail, tmp_path):
    picture = tg.draw(awkwardly_named(), detail)
    shown = AWKWARD_NAMES if detail == "ops" else AWKWARD_NAMES[:5]
    assert all(f"d{name} = 64" in lines(picture) for name in shown)
    data = page_data(picture, tmp_path / "graph.html")
    assert set(AWKWARD_NAMES) <= {tile["name"] for tile in data["tiles"]}
    page = (tmp_path / "graph.html").read_text("utf-8")
    assert page.count("</script>") == 2 and "<bos>" not in page


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_names_appear_as_typed_in_a_pdf(tmp_path):
    tg.draw(awkwardly_named()).save(tmp_path / "graph.pdf")
    text = subprocess.check_output(["pdftotext", tmp_path / "graph.pdf", "-"], encoding="utf-8")
    assert all(name in text for name in AWKWARD_NAMES if name.isascii())


def test_names_of_modules_and_unprintable_names_stay_text():
    layers = nn.ModuleDict({'<a href="x">': type("<B>", (nn.Linear,), {})(2, 2)})
    x = tg.ones((1, 2), name="two\nlines\0")
    picture = tg.draw(layers['<a href="x">'](x).sum())
    assert '<a href="x">: <B>' in words(picture) and r"two\nlines\x00" in lines(picture)


@pytest.mark.parametrize("detail", ["ops", "equations", "layers"])
def test_the_page_goes_forward_then_backward_and_needs_nothing_else(detail, tmp_path):
    data = page_data(tg.draw(deep_net([2, 4, 1])[0], detail), tmp_path / "graph.html")
    order = [data["tiles"][step["result"]]["name"] for step in data["steps"]]
    expected = ["Z1", "A1", "Z2", "A2", "J", "dJ", "dA2", "dZ2", "dW2", "dA1", "dZ1", "dW1"]
    assert [name for name in order if name in expected] == expected
    page = html.unescape((tmp_path / "graph.html").read_text("utf-8"))
    assert all(re.search(f'id="(a_)?{x}"', page) for step in data["steps"] for x in step["lit"])
    assert not re.search(r"\b(src|href)=|url\(|@import", page)


def test_the_page_skips_the_middle_of_a_very_long_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(stepper, "MOST_VALUES", 20)
    steps = page_data(tg.draw(rnn(20)), tmp_path / "graph.html")["steps"]
    assert {step["round"] for step in steps} == {"", *(f"round {n} of 20" for n in (1, 2, 19, 20))}
