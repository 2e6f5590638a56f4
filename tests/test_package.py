"""The package as a whole: its layers, its imports, its docstrings, its docs and its tour."""

import ast
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import tinygrad_edu as tg

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path(tg.__file__).parent

# Each imports only those before it.
LAYERS = """
    op ops linalg graph modes callers accumulation backprop anomalies mistakes numpy_api habits
    array_methods conversions tensor trees squares batching transforms custom creation optim
    nn data checkpoint checking testing program equations drawing compiler __main__
""".split()  # noqa: SIM905


def imported_layers(tree):
    """The parts of the package that a module imports, other than for type annotations alone."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name.split(".")[1] for name in names if name.startswith("tinygrad_edu."))
        elif not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
            yield from imported_layers(node)


def test_each_layer_imports_only_those_above_it():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = set(LAYERS[: LAYERS.index(layer) + 1])
        assert set(imported_layers(ast.parse(path.read_text("utf-8")))) <= allowed, path


def test_heavy_libraries_load_on_first_use():
    code = "import sys, tinygrad_edu as tg; tg.nn, tg.optim, tg.gradcheck; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sympy", "graphviz", "pygraphviz", "llvmlite", "hypothesis"} & set(loaded)


def test_every_public_name_has_a_docstring():
    modules = [tg, tg.linalg, tg.nn, tg.nn.functional, tg.nn.init, tg.optim, tg.data, tg.testing]
    for module in modules:
        for name in module.__all__:
            assert inspect.getdoc(getattr(module, name)), f"{module.__name__}.{name}"


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(block, page.name, "exec"), variables)
    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_tour_runs_anywhere_and_needs_no_programs(tmp_path):
    done = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-m", "tinygrad_edu"],
        cwd=tmp_path,
        env=os.environ
        | {"PATH": "", "PYTHONPATH": str(PACKAGE.parent), "PYTHONIOENCODING": "ascii"},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert "cost 0.288083" in done.stdout
    assert "dZ1 = (W2ᵀ dZ2) ⊙ (1 − A1²)" in done.stdout
    gaps = re.findall(r"^d[Wb]\d .* (\S+e[-+]\d+)$", done.stdout, re.MULTILINE)
    assert len(gaps) >= 4 and max(map(float, gaps[:4])) < 1e-12
    assert ElementTree.parse(tmp_path / "tinygrad_edu_tour.svg").getroot().tag.endswith("svg")


def test_the_readme_shows_what_its_code_prints_and_draws(tmp_path, monkeypatch, capsys):
    text = (ROOT / "README.md").read_text("utf-8")
    code, equations = re.findall(r"^```(?:python|text)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert equations in re.sub(r"(?m)^ +", "", capsys.readouterr().out)
    drawn, shown = (
        ElementTree.parse(folder / "two_layers_blocks.svg").iterfind(".//{*}text")
        for folder in (tmp_path, ROOT / "docs" / "images")
    )
    assert [text.text for text in drawn] == [text.text for text in shown]
