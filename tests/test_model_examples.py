"""Examples 07 to 10. The long ones run here on less data or for fewer steps than their defaults."""

import gzip
import importlib
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_edu as tg

prices, sweep, cnn, transformer = map(
    importlib.import_module, ["07_house_prices", "08_sweep", "09_cnn", "10_char_transformer"]
)


@pytest.fixture
def run(tmp_path):
    def run(example, *arguments):
        picture = tmp_path / "plot.png"
        result = example.main([*map(str, arguments), "--save", str(picture)])
        assert picture.stat().st_size > 10_000
        return result

    return run


def test_prices_by_default(run):
    errors = run(prices)
    assert errors["tinygrad_edu MLP"] < 1.05 * errors["MLPRegressor"]


def test_prices_in_boston_beat_the_line(run, shared_data):
    errors = run(prices, "--data", shared_data / "boston_rooms_price.csv")
    assert errors["tinygrad_edu MLP"] < min(1.05 * errors["MLPRegressor"], 0.9 * errors["line"])


def test_prices_need_enough_rows_that_differ(run, tmp_path, capsys):
    for rows, words in ("1,2\n3,4\n", "too few"), ("1,2\n" * 9, "predicts nothing"):
        (tmp_path / "few.csv").write_text(rows)
        with pytest.raises(SystemExit):
            run(prices, "--data", tmp_path / "few.csv")
        assert words in capsys.readouterr().err


def test_the_sweep_chooses_a_network_that_generalises(run, monkeypatch, capsys):
    grid = {"rate": [1e-5, 0.03], "depth": [2], "width": [1, 16], "activation": ["Tanh"]}
    monkeypatch.setattr(sweep, "GRID", grid)
    assert run(sweep, "--iterations", 200, "--jobs", 1) > 0.87
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["0.03", "2", "16"]


def test_the_sweep_is_the_same_on_a_local_dask_cluster(run, tmp_path, capsys):
    pytest.importorskip("distributed")
    run(sweep, "--iterations", 2, "--jobs", 1)
    options = "--iterations", "2", "--dask", "local", "--save", tmp_path / "dask.png"
    printed = subprocess.check_output([sys.executable, sweep.__file__, *options], encoding="utf-8")
    assert printed == capsys.readouterr().out


def test_the_cnn_reads_97_percent_of_the_digits(run):
    assert run(cnn) >= 0.97


def test_the_cnn_reads_idx_files(run, tmp_path):
    labels = np.arange(128, dtype=np.uint8) % 2
    images = np.broadcast_to(255 * labels[:, None, None], (128, 8, 5))
    for part in "train", "t10k":
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            raw = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            raw += array.tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(raw))
    assert run(cnn, "--data", tmp_path, "--epochs", 5) == 1
    for content in gzip.compress(raw[:-1]), gzip.compress(raw)[:-9], gzip.compress(b"text"), raw:
        (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
        with pytest.raises(SystemExit, match=r"Cannot read .*t10k-labels"):
            cnn.load(tmp_path)


def test_the_transformer_soon_beats_a_bigram_table(run, capsys):
    loss, bigram = run(transformer, "--steps", 80)
    assert loss < bigram - 0.05
    assert capsys.readouterr().out.split("Samples:")[1].count(",") > 10


def test_the_transformer_cannot_see_ahead():
    model = transformer.Transformer(tokens=5, length=4)
    first, second = model(tg.Tensor([[0, 1, 2, 3], [0, 1, 4, 4]])).numpy()
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-12)
    assert not np.allclose(first[2], second[2])


def test_word_lists_as_people_save_them(tmp_path):
    path = tmp_path / "names.txt"
    path.write_bytes("zoë \r\n\r\nava\r\nava".encode("utf-8-sig"))
    assert transformer.read_words(path) == ["ava", "zoë"]
    for content, words in ("ava".encode("utf-16"), "UTF-8"), (b"a\n" + b"b" * 101, "line 2"):
        path.write_bytes(content)
        with pytest.raises(SystemExit, match=words):
            transformer.read_words(path)
