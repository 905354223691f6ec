"""Each example in the manual's part on Header runs, and gives the right values."""

import re

import machine
import numpy as np
import pytest
from support import ROOT

import numba_lto


@pytest.fixture
def page(cuda, tmp_path):
    """Returns the names that the examples define, once their headers are saved."""
    linking, api = ((ROOT / "docs" / name).read_text("utf-8") for name in ("linking.md", "api.md"))
    text = (
        linking.partition("## Linking files")[0]
        + api.partition("## `Header`")[2].partition("\n## ")[0]
    )
    (tmp_path / "include").mkdir()
    for body, name in re.findall(r"(?ms)^```cpp\n(// (\S+)\n.*?)^```", text):
        (tmp_path / name).write_text(body)
    names = {"cuda": cuda, "np": np, "numba_lto": numba_lto}
    for body in re.findall(r"(?ms)^```python\n(.*?)^```", text):
        exec(body, names)
    return names


def test_the_examples_of_one_thread(page, launch):
    out = np.zeros(4, np.float32)
    launch(page["sharing"], out)
    assert out.tolist() == [5, 1, 3, 7]
    balls = np.zeros(2, page["Ball"].dtype)
    balls["speed"]["x"], balls["mass"] = [2, 4], [3, 5]
    launch(page["swap_ends"], balls)
    assert balls["mass"].tolist() == [5, 3] and balls["centre"]["x"].tolist() == [0, 1]
    launch(page["arithmetic"], out)
    assert out.tolist() == [2, 8, 2, 1]
    launch(page["joined"], out)
    assert out[0] == 4


@pytest.mark.long
def test_the_first_thread_of_a_block_stays_within_its_arrays(page):
    keys, balls = np.zeros(512, np.float32), np.zeros(128, page["Ball"].dtype)
    machine.launch(page["row_sums"], keys.reshape(4, -1), keys[:4].copy())
    machine.launch(page["running_sums"], keys)
    machine.launch(page["move"], balls, keys)
    assert "bar.sync" in machine.modules_of(page["sort"], (keys,))[0][0].replace("rier", "")


@pytest.mark.gpu
def test_the_examples_of_a_block(page):
    generator = np.random.default_rng(0)
    rows, sums = (
        generator.integers(0, 9, (2000, 128)).astype(np.float32),
        np.zeros(2000, np.float32),
    )
    page["row_sums"][1, 128](rows, sums)
    np.testing.assert_array_equal(sums, (rows + 0.5).sum(axis=1))
    row = rows[0].copy()
    page["running_sums"][1, 128](row)
    np.testing.assert_array_equal(row, rows[0].cumsum())
    balls, masses = np.zeros(1024, page["Ball"].dtype), np.zeros(8, np.float32)
    balls["mass"], balls["speed"]["y"] = rows[:8].ravel(), rows[8:16].ravel()
    page["move"][8, 128](balls, masses)
    np.testing.assert_array_equal(masses, rows[:8].sum(axis=1))
    np.testing.assert_array_equal(balls["centre"]["y"], rows[8:16].ravel() / 2)
    keys = generator.normal(size=512).astype(np.float32)
    expected = np.sort(keys)
    page["sort"][1, 128](keys)
    np.testing.assert_array_equal(keys, expected)
