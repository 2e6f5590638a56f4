"""A scenario is a generator function of `jit`. It must yield the same with tg.jit as without."""

import functools
import warnings

import numpy as np
import pytest

import tinygrad_edu as tg

pytest.importorskip("llvmlite")


def snapshot(x):
    """`x` as nested tuples that name each type, and arrays."""
    if isinstance(x, tg.Tensor):
        return "Tensor", x.requires_grad, x.name, np.array(x.numpy())
    if isinstance(x, np.ndarray | np.generic | float):
        return type(x).__name__, np.array(x)
    if isinstance(x, list | tuple | dict):
        return type(x).__name__, *map(snapshot, x.items() if isinstance(x, dict) else x)
    return type(x).__name__, snapshot(vars(x)) if hasattr(x, "__dict__") else x


def assert_same(got, wanted):
    if isinstance(wanted, np.ndarray):
        tolerance = 1e-4 if wanted.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(got, wanted, tolerance, tolerance / 100, strict=True)
    elif isinstance(wanted, tuple):
        assert (got[0], len(got)) == (wanted[0], len(wanted))
        for a, b in zip(got[1:], wanted[1:], strict=True):
            assert_same(a, b)
    else:
        assert got == wanted


def _play(scenario, jit, options):
    tg.manual_seed(0)
    np.random.seed(0)
    return snapshot([snapshot(x) for x in scenario(jit, **options)])


def _as_test(scenario, check):
    @functools.wraps(scenario)
    def test(**options):
        made = []
        wanted = _play(scenario, lambda f: f, options)
        assert len(wanted) > 1
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            got = _play(scenario, lambda f: made.append(tg.jit(f)) or made[-1], options)
        check(made, [str(warning.message) for warning in caught])
        assert_same(got, wanted)

    test.__wrapped__ = functools.partial(scenario, None)  # so that pytest sees no argument `jit`
    return test


def compiles(traces=None):
    """The scenario runs as native code, with at most so many traces of each function."""

    def check(functions, said):
        assert not said
        assert functions[-1].program
        assert traces is None or max(f.traces for f in functions) <= traces

    return functools.partial(_as_test, check=check)


def runs_plain(cause):
    """The scenario is left to Python, with a warning that names the `cause`."""

    def check(functions, said):
        assert any(text.startswith("tg.jit") and cause in text for text in said), said

    return functools.partial(_as_test, check=check)
