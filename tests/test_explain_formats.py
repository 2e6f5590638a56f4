"""LaTeX that compiles, names that stay text in every format, and the course's notebook."""

import ast
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from explained_models import MODELS, deep, two_layers_by_dot_products

import tinygrad_edu as tg

NAMES = [
    "<bos>", 'a|b {"w"}', r"\nu_1", "</script>", "权重", "lambda", "two\nlines", "50%_#$&~^",
    "it's--é", r"\end{align*}", '"""\nraise SystemExit', "np", "m", "W", "dW", "0", "😀",
]  # fmt: skip


def oddly_named():
    _weights = [tg.Tensor(tg.randn(2, 2), requires_grad=True, name=name) for name in NAMES]
    _halve = tg.custom_op(lambda x: (x / 2, None), lambda g, _: g / 2, name="}$\n<b>")
    _x = tg.Tensor(np.eye(2), name="class")
    for _i in range(len(NAMES)):
        _x = np.tanh(_x @ _weights[_i])
    _cost = _halve(_x).named("\\").mean()
    _cost.backward()
    return tg.explain(_cost), _weights


def test_odd_names_are_printed_as_typed():
    text = str(oddly_named()[0])
    for name in NAMES:
        assert f"{name} (2, 2)".replace("\n", r"\n") in text


def test_odd_names_are_keys_in_the_source_and_never_code():
    (explained, weights), namespace = oddly_named(), {}
    exec(explained.source(), namespace)
    found = namespace["gradients"](**explained.leaves)
    for name, weight in zip(NAMES, weights, strict=True):
        key = "dW′" if name == "W" else f"d{name}"
        np.testing.assert_allclose(found[key], weight.grad.numpy())


def test_odd_names_are_escaped_in_latex():
    shown = oddly_named()[0]._repr_latex_()
    assert shown.startswith(r"\begin{align*}") and shown.count(r"\end{align*}") == 1
    assert r"{<}\textit{/script}{>}" in shown and r"{\backslash}\textit{nu}\_" in shown
    assert "权重" in shown and "<b>" not in shown


def test_latex_is_in_the_courses_notation():
    explained = two_layers_by_dot_products(tg.explain)
    assert r"dW^{[2]} &= \frac{1}{m}\:dZ^{[2]}\:A^{[1]\top} \\" in explained.latex()
    assert r"m\text{ = 12 examples. }dZ^{[2]}\text{ and }dZ^{[1]}" in explained.latex()
    assert explained.latex()._repr_latex_() == explained._repr_latex_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    pages = [oddly_named()[0], deep(tg.explain, sizes=(*[2] * 20, 1))]
    pages += [model(tg.explain) for model in MODELS]
    pages.append(tg.explain(tg.nn.TransformerEncoderLayer(8, 2, 16)(tg.randn(5, 3, 8)).mean()))
    body = "\n".join(page.latex() for page in pages)
    document = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}"
    (tmp_path / "handout.tex").write_text(document + r"\end{document}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "handout.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout


def test_the_notebook_runs_and_shows_its_results():
    path = Path(__file__).resolve().parents[1] / "examples" / "course.ipynb"
    variables, shown = {"__name__": "__main__"}, []
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            tree = ast.parse("".join(cell["source"]))
            last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, path.name, "exec"), variables)
            shown += [eval(ast.unparse(last), variables)] if last else []
    equations = "\n".join(str(x) for x in shown if hasattr(x, "_repr_latex_"))
    for line in "dz = a − y", "dZ1 = (W2ᵀ dZ2) ⊙ (1 − A1²)", "dZ3 = (W4ᵀ dZ4) ⊙ [Z3 > 0]":
        assert line in equations
    assert sum("<svg" in x._repr_svg_() for x in shown if hasattr(x, "_repr_svg_")) == 4
    assert "1/m" in str(variables["report"])
    assert min(variables["hidden_layer"], variables["four_layers"]) > 0.85
